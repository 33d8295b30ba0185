"""How both programs, `recordfeed` and `tfrutil`, report trouble and end."""

from __future__ import annotations

import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
import pyarrow as pa

from recordfeed.core.errors import DataWarning, Error
from recordfeed.decoders.run import SKIP_REMEDY
from recordfeed.tools.text import printable

BAD_DATA = 1
BAD_USAGE = 2

# The library's remedies name Python options. Here the same ones are flags.
_FLAGS = {
    'open with on_damage="skip"': "pass --on-damage skip",
    "pass compression=": "pass --out-compression",
    'on_damage="skip"': "--on-damage skip",
    "; see Dataset.damage": "",
    "max_damage=": "--max-damage ",
    "max_damage ": "--max-damage ",
    'open with schema="exact", or pass a schema': "pass --schema exact",
    'Open with schema="exact"': "Pass --schema exact",
    'open with format="': 'pass --format "',
    "leave it out with select()": "name the other features with --columns",
    "Leave it out with select()": "Name the other features with --columns",
    "Leave out the column at fault with select()": "Name the other columns with --columns",
    "Select fewer columns": "Name fewer --columns",
    "open with a larger cache_bytes=": "pass a larger --cache-bytes",
    "compression_level does": "--level does",
    "Use shuffle=True": "Use --shuffle windows",
    "Pass order=": "Pass --order ",
    'shuffle="global"': "--shuffle global",
    " to rf.open": "",
    "name it in a list": "name it as a source of its own",
    # These have no flag.
    SKIP_REMEDY: "",
    **{f"Pass {name}": f"In Python, pass {name}" for name in ("schema=", "a schema")},
    **{f"Pass {name}=": f"In Python, pass {name}=" for name in ("fill", "lanes")},
    ". decode={": ". In Python, decode={",
    "raise window_bytes": "raise window_bytes in Python",
    "storage_options": "--storage-option",
    "raise retry_seconds": "raise --retry-seconds",
    **{
        f"{name}= ": f"--{name} " for name in ("compression", "format", "index", "split", "strings")
    },
    'split="': '--split "',
    "split=,": "--split,",
    "open with index=URL": "pass --index URL",
}


def run(program: click.Group, arguments: Sequence[str] | None) -> int:
    """Run a command and return its exit status. No mistake of the user's gives a traceback."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    with warnings.catch_warnings(), _own_log_only():
        warnings.simplefilter("default", DataWarning)
        warnings.showwarning = _show_warning
        try:
            try:
                return _invoke(program, given)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            _discard_output()
            return 128 + signal.SIGPIPE
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except click.UsageError as error:
            return _misused(error)
        except OSError as error:
            message, status = _explained(error), BAD_DATA
        except (Error, pa.ArrowException, UnicodeError, ImportError, MemoryError) as error:
            message, status = str(error) or "Out of memory.", BAD_DATA
        except ValueError as error:
            message, status = str(error), BAD_USAGE
        return _fail(message + _elsewhere(message, program, given), status)


def warn(message: str) -> None:
    print(f"warning: {_for_the_shell(' '.join(message.splitlines()))}", file=sys.stderr)


def _invoke(program: click.Group, arguments: list[str]) -> int:
    # Click's own `main` would print a bad argument raw, and a shell's glob may have supplied it.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with program.make_context(program.name, arguments) as context:
            program.invoke(context)
    except click.exceptions.Exit as end:
        return end.exit_code
    return 0


def _misused(error: click.UsageError) -> int:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
        return BAD_USAGE
    hint = f'\nSee "{error.ctx.command_path} --help".' if error.ctx else ""
    return _fail(error.format_message() + hint, BAD_USAGE)


def _elsewhere(message: str, program: click.Group, arguments: list[str]) -> str:
    """Where to go for a flag that the remedy names and this command lacks."""
    if not (command := program.commands.get(next(iter(arguments), ""))):
        return ""
    own = {flag for option in command.params for flag in option.opts}
    named = re.findall(r" (--[a-z-]+)", _for_the_shell(message))
    if not (lacking := [flag for flag in named if flag not in own and flag not in message]):
        return ""
    other = "convert" if program.name == "recordfeed" else command.name
    return f' This command has no {lacking[0]}, but "recordfeed {other}" does.'


def _fail(message: str, status: int) -> int:
    print(f"error: {_for_the_shell(message)}", file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    return status


def _explained(error: OSError) -> str:
    if not error.strerror:
        return str(error)
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror


def _for_the_shell(message: str) -> str:
    for option, flag in _FLAGS.items():
        message = message.replace(option, flag)
    return printable(message, keep="\n")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    warn(str(message))


class _ShellFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _for_the_shell(super().format(record))


@contextmanager
def _own_log_only() -> Iterator[None]:
    """Storage clients log tracebacks, with URLs in them, of failures that are reported anyway."""
    handler = logging.StreamHandler()
    handler.setFormatter(_ShellFormatter())
    handler.addFilter(logging.Filter("recordfeed"))
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _discard_output() -> None:
    """Python flushes standard output as it ends, and would complain of the same failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
