"""The sizes of a random split."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise


def split_sizes(fractions: Sequence[float], total: int) -> list[int]:
    """Whole numbers that add up to `total`, from fractions of one or from counts."""
    shares = list(fractions)
    if shares and min(shares) >= 0:
        if sum(shares) == total and all(hasattr(share, "__index__") for share in shares):
            return [int(share) for share in shares]
        if math.isclose(sum(shares), 1, abs_tol=1e-6):
            cuts = [min(round(share * total), total) for share in accumulate(shares[:-1])]
            return [stop - start for start, stop in pairwise([0, *cuts, total])]
    raise ValueError(
        f"random_split() takes fractions that add up to 1, or counts that add up to {total}, "
        f"not {shares}."
    )
