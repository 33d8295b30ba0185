"""Draws the README's chart from the first table in docs/performance.md."""

import re

import matplotlib.pyplot as plt
from harness import ROOT

COLOURS = ["#0b62d6", "#f08a24", "#8a94a3", "#b4bcc8", "#d5dae2"]


def rate(text: str) -> float:
    return 0 if text == "-" else float(text.rstrip("kM")) * {"k": 1e3, "M": 1e6}.get(text[-1], 1)


def main() -> None:
    page = (ROOT / "docs/performance.md").read_text()
    lines = re.search(r"(?m)(^\|.*\n)+", page)[0].splitlines()
    header, _, *rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    readers = header[1 : 1 + len(COLOURS)]
    figure, panels = plt.subplots(2, 3, figsize=(9, 3.6), sharey=True, layout="constrained")
    for panel, (workload, *cells) in zip(panels.flat, rows, strict=True):
        cells = cells[: len(readers)]
        bars = panel.barh(readers, [rate(cell) for cell in cells], color=COLOURS)
        panel.bar_label(bars, [cell.replace("-", "cannot read it") for cell in cells], padding=3)
        panel.set_title(workload, loc="left", fontsize=10, fontweight="bold")
        panel.set(xticks=[], xlim=(0, rate(cells[0]) * 1.25), frame_on=False)
        panel.tick_params(left=False)
    panels[0, 0].invert_yaxis()
    figure.suptitle("Records a second on two cores, every feature decoded", x=0.01, ha="left")
    figure.savefig(ROOT / "docs/images/speed.png", dpi=130)


if __name__ == "__main__":
    main()
