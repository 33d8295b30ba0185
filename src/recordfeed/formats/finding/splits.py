"""Splits of plain files, told by their names much as Hugging Face tells them."""

from __future__ import annotations

import os
import re
import string
from collections import defaultdict
from collections.abc import Sequence

from recordfeed.core.errors import FormatError
from recordfeed.core.warn import warn
from recordfeed.formats.finding.found import Found
from recordfeed.storage.leftovers import LeftOut
from recordfeed.storage.patterns import Listing
from recordfeed.storage.urls import redact, shared_start

_SYNONYMS = (
    ("train", "training"),
    ("validation", "valid", "val", "dev"),
    ("test", "testing", "eval", "evaluation"),
)
_WORD = re.compile(f"(?<![a-z])({'|'.join(w for words in _SYNONYMS for w in words)})(?![a-z])")
_SHARD = re.compile(r"(?<![^/])(\w+)-\d{5}-of-\d{5}[^/]*$")
_PARTITION = re.compile(r"(?<![^/])(?!split=)[^/=]+=[^/]*/")  # "env=dev" is a value, not a split


def choose(found: Found, listings: Sequence[Listing], split: str | None) -> None:
    """Keep the files of `split`, in its order. With none, warn if one name found several."""
    if split == "all":
        return
    kept = {file.path for file in found.files}
    groups = [
        (redact(listing.location), [file.path for file in listing.files if file.path in kept])
        for listing in listings
        if listing.files[0].listed
    ]
    if split is None:
        for location, paths in groups:
            if (
                _may_differ(paths)
                and len(names := sorted(set(_merged(_splits_of(paths, location)).values()))) > 1
            ):
                first = next((name for name in names if name.startswith("train")), names[0])
                return warn(
                    f"{location} holds the splits {', '.join(names)}, and they are being read as "
                    f'one. Choose with split="{first}", or pass split="all".'
                )
        return
    if named := [file.path for file in found.files if not file.listed]:
        groups.append((os.path.dirname(shared_start(named)), named))
    splits = {p: name for place, paths in groups for p, name in _splits_of(paths, place).items()}
    splits = _merged(splits)
    members = defaultdict(list)
    for file in found.files:
        members[splits.get(file.path)].append(file)
    chosen = _parse(split, sorted(set(splits.values())))
    found.files = [file for name in chosen for file in members[name]]
    for other in members.keys() - set(chosen):
        reason = f"of the split {other}" if other else "named after no split"
        found.left_out += [LeftOut(file.path, reason, loud=not other) for file in members[other]]


def _may_differ(paths: list[str]) -> bool:
    """A quick look that spares most large data sets a search of each path."""
    skip = len(shared_start(paths).rstrip(string.ascii_letters + "_"))
    text = "\n".join(path[skip:] for path in paths).lower()
    return any(word in text for words in _SYNONYMS for word in words)


def _splits_of(paths: list[str], location: str) -> dict[str, str]:
    """By path, the split of each file that has one. The part in which the paths differ decides."""
    shared = shared_start(paths)
    start = shared.rfind("/") + 1
    stems = {p: m[1] for p in paths if "-of-" in p and (m := _SHARD.match(p, p.rfind("/") + 1))}
    if any(map(_WORD.match, set(stems.values()))):  # then "unsupervised" is a split's name too
        paths = [path for path in paths if path not in stems]
    else:
        stems = {}
    skip = len(re.sub(r"[A-Za-z]+$|[^/]*=[^/]*$", "", shared)) if not stems else start
    words = {path: word[1] for path in paths if (word := _WORD.search(_plain(path[skip:])))}
    if words or stems:
        return words | stems
    # All are of one split, or of none. Of the folders above, only the one that was named counts.
    named = shared_start([location.rstrip("/"), shared])
    common = _WORD.findall(_plain(shared[named.rfind("/") + 1 :]))
    return dict.fromkeys(paths, common[-1]) if common else {}


def _merged(splits: dict[str, str]) -> dict[str, str]:
    """`training` is `train` where both occur, but `eval` beside `test` is a split of its own."""
    words = sorted(filter(_WORD.fullmatch, set(splits.values())), key=len, reverse=True)
    shortest = {word[:3]: word for word in words}
    return {path: shortest[name[:3]] if name in words else name for path, name in splits.items()}


def _plain(path: str) -> str:
    return (_PARTITION.sub("", path) if "=" in path else path).lower()


def _parse(split: str, names: list[str]) -> list[str]:
    if not isinstance(split, str):
        raise TypeError(
            f'split must be one string, such as "train" or "train+test", not {split!r}.'
        )
    if "[" in split:
        raise ValueError(
            f"{split!r}: only a TFDS folder's splits can be sliced by name. Open the whole split, "
            "then slice the Dataset or use its random_split()."
        )
    chosen = []
    for term in map(str.strip, split.split("+")):
        synonyms = next((words for words in _SYNONYMS if term.lower() in words), ())
        matches = [term] if term in names else [name for name in names if name in synonyms]
        if not names:
            raise FormatError(
                "This is not a TensorFlow Datasets folder, and no file or folder in it is named "
                'after a split, as "train-0.parquet" is. Leave split= out.'
            )
        if len(matches) != 1:
            raise ValueError(f"There is no split {term!r}. The splits are: {', '.join(names)}.")
        chosen += matches
    return chosen
