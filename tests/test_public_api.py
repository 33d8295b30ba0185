"""The public names, signatures and flags. Programs depend on each line of the fixture.

A line may be added or gain optional keywords, but never go. `python tests/test_public_api.py`
prints the present list.
"""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import recordfeed as rf
from recordfeed.cli.main import program

ROOT = Path(__file__).parents[1]
# Users get these from functions, and never make them.
NOT_CONSTRUCTED = {"Dataset", "Feed", "FeedStats", "Mix", "Reader", "SparkDatasetConverter"}
# What `len`, `for`, `with` and the like rest on, and the hooks that other libraries call.
PROTOCOLS = re.compile(r"__(len|iter|next|getitems?|call|enter|exit|arrow_c_stream)__")


def public_modules():
    yield rf
    for package in ("integrations", "compat"):
        path, prefix = [str(Path(rf.__file__).parent / package)], f"recordfeed.{package}."
        for found in pkgutil.walk_packages(path, prefix):
            if "._" not in found.name:
                yield importlib.import_module(found.name)


def signature(function):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))


def members_of(owner):
    """Those in the body of a class, and the attributes that its constructor sets."""
    yield from [*vars(owner), *vars(owner).get("__annotations__", ())]
    if "__init__" in vars(owner) and not dataclasses.is_dataclass(owner):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(owner.__init__)))):
            match node:
                case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                    yield node.attr


def describe(path, value):
    if not inspect.isclass(value):
        yield path + (signature(value) if inspect.isfunction(value) else "")
        return
    ours = [base for base in value.__mro__ if base.__module__.startswith("recordfeed")]
    is_made = any({"__init__", "__new__"} & vars(base).keys() for base in ours)
    yield path + (signature(value) if is_made and value.__name__ not in NOT_CONSTRUCTED else "")
    members = {name for base in ours for name in members_of(base)}
    # The hooks that an adapter overrides are its framework's to name, and to change.
    theirs = [base for base in value.__mro__ if base.__module__.startswith("transformers")]
    members -= {name for base in theirs for name in vars(base)}
    for name in sorted(name for name in members if not name.startswith("_")):
        member = getattr(value, name, None)
        yield f"{path}.{name}" + (signature(member) if inspect.isroutine(member) else "")
    yield from (f"{path}.{name}" for name in sorted(filter(PROTOCOLS.fullmatch, members)))


def public_api():
    seen = set()
    for module in public_modules():
        for name in sorted(getattr(module, "__all__", ())):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield from [path] if id(value) in seen else describe(path, value)
            seen.add(id(value))
    for name, command in sorted(program.commands.items()):
        flags = [flag for p in command.params for flag in [*p.opts, *p.secondary_opts]]
        yield f"$ recordfeed {name} {' '.join(flags)}"


def test_public_api_is_the_pinned_one():
    assert list(public_api()) == (ROOT / "tests/fixtures/public-api.txt").read_text().splitlines()


def is_explained(owner, name):
    """By a docstring of its own, under "Attributes:", or by a string after its assignment."""
    ours = [base for base in owner.__mro__ if base.__module__.startswith("recordfeed")]
    members = [vars(base).get(name) for base in ours]
    if routines := [m for m in members if inspect.isroutine(m) or isinstance(m, property)]:
        return any(routine.__doc__ for routine in routines)
    listed = any(f"    {name}: " in (base.__doc__ or "") for base in ours)
    sources = (inspect.getsource(inspect.getmodule(base)) for base in ours)
    return listed or any(re.search(rf'    {name} = .*\n +"""', source) for source in sources)


def test_the_manual_shows_and_explains_every_name_outside_compat():
    shown = re.findall(r"^::: (.*)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    pinned = (ROOT / "tests/fixtures/public-api.txt").read_text()
    for path in re.findall(r"^recordfeed\.(?!compat)[\w.]+", pinned, re.MULTILINE):
        parent, name = path.rsplit(".", 1)
        if inspect.isclass(owner := pkgutil.resolve_name(parent)):
            assert PROTOCOLS.fullmatch(name) or is_explained(owner, name), path
        else:
            assert path in shown and getattr(owner, name).__doc__, path


def test_import_loads_no_framework():
    code = "import sys, recordfeed.cli.main; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = (
        "PIL fsspec google imagecodecs jax pandas pyspark ray rich tensorflow torch transformers"
    )
    assert loaded & set(heavy.split()) == set()


if __name__ == "__main__":
    print(*public_api(), sep="\n")
