"""The saved state of a reader or a queue: versioned JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from types import UnionType
from typing import Any

from recordfeed.compat.tensorflow.errors import InvalidArgumentError

_VERSION = 1


def dump_state(owner: str, **fields: Any) -> bytes:
    return json.dumps({"recordfeed": owner, "version": _VERSION, **fields}).encode()


def load_state(
    owner: str, state: bytes | str, types: Mapping[str, type | UnionType]
) -> dict[str, Any]:
    try:
        fields = json.loads(state)
    except (ValueError, TypeError, RecursionError):
        fields = None
    if isinstance(fields, dict) and fields.get("recordfeed") == owner:
        if fields.get("version") != _VERSION:
            raise InvalidArgumentError(
                f"This state has version {fields.get('version')}, and this release of recordfeed "
                f"restores version {_VERSION}. Use the release that saved it."
            )
        if all(name in fields and isinstance(fields[name], kind) for name, kind in types.items()):
            return fields
    raise InvalidArgumentError(f"This is not a state from {owner}.serialize_state().")
