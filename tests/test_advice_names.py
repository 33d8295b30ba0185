"""Every option, flag, command and package that a message names exists."""

import ast
import re
from pathlib import Path

import pytest

import recordfeed
from recordfeed.cli.main import program

ROOT = Path(recordfeed.__file__).parent
# These belong to Lightning, the Trainer, Ray, TFDS, pyarrow and tar.
FOREIGN = {"parse_options", "delimiter"}
FOREIGN |= {"every_n_train_steps", "ignore_data_skip", "sp_size", "file_format", "--head"}


@pytest.fixture(scope="module")
def nodes():
    return [node for path in ROOT.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


@pytest.fixture(scope="module")
def text(nodes):
    """Every string of several words that is no docstring, one a line."""
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    strings = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    return "\n".join(s for s in strings if isinstance(s, str) and " " in s and "<" not in s)


def flags_of(command):
    return {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}


def test_every_option_is_a_parameter_of_something_public(nodes, text):
    listing = (Path(__file__).parent / "fixtures" / "public-api.txt").read_text()
    public = set(re.findall(r"[(, *]([a-z_]+)(?=[=,):])", listing))
    named = set(re.findall(r"(?<=[ (])([a-z_]+)=", text))
    assert {"on_damage", "cache_bytes", "reweight"} <= named
    assert named - public - FOREIGN == set()


def test_every_flag_is_one_of_some_command(text):
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))
    assert "--out-compression" in named
    known = {"--help"}.union(*map(flags_of, program.commands.values()))
    assert named - known - FOREIGN == set()


def test_every_command_exists_and_has_its_flags(text):
    quoted = re.findall(r'"recordfeed (\w+)([^"\n]*)"', text)
    assert {"verify", "repair", "index", "convert"} <= {name for name, _ in quoted}
    for name, rest in quoted:
        assert set(re.findall(r"--[\w-]+", rest)) <= flags_of(program.commands[name])


def test_every_name_in_the_package_exists(text):
    named = set(re.findall(r"\brf\.(\w+)", text))
    assert "open" in named
    assert named <= set(recordfeed.__all__)


def test_nothing_is_to_be_installed_under_the_projects_own_name(text):
    packages = re.findall(r'pip install "?(\w+)', text)
    assert "ray" in packages
    assert "recordfeed" not in packages


def wording(node):
    """A string as it is written, with a mark for each value that is put into it."""
    if isinstance(node, ast.JoinedStr):
        return "".join(
            part.value if isinstance(part, ast.Constant) else "{}" for part in node.values
        )
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def test_every_message_that_the_manual_quotes_exists(nodes):
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    messages = "\n".join(filter(None, (wording(n) for n in nodes if n not in docstrings)))
    page = (Path(__file__).parents[1] / "docs/troubleshooting.md").read_text()
    quotes = re.findall(r"^> (.*)", page, re.MULTILINE)
    assert quotes
    for quote in quotes:
        words = [re.escape(part.strip()) for part in quote.split("...") if part]
        assert re.search(".*".join(words), messages), quote
