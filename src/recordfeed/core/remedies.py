"""Remedies for a caller that does not go through `rf.open`, whose options messages name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from recordfeed.core.errors import Error


def restate(error: BaseException, remedies: Mapping[str, str]) -> None:
    """For each key that the message holds, add a note of what to do in its place."""
    for named, instead in remedies.items() if isinstance(error, Error | OSError) else ():
        if named in str(error):
            error.add_note(instead)


@contextmanager
def restating(remedies: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        restate(error, remedies)
        raise
