"""The entry point, and the list of commands."""

from __future__ import annotations

from collections.abc import Sequence

import click

from recordfeed.cli import checking, looking, producing, timing
from recordfeed.tools.terminal import run


@click.group(
    "recordfeed",
    commands=[*looking.COMMANDS, *checking.COMMANDS, *producing.COMMANDS, *timing.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="recordfeed")
def program() -> None:
    """Look at, check and convert training data.

    It reads TFRecord, Parquet, ArrayRecord, Riegeli, Bagz and WebDataset files, and the folders of
    TFDS, Hugging Face, LeRobot and Petastorm. A source is a file, folder, quoted glob, name@N.ext
    or URL.

    The exit status is 0 if all is well, 1 for bad data or failed I/O, and 2 for bad usage.

    \b
    Examples:
      recordfeed head train.tfrecord
      recordfeed verify 'gs://bucket/train-*'
    """


def main(arguments: Sequence[str] | None = None) -> int:
    return run(program, arguments)
