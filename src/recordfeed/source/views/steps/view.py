"""Which plan `Dataset.steps` uses, and a warning if the data seems to be meant for the other."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import pyarrow as pa

from recordfeed.core.types import conflict_of
from recordfeed.core.warn import warn
from recordfeed.decoders.base import Decoder
from recordfeed.source.protocol import Projection, Source
from recordfeed.source.views.mapped import Mapped
from recordfeed.source.views.steps.columns import step_columns
from recordfeed.source.views.steps.options import StepOptions
from recordfeed.source.views.steps.plan import Steps
from recordfeed.source.views.steps.records import EpisodeSteps
from recordfeed.source.views.subset import Subset

_EPISODE_NAME = re.compile(r"(.*[./_])?(episode|traj(ectory)?)(.?(index|idx|id|number))?", re.I)
_RECORDS_LOOKED_AT = 64


def steps_of(
    parent: Source,
    selected: Sequence[str] | None,
    decoders: Mapping[str, Decoder],
    options: StepOptions,
) -> Steps:
    columns = step_columns(parent, selected, decoders, options)
    if options.episode is not None:
        from recordfeed.source.views.steps.frames import FrameSteps  # imports pyarrow.compute

        return FrameSteps(parent, columns, options)
    is_rlds = any(name != field.name for name, field in columns.stored.items())
    for source, field in () if is_rlds else _columns_behind(parent):
        if _EPISODE_NAME.fullmatch(field.name) and _repeats(source, field):
            warn(
                f"Consecutive records have the same {field.name!r}, so each seems to be one step. "
                "But steps() takes each for a whole episode, and cuts its lists into windows. "
                f"Pass episode={field.name!r}."
            )
            break
    return EpisodeSteps(parent, columns, options)


def _columns_behind(source: Source) -> Iterator[tuple[Source, pa.Field]]:
    """With those of its parents, as a view may have left out the column or the neighbours."""
    yield from ((source, field) for field in source.schema())
    if isinstance(source, Mapped | Subset):
        yield from _columns_behind(source.parent)


def _repeats(source: Source, field: pa.Field) -> bool:
    """Whether two neighbours among the first records have one value in this column."""
    if pa.types.is_nested(field.type) or conflict_of(field):
        return False
    block = next(iter(source.stream(Projection(pa.schema([field])))), None)
    if not block:
        return False
    values = block.slice(0, min(len(block), _RECORDS_LOOKED_AT)).decode().batch.column(0)
    return any(one == other for one, other in pairwise(values.drop_null()))
