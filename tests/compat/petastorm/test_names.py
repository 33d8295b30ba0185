"""Each public name of the original is here, or in the manual's table of those left out."""

import ast
import importlib
import importlib.util
import re
from pathlib import Path

from petastorm_data import PACKAGE, ROOT, run_original


def defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign):
            yield from ((name.id, node) for name in node.targets if isinstance(name, ast.Name))


def public(body):
    return {name: node for name, node in defined(body) if name[0] != "_" and name != "logger"}


def missing_from(ours, body):
    for name, node in public(body).items():
        if not hasattr(ours, name):
            yield name
        elif isinstance(node, ast.ClassDef):
            kind = getattr(ours, name)
            members = {*dir(kind), *getattr(kind, "__annotations__", ())}
            yield from (f"{name}.{member}" for member in public(node.body).keys() - members)


def missing(folder, package):
    """Pairs of a module and a name. The name is None where the whole module is missing."""
    for path in sorted(folder.iterdir()):
        source = path / "__init__.py" if path.is_dir() else path
        if path.name == "tests" or source.suffix != ".py" or not source.exists():
            continue
        name = package if path.stem == "__init__" else f"{package}.{path.stem}"
        short = name.removeprefix(f"{PACKAGE}.")
        if importlib.util.find_spec(name) is None:
            yield short, None
        elif path.is_dir():
            yield from missing(path, name)
        else:
            body = ast.parse(source.read_text()).body
            yield from ((short, n) for n in missing_from(importlib.import_module(name), body))


def listed():
    page = (ROOT / "docs/from-petastorm.md").read_text()
    section = page.split("## Names that are left out\n")[1].split("\n#")[0]
    for modules, names in re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.MULTILINE):
        for module in re.findall(r"`(.*?)`", modules):
            yield from ((module, name) for name in re.findall(r"`(.*?)`", names) or [None])


def test_the_manual_lists_exactly_the_names_that_are_left_out():
    program = "from importlib.util import find_spec; print(find_spec('petastorm').origin)"
    folder = Path(run_original("-c", program).strip()).parent
    assert set(listed()) == set(missing(folder, PACKAGE))
