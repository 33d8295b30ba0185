"""Running the two programs in this process, as a shell would see them."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from recordfeed.cli.main import main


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
