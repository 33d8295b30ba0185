"""Draws the README's chart of whole jobs from the tables in docs/performance.md."""

import re

import matplotlib.pyplot as plt
from harness import ROOT

OURS, THEIRS = "#0b62d6", "#a9b2c0"


def down(*rows):
    return [(row, row, 1) for row in rows]


def across(row, peer):
    return [("recordfeed", row, 1), (peer, row, 2)]


# Each panel's title, the section that has its figures, and each bar's label, row and column.
PANELS = [
    (
        "ImageNet recipe, images",
        "Images",
        down("recordfeed", "tf.data, not antialiased", "DALI on the CPU", "tf.data"),
    ),
    (
        "Packed tokens, rows of 4,096",
        "Packing tokens",
        down("recordfeed", "tf.data", "Grain, on ArrayRecord"),
    ),
    ("Tabular TFRecord, records", "Feeding", across("tabular", "tf.data")),
    ("Text TFRecord, records", "Feeding", across("text", "tf.data")),
    ("Tabular ArrayRecord, records", "ArrayRecord", across("tabular, zstd", "Grain")),
    ("WebDataset, resized images", "WebDataset", across("images, resized", "webdataset")),
]


def cell(page: str, section: str, row: str, column: int) -> str:
    text = page.split(f"\n## {section}\n")[1]
    return re.search(rf"(?m)^\| {re.escape(row)} \|.*", text)[0].split("|")[1 + column].strip()


def rate(text: str) -> float:
    return float(text.rstrip("kM").replace(",", "")) * {"k": 1e3, "M": 1e6}.get(text[-1], 1)


def main() -> None:
    page = (ROOT / "docs/performance.md").read_text()
    figure, panels = plt.subplots(
        3, 2, figsize=(9, 4.2), layout="constrained", height_ratios=[4, 2, 2]
    )
    for panel, (title, section, bars) in zip(panels.flat, PANELS, strict=True):
        texts = [cell(page, section, row, column) for _, row, column in bars]
        colours = [OURS] + [THEIRS] * (len(bars) - 1)
        drawn = panel.barh([label for label, _, _ in bars], list(map(rate, texts)), color=colours)
        panel.bar_label(drawn, texts, padding=3)
        panel.set_title(title, loc="left", fontsize=10, fontweight="bold")
        panel.set(xticks=[], xlim=(0, rate(texts[0]) * 1.2), frame_on=False)
        panel.tick_params(left=False)
        panel.invert_yaxis()
    figure.suptitle("Shuffled and decoded in one second, on two cores", x=0.01, ha="left")
    figure.savefig(ROOT / "docs/images/speed.png", dpi=130)


if __name__ == "__main__":
    main()
