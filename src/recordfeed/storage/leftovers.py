"""What a name alone says against a file or folder being data. `formats/finding` has the rest."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from recordfeed.storage.files import File
from recordfeed.storage.urls import shared_start


class LeftOut(NamedTuple):
    """A file, or a folder with a final slash, that was found and is not read.

    `reason` is a phrase that many may share. If `loud`, data may be missing, so it is warned of.
    """

    path: str
    reason: str
    loud: bool = False


# Indexes of DALI, the tfrecord package and recordfeed, and Hadoop's stand-in for a folder on S3.
_INDEXES = (".idx", ".index", ".tfindex", ".rfindex", "_$folder$")
_SYSTEM = {"lost+found", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "#recycle"}
_PARTITION = re.compile(r"(?!\.|_\w*\.)[^=]+=")  # Hive's "_tmp.day=1" is none

# What follows the last dot of a file's name.
_ENDINGS = {
    "an unfinished copy by Hadoop": r"_COPYING_",
    "an unfinished copy by gsutil or gcloud": r"gstmp",
    "an unfinished copy by the AWS client": r"(?=.*[A-F])[0-9A-Fa-f]{8}",
    "an unfinished download": r"part|partial|filepart|(cr|op)?download|incomplete|aria2|!qB|!ut",
    "a writer's temporary file": r"te?mp|tmp[0-9a-f-]{8,}|tempstate\d+|in-?progress|pending",
    "a backup": r"bak|orig|[^/]*~",
}
_ANY_ENDING = re.compile("|".join(_ENDINGS.values()))
_FOLDERS = {
    "Beam's temporary folder": r"(beam-temp|temp-beam)-[^/]*",
    "an unfinished download": r"[^/=]*\.(download|incomplete\w*)|incomplete\.\w+_[\d.]+",
    "a writer's temporary folder": r"[^/=]*\.te?mp",
    "the inside of a Hugging Face cache": r"(datasets|models)--[^/]+/(blobs|refs)",
}


def hidden(name: str, is_folder: bool, pattern: str = "") -> str | None:
    """Why a listing passes over a name, unless the pattern that matched it spells that out."""
    if name == pattern or (is_folder and _PARTITION.match(name)):
        return None
    if name.startswith(("_", ".")) and not pattern.startswith(("_", ".")):
        return f'hidden by its leading "{name[0]}"'
    if name.endswith(_INDEXES) and not pattern.endswith(_INDEXES):
        return "a marker for a folder" if name.endswith("$") else "named like an index"
    return "a folder of the file system's own" if is_folder and name in _SYSTEM else None


def passed_over(path: str, is_folder: bool, reason: str) -> LeftOut:
    """The entry for a name that is `hidden`."""
    if path.endswith(".icloud"):
        return LeftOut(path, "iCloud's stand-in for a file that is not downloaded", loud=True)
    return LeftOut(path + "/" * is_folder, reason, is_folder and path.endswith(_INDEXES))


def leftovers(files: Sequence[File], named: str) -> dict[str, LeftOut]:
    """By path, those of the files found by the name `named` that a tool left on its way."""

    @cache
    def of_folder(folder: str) -> LeftOut | None:
        spelled = len(shared_start([f"{named}/", folder]))
        for reason, pattern in _FOLDERS.items():
            for match in re.finditer(f"(?<![^/])({pattern})/", folder):
                if match.end() > spelled:
                    return LeftOut(folder[: match.end()], reason, loud=True)
        return None

    found = {}
    for file in files:
        folder, slash, name = file.path.rpartition("/")
        _, dot, ending = name.rpartition(".")
        if entry := of_folder(folder + slash):
            found[file.path] = entry
        elif dot and _ANY_ENDING.fullmatch(ending) and not named.endswith(dot + ending):
            reason = next(r for r, pattern in _ENDINGS.items() if re.fullmatch(pattern, ending))
            found[file.path] = LeftOut(file.path, reason, loud=True)
    return found
