"""Commands that write files from the data: convert, sample and view."""

from __future__ import annotations

import click

from recordfeed.cli import options
from recordfeed.cli.options import Reading
from recordfeed.cli.printing import say_done, written_json, wrote_line
from recordfeed.core.pool import Map
from recordfeed.core.progress import size_text
from recordfeed.dataset.target import Target
from recordfeed.storage.output import Output
from recordfeed.tools.terminal import warn

_IMAGE_QUALITY = 90


@options.command
@options.sources
@click.argument("out")
@options.columns
@click.option("--pack", metavar="COLUMN", help="Join this column's tokens, and cut them into rows.")
@click.option("--length", type=click.IntRange(1), metavar="N", help="The tokens in a packed row.")
@click.option("--bos", type=int, metavar="TOKEN", help="Put this before each packed document.")
@click.option("--eos", type=int, metavar="TOKEN", help="Put this after each packed document.")
@click.option(
    "--image-side",
    type=click.IntRange(1),
    metavar="N",
    help="Shrink images so that the shorter side is at most N pixels.",
)
@click.option(
    "--image-quality",
    type=click.IntRange(1, 100),
    metavar="Q",
    help=f"Of the JPEG and other lossy images that are shrunk. Default: {_IMAGE_QUALITY}.",
)
@click.option("--shuffle", is_flag=True, help="Mix all the records, through a file in TMPDIR.")
@options.seed
@options.engine
@options.output_options
def convert(
    reading: Reading,
    target: Target,
    pack: str | None,
    length: int | None,
    bos: int | None,
    eos: int | None,
    image_side: int | None,
    image_quality: int | None,
    shuffle: bool,
    seed: int | None,
    run: Map | None,
    as_json: bool,
) -> None:
    """Change the format, compression, shards, order or size of images.

    OUT's name gives the format and compression, and name@N.ext makes N shards. From TFRecord to
    TFRecord, payloads are copied byte for byte unless --columns is given. --pack stores rows of
    tokens with their segment_ids and positions, and no other column; --shuffle then mixes the rows.

    \b
    Examples:
      recordfeed convert 'data/train-*' train.parquet
      recordfeed convert all.tfrecord.gz train@16.tfrecord.gz --shuffle --seed 0
      recordfeed convert 'imagenet/train-*' small@64.tfrecord --image-side 256
      recordfeed convert 'tokens/*' packed@16.tfrecord --pack input_ids --length 4096 --eos 2
    """
    from recordfeed.tools.convert import Job, convert
    from recordfeed.tools.images.shrink import Shrink

    if seed is not None and not shuffle:
        raise click.UsageError("--seed has no effect without --shuffle.")
    if pack is None and (length, bos, eos) != (None, None, None):
        raise click.UsageError("--length, --bos and --eos have no effect without --pack.")
    if pack is not None and length is None:
        raise click.UsageError("--pack needs --length, the number of tokens in a row.")
    if image_quality and not image_side:
        raise click.UsageError("--image-quality has no effect without --image-side.")
    dataset = reading.open(one_split=True)
    if pack is not None and length:
        dataset = dataset.pack(pack, length, bos=bos, eos=eos)
    shrink = Shrink.of(dataset, image_side, image_quality or _IMAGE_QUALITY) if image_side else None
    written = convert(Job(dataset, target, shuffle, seed, shrink=shrink), run)
    say_done(target.path, [wrote_line(written, target.path)], written_json(written), as_json)


@options.command
@click.argument("count", metavar="N", type=click.IntRange(0))
@options.sources
@click.argument("out")
@options.columns
@options.seed
@options.output_options
def sample(reading: Reading, target: Target, count: int, seed: int | None, as_json: bool) -> None:
    """Copy N records, chosen uniformly, in a random order.

    \b
    Example:
      recordfeed sample 1000 'data/train-*' small.tfrecord --seed 0
    """
    from recordfeed.tools.sample import sample

    written = sample(reading.open(one_split=True), count, target, seed)
    if written.count < count:
        warn(f"Not enough examples to sample from. Found {written.count} but requested {count}.")
    say_done(target.path, [wrote_line(written, target.path)], written_json(written), as_json)


@options.command
@options.sources
@click.option("-o", "--out", metavar="PAGE", required=True, help="The HTML file to write.")
@click.option(
    "-n",
    "--count",
    type=click.IntRange(0, 1000),
    metavar="N",
    default=12,
    help="How many records to show. Default: 12.",
)
@click.option(
    "--seed", type=click.IntRange(0), metavar="N", default=0, help="Picks the records. Default: 0."
)
@options.columns
def view(reading: Reading, out: str, count: int, seed: int, as_json: bool) -> None:
    """Write one self-contained page of histograms and sampled records.

    It shows images, boxes, conversations, label names and the frames of episodes.

    \b
    Example:
      recordfeed view 'data/train-*' --out page.html
    """
    from recordfeed.tools.overwrite import refuse_to_overwrite
    from recordfeed.tools.view.page import view

    dataset = reading.open()
    refuse_to_overwrite(dataset._source, [out])
    with Output(out, reading.options.storage_options) as page:
        page.write(view(dataset, count, seed).encode())
    line = f"Wrote {page.path} ({size_text(page.tell())})."
    say_done(out, [line], {"path": page.path, "bytes": page.tell()}, as_json)


COMMANDS = [convert, sample, view]
