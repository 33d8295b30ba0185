"""Running the two programs in this process, as a shell would see them."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from recordfeed.cli.main import main

# For each command, its arguments for some sources and, where it writes, an output.
EVERY_COMMAND = {
    **dict.fromkeys(["size", "head", "pp", "schema", "stats", "verify"], lambda ins, out: [*ins]),
    **dict.fromkeys(["convert", "repair"], lambda ins, out: [*ins, out]),
    **dict.fromkeys(["index", "view"], lambda ins, out: [*ins, "--out", out]),
    "bench": lambda ins, out: [*ins, "--seconds", 0],
    "sample": lambda ins, out: [2, *ins, out],
}


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run(*arguments, program=main):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = program([str(argument) for argument in arguments])
    return Result(status, out.getvalue(), err.getvalue())


def ok(*arguments, program=main):
    result = run(*arguments, program=program)
    assert result.status == 0, result
    return result
