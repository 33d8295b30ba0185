"""Reads a pickle as data. Nothing that it names is imported, called or even hashed.

The result is a graph of plain scalars, tuples, `Name`s and `Node`s. A pickle can make that graph
cyclic, very deep or exponentially large when unfolded, so whoever walks it goes to a fixed depth
and never compares, hashes or prints a container.
"""

from __future__ import annotations

import io
import pickletools
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

# About 600 MB of nodes; an index over a million distinct values needs two or three million.
MAX_CONTAINERS = 5_000_000

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_INTEGERS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1"}
_LITERALS = {
    "FLOAT", "BINFLOAT", "UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8",
    "SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "STRING",
}  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": "list", "EMPTY_DICT": "dict", "EMPTY_SET": "set"}
_MARKED = {"LIST": "list", "DICT": "dict", "FROZENSET": "set"}
_ESCAPED = re.compile(rb"""(?:[^\\]|\\[\\'"nrt]|\\x[0-9a-fA-F]{2})*+""")
_OLD_PACKAGES = ("av.ml.dataset_toolkit.", "av.experimental.deepdrive.dataset_toolkit.")
_OLD_MODULES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy.core.multiarray": "numpy._core.multiarray",
}


class Refused(ValueError):
    """The pickle is not one that we read. The message completes "the pickle ..."."""


@dataclass(frozen=True)
class Name:
    """A reference to a class or function, as its dotted name."""

    dotted: str


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """A list, dict or set, or the record of a call that an unpickler would have made.

    A mapping's `items` alternate between keys and values.
    """

    kind: str
    args: tuple[Any, ...] = ()
    items: list[Any] = field(default_factory=list)
    state: Any = None


def read_pickle(data: bytes, allowed: Container[str], max_bytes: int) -> Any:
    """The pickle's value, in time and memory linear in its size. Python 2's `str` gives bytes."""
    if len(data) > max_bytes:
        raise Refused(f"has {len(data)} bytes, and the limit is {max_bytes}")
    machine = _Machine(allowed)
    try:
        for opcode, argument in _instructions(data):
            machine.run(opcode, argument)
        return machine.stack.pop()
    except Refused:
        raise
    except (ValueError, LookupError) as error:
        raise Refused("is cut or damaged") from error


def _instructions(data: bytes) -> Iterator[tuple[str, Any]]:
    stream = io.BytesIO(data)
    while (opcode := _OPCODES[stream.read(1)]).name != "STOP":
        if opcode.name == "STRING":  # pickletools takes these for ASCII
            yield "STRING", _unquoted(stream.readline())
        elif opcode.name in ("GLOBAL", "INST"):
            yield opcode.name, [stream.readline()[:-1].decode() for _ in range(2)]
        else:
            yield opcode.name, opcode.arg.reader(stream) if opcode.arg else None


def _unquoted(line: bytes) -> bytes:
    quotes, body = line[:1] + line[-2:], line[1:-2]
    if quotes not in (b"''\n", b'""\n') or not _ESCAPED.fullmatch(body):
        raise ValueError("bad string literal")
    return body.decode("unicode_escape").encode("latin-1")


