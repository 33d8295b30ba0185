"""The options that commands share: those of `rf.open`, and those of `rf.write`."""

from __future__ import annotations

import functools
import importlib.util
import json
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import click

from recordfeed.core.errors import Error
from recordfeed.core.options import RETRY_SECONDS, ReadOptions, with_retry_seconds
from recordfeed.dataset.dataset import Dataset
from recordfeed.dataset.target import Target
from recordfeed.formats.detect import folder_formats, open_source
from recordfeed.formats.registry import OPENED, WRITTEN
from recordfeed.storage.codecs import CODECS
from recordfeed.storage.urls import anchored
from recordfeed.tools.terminal import warn

Command = Callable[..., None]
_SHARED = {field.name for field in fields(ReadOptions)}


@dataclass(frozen=True)
class Reading:
    """What to read, and how."""

    sources: tuple[str, ...]
    options: ReadOptions
    columns: tuple[str, ...] = ()

    @property
    def source(self) -> str | list[str]:
        return self.sources[0] if len(self.sources) == 1 else list(self.sources)

    def open(self, one_split: bool = False) -> Dataset:
        """A TFDS folder with no --split gives all its splits, unless the command would mix them."""
        options = self.options
        if not one_split and options.split is None:
            splits = [s for f in folder_formats(options) for s in f.splits(self.source, options)]
            if len(splits) > 1:
                warn(f"Reading every split: {', '.join(splits)}. Choose with --split.")
                options = replace(options, split="all")
        source = open_source(self.source, options)
        dataset = Dataset(source, None, source.hints.decoders())
        return dataset.select(self.columns) if self.columns else dataset


def _names(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    return tuple(name for names in given for name in names.split(",") if name)


def _settings(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    settings: dict[str, Any] = {}
    for pair in given:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter("Expected KEY=VALUE.")  # not quoted: it may be a secret
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        settings[key] = value
    return settings or None


class _ReadOption(click.Option):
    """Listed apart in --help, so that a command's own options stand out."""


def _read_options() -> list[click.Parameter]:
    def option(flags: str, help: str, **settings: Any) -> click.Option:
        return _ReadOption(flags.split(), help=help, **settings)

    def choice(*names: str) -> click.Choice[str]:
        return click.Choice(names, case_sensitive=False)

    def count(least: int) -> dict[str, Any]:
        return {"type": click.IntRange(least), "metavar": "N"}

    return [
        option("--split", "Such as train; for TFDS, also 'train[:90%]'.", metavar="SPLIT"),
        option("--format", "Default: told from content.", type=choice(*OPENED)),
        option(
            "--compression",
            "Of the input. Default: told from content.",
            type=choice("none", *CODECS),
        ),
        option("--index", 'An index written by "recordfeed index --out".', metavar="URL"),
        option("--schema", "Infer it from all records, not a sample.", type=choice("exact")),
        option(
            "--strings",
            'Bytes features to read as text, or "auto".',
            metavar="NAMES",
            multiple=True,
            callback=_names,
        ),
        option("--on-damage", "Default: raise.", type=choice("raise", "skip")),
        option("--max-damage", "Skip damage, but in at most N places.", **count(0)),
        option("--check-crc/--no-check-crc", "Default: check every checksum.", default=True),
        option("--threads", "Default: one for each core.", **count(1)),
        option("--cache-bytes", "Cache up to N bytes on disk, remote data too.", **count(1)),
        option(
            "--storage-option storage_options",
            "For fsspec; VALUE is JSON or text. Repeatable.",
            metavar="KEY=VALUE",
            multiple=True,
            callback=_settings,
        ),
        option(
            "--retry-seconds",
            f"How long to wait for a store that is down. Default: {RETRY_SECONDS}.",
            type=click.FloatRange(0),
            metavar="N",
        ),
    ]


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, is_shared in (("Options", False), ("Reading", True)):
            rows = [
                (record[0], option.help or "")
                for option in self.get_params(ctx)
                if isinstance(option, click.Option) and isinstance(option, _ReadOption) == is_shared
                if (record := option.get_help_record(ctx))
            ]
            with formatter.section(title):
                formatter.write_dl(rows, col_max=34)


def command(function: Command) -> click.Command:
    """Make a command that takes the shared options. They reach it as one `Reading`."""

    @functools.wraps(function)
    def callback(sources: tuple[str, ...], columns: tuple[str, ...] = (), **given: Any) -> None:
        shared = {name: given.pop(name) for name in _SHARED & given.keys()}
        if shared["on_damage"] is None:
            shared["on_damage"] = "raise" if shared["max_damage"] is None else "skip"
        if shared["strings"] == ("auto",):
            shared["strings"] = "auto"
        seconds = given.pop("retry_seconds")
        shared["storage_options"] = with_retry_seconds(shared["storage_options"], seconds)
        function(Reading(sources, ReadOptions(**shared), columns), **given)

    made = click.command(cls=_Command)(callback)
    made.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."))
    own = {flag for option in made.params for flag in option.opts}
    made.params += [option for option in _read_options() if own.isdisjoint(option.opts)]
    return made


sources = click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
columns = click.option(
    "-c",
    "--columns",
    metavar="NAMES",
    multiple=True,
    callback=_names,
    help="Only these, with commas between.",
)
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="For the same result each time."
)


def engine(function: Command) -> Command:
    """For a command that can run on a cluster. It gets `run`: a `Map`, or None for threads."""

    @click.option(
        "--engine",
        type=click.Choice(["threads", "ray"]),
        help="ray uses the cluster at RAY_ADDRESS. Default: threads, on this machine.",
    )
    @functools.wraps(function)
    def callback(reading: Reading, engine: str | None, **given: Any) -> None:
        if engine != "ray":
            return function(reading, run=None, **given)
        if not importlib.util.find_spec("ray"):
            raise ImportError('--engine ray needs Ray: pip install "ray[data]"')
        from recordfeed.integrations.ray._engine import cluster_map, connect

        connect()
        # Ray runs a task on each core, in a working directory of its own.
        options = reading.options
        index = options.index and anchored(options.index)
        options = replace(options, threads=options.threads or 1, index=index)
        function(replace(reading, options=options), run=cluster_map, **given)

    return callback


def output_options(function: Command) -> Command:
    """For a command that writes records. These and its OUT reach it as one `Target`."""

    @click.option(
        "--to",
        type=click.Choice(list(WRITTEN)),
        help="Default: from OUT's name, or else tfrecord.",
    )
    @click.option(
        "--out-compression",
        metavar="CODEC",
        help=f"none, {', '.join(CODECS)}, or a Parquet codec. Default: from OUT's name.",
    )
    @click.option("--level", type=click.IntRange(0, 9), metavar="N", help="How hard to compress.")
    @functools.wraps(function)
    def callback(
        reading: Reading,
        out: str,
        to: str | None,
        out_compression: str | None,
        level: int | None,
        **given: Any,
    ) -> None:
        threads, storage = reading.options.threads, reading.options.storage_options
        out = "/dev/stdout" if out == "-" else out
        target = Target(out, to, out_compression, level, None, threads, storage)
        try:
            function(reading, target, **given)
        except Error:
            if reading.options.compression:
                warn("--compression is that of the input. For OUT, pass --out-compression.")
            raise

    return callback
