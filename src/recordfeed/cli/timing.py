"""The command that measures a feed: bench."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

from recordfeed.cli import options
from recordfeed.cli.options import Reading
from recordfeed.cli.printing import say, say_json
from recordfeed.core.errors import DecodeError, SchemaError
from recordfeed.tools.terminal import warn

_SHUFFLES: dict[str, Any] = {"windows": True, "global": "global", "off": False}


@options.command
@options.sources
@click.option(
    "-b", "--batch-size", type=click.IntRange(1), metavar="N", default=256, help="Default: 256."
)
@click.option(
    "--shuffle", type=click.Choice(list(_SHUFFLES)), default="windows", help="Default: windows."
)
@click.option(
    "--order",
    type=click.IntRange(1, 2),
    metavar="N",
    default=1,
    help="The shuffle's version, 1 or 2. Default: 1.",
)
@click.option(
    "--seconds", type=click.FloatRange(0), metavar="S", default=5, help="How long. Default: 5."
)
@click.option(
    "--output",
    type=click.Choice(["numpy", "arrow"]),
    default="numpy",
    help="arrow takes nulls, and runs no decoders. Default: numpy.",
)
@options.columns
def bench(
    reading: Reading,
    batch_size: int,
    shuffle: str,
    order: Any,
    seconds: float,
    output: Any,
    as_json: bool,
) -> None:
    """Run a feed for a few seconds, and show its speed and where the time goes.

    \b
    Example:
      recordfeed bench 'data/train-*' --batch-size 1024
    """
    from recordfeed._native import jpeg_library
    from recordfeed.feed.stats import describe
    from recordfeed.tools.bench import bench

    dataset = reading.open()
    try:
        feed = dataset.feed(
            batch_size, shuffle=_SHUFFLES[shuffle], order=order, world_size=1, output=output
        )
        speed = bench(feed, seconds)
    except (DecodeError, SchemaError):
        if output == "numpy":
            warn("If a column does not fit arrays, pass --output arrow, or choose --columns.")
        raise
    if as_json:
        return say_json(speed._asdict() | {"stats": asdict(speed.stats), "jpeg": jpeg_library()})
    say(
        f"{speed.records_per_second:,.0f} records a second, after "
        f"{speed.first_batch_seconds:.2f} s for the first batch"
    )
    for line in describe(speed.stats, verdict=False):
        say(line)
    if library := jpeg_library():
        say(f"Of a JPEG, only the crop is decoded, by {library}.")
    else:
        say("JPEGs are decoded whole. To decode only a crop, build with libjpeg-turbo's headers.")


COMMANDS = [bench]
