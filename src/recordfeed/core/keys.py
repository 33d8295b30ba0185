"""Digests and keys. Saved states and the order depend on them, so they never change."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """A short, stable digest of strings, numbers, bytes and arrays."""
    state = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else part
        data = data if isinstance(data, bytes) else str(data).encode(errors="surrogateescape")
        state.update(len(data).to_bytes(8, "little") + data)
    return state.hexdigest()


def derive_key(*parts: object) -> int:
    """A 64-bit key. Hashing keeps (seed 1, epoch 0) unrelated to (seed 0, epoch 1)."""
    return int(digest(*parts)[:16], 16)
