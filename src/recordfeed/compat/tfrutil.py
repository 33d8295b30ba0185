"""The `tfrutil` command of PolyAI's conversational-datasets, without TensorFlow."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from recordfeed.dataset.open import open
from recordfeed.dataset.target import Target
from recordfeed.storage.urls import redact
from recordfeed.tools.terminal import run
from recordfeed.tools.text import printable

__all__ = ["main"]


@click.group("tfrutil")
def _program() -> None:
    """Count, sample and print TFRecord files. The "recordfeed" command does more."""


@_program.command("size")
@click.argument("path")
def _size(path: str) -> None:
    """Count the examples.

    \b
    Example:
      tfrutil size train-00000-of-01000.tfrecord
    """
    print(len(open(path)))


@_program.command("sample")
@click.argument("sample_size", type=click.IntRange(0))
@click.argument("file_patterns", nargs=-1, required=True)
@click.argument("out")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="For the same sample each time.")
def _sample(sample_size: int, file_patterns: tuple[str, ...], out: str, seed: int | None) -> None:
    """Copy examples, chosen uniformly from all the files.

    \b
    Example:
      tfrutil sample 1000 'train-*.tfrecord' small.tfrecord
    """
    from recordfeed.tools.sample import sample

    count = sample(open(file_patterns), sample_size, Target(out, "tfrecord"), seed).count
    if count < sample_size:
        message = f"Not enough examples to sample from. Found {count} but requested {sample_size}."
        print(message, file=sys.stderr)
    print(f"Wrote {count} examples to {printable(redact(out))}.")


@_program.command("pp")
@click.argument("path")
def _pretty_print(path: str) -> None:
    """Print every example.

    \b
    Example:
      tfrutil pp train-00000-of-01000.tfrecord | less
    """
    from recordfeed.tools.pretty import pretty
    from recordfeed.tools.records import first_records

    verbatim = not sys.stdout.isatty()
    for number, record in enumerate(first_records(open(path), None)):
        sys.stdout.write(pretty(record, number, verbatim=verbatim))


def main(arguments: Sequence[str] | None = None) -> int:
    return run(_program, arguments)


if __name__ == "__main__":
    sys.exit(main())