class _Machine:
    def __init__(self, allowed: Container[str]) -> None:
        self.stack: list[Any] = []
        self._allowed = allowed
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._containers = 0

    def run(self, opcode: str, argument: Any) -> None:
        if opcode == "MEMOIZE":
            self._memo[len(self._memo)] = self.stack[-1]
        elif opcode in ("PUT", "BINPUT", "LONG_BINPUT"):
            self._memo[_small(argument)] = self.stack[-1]
        elif opcode == "MARK":
            self._marks.append(len(self.stack))
        elif opcode in ("APPENDS", "SETITEMS", "ADDITEMS"):
            self._extend(self._pop_to_mark())
        elif opcode in ("APPEND", "SETITEM"):
            self._extend(self._pop(1 if opcode == "APPEND" else 2))
        elif opcode == "BUILD":
            state = self.stack.pop()
            self._top().state = state
        elif opcode not in ("PROTO", "FRAME"):
            self.stack.append(self._value(opcode, argument))

    def _value(self, opcode: str, argument: Any) -> Any:
        if opcode in ("GET", "BINGET", "LONG_BINGET"):
            return self._memo[argument]
        if opcode in _INTEGERS:
            return _small(argument)
        if opcode in _LITERALS:
            return argument
        if opcode in ("SHORT_BINSTRING", "BINSTRING"):
            return argument.encode("latin-1")
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        self._containers += 1
        if self._containers > MAX_CONTAINERS:
            raise Refused(f"holds more than {MAX_CONTAINERS} objects")
        return self._container(opcode, argument)

    def _container(self, opcode: str, argument: Any) -> Any:
        if opcode in ("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"):
            return tuple(self._pop_to_mark() if opcode == "TUPLE" else self._pop(int(opcode[-1])))
        if opcode in _EMPTY:
            return Node(_EMPTY[opcode])
        if opcode in _MARKED:
            return Node(_MARKED[opcode], items=self._pop_to_mark())
        if opcode in ("GLOBAL", "STACK_GLOBAL"):
            return self._name(*(argument or self._pop(2)))
        if opcode in ("REDUCE", "NEWOBJ"):
            return _call(*self._pop(2))
        if opcode == "INST":
            self._name(*argument)
        raise Refused(f"uses the instruction {opcode}, which Petastorm's own pickles do not")

    def _name(self, module: Any, name: Any) -> Name:
        if not (isinstance(module, str) and isinstance(name, str)):
            raise ValueError("a name that is not text")
        known = _OLD_MODULES.get(module, module)
        for prefix in _OLD_PACKAGES:
            if module.startswith(prefix):
                known = "petastorm." + module.removeprefix(prefix)
        if f"{known}.{name}" not in self._allowed:
            shown = f"{module[:100]}.{name[:100]}"
            raise Refused(f"names {shown!r}, which is not among the classes known to be harmless")
        return Name(f"{known}.{name}")

    def _top(self) -> Node:
        if not isinstance(top := self.stack[-1], Node):
            raise ValueError("not a container")
        return top

    def _extend(self, items: list[Any]) -> None:
        self._top().items += items

    def _pop(self, count: int) -> list[Any]:
        start = len(self.stack) - count
        if count < 0 or start < 0:
            raise ValueError("too few values")
        values = self.stack[start:]
        del self.stack[start:]
        return values

    def _pop_to_mark(self) -> list[Any]:
        return self._pop(len(self.stack) - self._marks.pop())


def _small(number: int) -> int:
    # Wider integers can be chosen to share a hash, which makes a dict of them quadratic.
    if number.bit_length() > 64:
        raise Refused("holds an integer of more than 64 bits")
    return number


def _call(function: Any, args: Any) -> Node:
    """Record a call. Python 2's two indirect ways to make an object become the direct one."""
    if not (isinstance(function, Name) and isinstance(args, tuple)):
        raise ValueError("not a call")
    if function.dotted == "copyreg._reconstructor":
        function, _, args = args
    elif function.dotted == "pyspark.serializers._restore":
        class_name, _, args = args
        if class_name not in ("UnischemaField", b"UnischemaField"):
            raise Refused("restores a named tuple other than UnischemaField")
        function = Name("petastorm.unischema.UnischemaField")
    if not (isinstance(function, Name) and isinstance(args, tuple | None)):
        raise ValueError("not a call")
    return Node(function.dotted, args or ())


def text(value: Any) -> str:
    """A short string of either Python version."""
    if isinstance(value, Node) and value.kind == "_codecs.encode" and value.args:
        value = value.args[0]  # as Python 3 spells bytes in protocols 0 to 2
    if not isinstance(value, str | bytes) or len(value) > 4096:
        raise Refused("has something else where a name belongs")
    return value if isinstance(value, str) else value.decode(errors="replace")


def node(value: Any, *kinds: str) -> Node:
    if not (isinstance(value, Node) and value.kind in kinds):
        raise Refused(f"has something else where a {kinds[0].rpartition('.')[2]} belongs")
    return value


def pairs(value: Any) -> list[tuple[Any, Any]]:
    """The keys and values of any kind of dict."""
    mapping = node(value, "dict", "collections.OrderedDict", "collections.defaultdict")
    found = list(zip(mapping.items[::2], mapping.items[1::2], strict=False))
    if mapping.kind == "collections.OrderedDict" and mapping.args:  # as Python 2 wrote it
        for pair in node(mapping.args[0], "list").items:
            if len(items := node(pair, "list").items) != 2:
                raise Refused("has something else where a key and its value belong")
            found.append((items[0], items[1]))
    return found


def attributes(instance: Node, limit: int = 16) -> dict[str, Any]:
    """An object's attributes. `limit` bounds the work when many objects share one state."""
    if instance.state is None:
        return {}
    if len(node(instance.state, "dict").items) > 2 * limit:
        raise Refused(f"has a {instance.kind} with more than {limit} attributes")
    return {text(key): value for key, value in pairs(instance.state)}
