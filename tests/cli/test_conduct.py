"""What holds for every command: help, exit status, signals, safe text, and inputs left alone."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import EVERY_COMMAND, ok, run
from stores import s3  # noqa: F401
from wire import example, frames

from recordfeed.cli.main import program

PROGRAM = [sys.executable, "-m", "recordfeed"]
HOSTILE = "\x1b]0;x\x07\x9b2J\r\u202e[bold red]"
RAW_CODE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")

every_command = pytest.mark.parametrize("name", EVERY_COMMAND)
every_writer = pytest.mark.parametrize("name", ["convert", "index", "repair", "sample", "view"])


def line(name, *sources, out="out"):
    return [name, *EVERY_COMMAND[name](sources, out)]


def test_these_tests_know_every_command():
    assert set(EVERY_COMMAND) == set(program.commands)


@every_command
def test_help_has_an_example_that_parses(name):
    text = ok(name, "--help").out
    examples = re.findall(rf"^ +recordfeed {name} (.*)", text, re.MULTILINE)
    assert examples
    assert "--storage-option" in text
    for arguments in examples:
        program.commands[name].make_context(name, arguments.partition("|")[0].split())


@every_command
def test_json_is_all_that_goes_to_standard_output(shards, name):
    result = ok(*line(name, "data"), "--json")
    assert {type(row) for row in result.rows} == {dict}
    assert result.err == ""


@every_command
def test_a_missing_source_is_one_line_and_status_1(name):
    assert run(*line(name, "absent")) == (1, "", "error: absent does not exist.\n")
    assert os.listdir() == []


@every_command
def test_an_empty_file_has_no_records(name):
    Path("empty").touch()
    assert "error" not in ok(*line(name, "empty")).err


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["sizes"],
        ["size"],
        ["size", "data", "--threads", "0"],
        ["size", "data", "--storage-option", "secret"],
        ["size", "data", "--on-damage", "raise", "--max-damage", "1"],
        ["verify", "data", "--no-check-crc"],
        ["convert", "data", "out.csv"],
        ["convert", "data", "out@0"],
        ["convert", "data", "out", "--seed", "1"],
    ],
)
def test_bad_usage_is_status_2(shards, arguments):
    result = run(*arguments)
    assert (result.status, result.out) == (2, "")
    assert result.err


def test_a_warning_is_one_line_on_standard_error(shards):
    Path("data/train-00001-of-00003").unlink()
    warning = "warning: The set of shards is incomplete: it lacks data/train-00001-of-00003.\n"
    assert ok("size", "data") == (0, "20\n", warning)


@every_command
@pytest.mark.parametrize("kind", ["whole", "cut", "parquet"])
def test_text_from_files_never_comes_out_as_control_codes(name, kind):
    Path("data").mkdir()
    path, out = f"data/{HOSTILE}", f"{HOSTILE}.{'parquet' if kind == 'parquet' else 'out'}"
    if kind == "parquet":
        pq.write_table(pa.table({HOSTILE: [{HOSTILE: HOSTILE}] * 2, "t": [HOSTILE] * 2}), path)
    else:
        talk = dict.fromkeys(["context", "response", HOSTILE], HOSTILE.encode())
        Path(path).write_bytes(
            frames(example(talk), example(talk))[: -1 if kind == "cut" else None]
        )
    for flags in (
        [],
        ["--json"],
        ["--on-damage", "skip"],
        ["--columns", HOSTILE * 2],
        [f"--{HOSTILE}"],
    ):
        result = run(*line(name, "data", out=out), *flags)
        assert result.out or result.err
        assert not RAW_CODE.search(result.out + result.err)


def test_markup_and_undecodable_names_are_shown_as_text():
    Path(os.fsdecode(b"[red]\xff")).write_bytes(frames(example({"[b]": b"[/b]"}))[:-1])
    assert run("verify", ".").out.startswith("./[red]\\udcff: record 0")
    assert json.loads(run("verify", ".", "--json").out)["files"][0]["path"].endswith("\udcff")


@every_writer
@pytest.mark.parametrize(
    ("sources", "out"),
    [
        (["data/*"], "data/../data/train-00002-of-00003"),
        (["data"], "link"),
        (["link"], "data/train-00001-of-00003"),
        (["data/train@3"], "folder/train-00000-of-00003"),
        (["data/train-00000-of-00003", "data/train-00001-of-00003"], "data/train-00002-of-00003"),
    ],
)
def test_no_command_overwrites_its_input(shards, name, sources, out):
    Path("link").symlink_to("data/train-00001-of-00003")
    Path("folder").symlink_to("data")
    result = run(*line(name, *sources, out=out))
    assert result.status == 2
    assert "files being read" in result.err
    assert b"".join(path.read_bytes() for path in sorted(Path("data").iterdir())) == frames(*shards)


def test_neither_input_shards_nor_the_index_are_overwritten(shards):
    ok("index", "data", "--out", "i")
    assert run("convert", "data", "data/train@3").status == 2
    assert run("convert", "data", "i", "--index", "i").status == 2


def test_storage_options_reach_the_store_for_reading_and_writing(s3, shards):  # noqa: F811
    url = s3.put("in", frames(*shards))
    flags = [f"--storage-option={key}={value}" for key, value in s3.options.items()]
    for name in EVERY_COMMAND:
        result = ok(*line(name, url, out=f"{s3.url}/{name}"), *flags)
        assert s3.options["secret"] not in result.out + result.err
    assert s3.get("convert") == s3.get("repair") == frames(*shards)
    assert s3.names() == ["convert", "in", "index", "repair", "sample", "view"]


@pytest.mark.parametrize("stop", [signal.SIGPIPE, signal.SIGINT])
def test_a_closed_pipe_and_ctrl_c_end_quietly(shards, stop):
    Path("big").write_bytes(frames(*shards) * 5000)
    with subprocess.Popen(
        [*PROGRAM, "pp", "big"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"Example 0\n"
        if stop == signal.SIGINT:
            process.send_signal(stop)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 128 + stop)


def test_a_full_disk_on_standard_output_is_an_error(shards):
    with open("/dev/full", "w") as full:
        result = subprocess.run([*PROGRAM, "size", "data"], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"error: No space left on device\n")


def test_records_may_go_to_standard_output(shards):
    result = subprocess.run([*PROGRAM, "convert", "data", "-"], capture_output=True, check=True)
    assert result.stdout == frames(*shards)


@every_writer
def test_a_json_report_stays_out_of_data_on_standard_output(name, shards):
    seed = ["--seed", "0"] if name == "sample" else []
    facts = ok(*line(name, "data"), *seed, "--json").json
    arguments = map(str, line(name, "data", out="/dev/stdout"))
    piped = subprocess.run([*PROGRAM, *arguments, *seed, "--json"], capture_output=True, check=True)
    assert piped.stdout == Path("out").read_bytes()
    assert json.loads(piped.stderr).keys() == facts.keys()


def test_size_loads_nothing_heavy(shards):
    code = "import sys, recordfeed.cli.main as m; m.main(['size', 'data']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"pandas", "pyarrow.compute", "pyarrow.parquet", "fsspec", "jinja2", "rich", "PIL"}
    assert "30" in loaded
    assert not loaded & heavy
