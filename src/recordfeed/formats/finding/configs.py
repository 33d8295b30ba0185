"""A Hugging Face repository with several configs, which are different data sets side by side."""

from __future__ import annotations

import re
from collections.abc import Sequence

from recordfeed.core.warn import warn
from recordfeed.formats.finding.found import Found, some
from recordfeed.storage.patterns import Listing
from recordfeed.storage.urls import join, redact

_CARD_BYTES = 1 << 20
_CONFIG = re.compile(r"""^[- ] config_name: *["']?([^"'\r\n]+)""", re.MULTILINE)


def warn_of_several(found: Found, listings: Sequence[Listing]) -> None:
    """The card is read only if it lies in the folder that was named, above several of data."""
    for listing in listings:
        root = redact(listing.location)
        name = join(root, "README.md")
        if not (card := next((file for file in listing.files if file.path == name), None)):
            continue
        paths = (file.path for file in found.files if file.root == card.root)
        if len(folders := sorted({path.rpartition("/")[0] for path in paths})) < 2:
            continue
        text = bytes(card.read(0, min(card.size, _CARD_BYTES))).decode("utf-8-sig", "replace")
        header = text.partition("\n---")[0] if text.startswith("---") else ""
        if len(names := sorted(set(_CONFIG.findall(header)))) > 1:
            warn(
                f"{root} holds the configs {some(names)}, and they are being read as one. Open "
                f"the folder of one, such as {folders[0]}."
            )
