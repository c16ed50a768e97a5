"""Hashing a class or function that a script or a notebook defined, which has no module of its own to read.

The object is described as nested lists: a function by its bytecode and the globals that it loads, a class by its bases
and attributes, and so on down to plain values and importable names. The hash is that of the description. Only what the
object uses counts, so the script's call of `sweep` can change freely. Stored trials hold these hashes, so a description
must stay the same from release to release.
"""

import dis
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from jamlab.files import content_hash

MAX_DEPTH = 40
_BOOKKEEPING = {"__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "__annotations__"}


class LiveObject:
    """An object's `digest`, the `modules` that it refers to, and as much of its `source` as Python still has."""

    def __init__(self, root: object) -> None:
        self.modules: set[str] = set()
        self._sources: dict[str, None] = {}  # a set that keeps its order
        self._numbers: dict[int, int] = {}  # by `id`. An object that is met again is described by its number
        self._kept: list[object] = []  # so that no `id` is used again
        self.digest = content_hash(self._describe(root, 0), 12)

    @property
    def source(self) -> str:
        """That of each class and function, in the order in which they were met."""
        return "\n".join(self._sources)

    def _describe(self, value: Any, depth: int) -> object:
        if value is None or isinstance(value, str | bytes | int | float | complex | range | slice):
            return repr(value)
        if isinstance(value, ModuleType) or is_importable(value):
            module = getattr(value, "__module__", None) or value.__name__
            self.modules.add(module)
            return [module, getattr(value, "__qualname__", "")]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        if depth > MAX_DEPTH:
            return None

        if not isinstance(value, tuple):  # whether equal tuples are one object depends on the compiler
            self._numbers[id(value)] = len(self._numbers)
            self._kept.append(value)
        if isinstance(value, type | FunctionType):
            with suppress(OSError, TypeError):
                self._sources[inspect.getsource(value)] = None
        return [self._describe(part, depth + 1) for part in _parts(value)]


def is_importable(value: object) -> bool:
    """Whether another process would get this class or function by importing its module."""
    module = getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", None)
    if not isinstance(name, str) or "<" in name:  # as in `<lambda>` and `<locals>`
        return False
    return module != "__main__" and module in sys.modules


def _parts(value: object) -> list[object]:
    """What an object's behaviour depends on."""
    match value:
        case list() | tuple():
            return list(value)
        case Mapping():
            return list(value.items())
        case type():
            attributes = [(name, attribute) for name, attribute in vars(value).items() if name not in _BOOKKEEPING]
            return [value.__bases__, *attributes]
        case FunctionType():
            return _function_parts(value)
        case classmethod() | staticmethod():
            return [value.__func__]
        case property():
            return [value.fget, value.fset]
        case cached_property():
            return [value.func]
        case partial():
            return [value.func, value.args, value.keywords]
    return _instance_parts(value)


def _function_parts(function: FunctionType) -> list[object]:
    instructions = list(_instructions(function.__code__))
    global_names = dict.fromkeys(name for operation, name in instructions if operation in ("LOAD_GLOBAL", "LOAD_NAME"))
    used_globals = [function.__globals__.get(name) for name in global_names]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    return [instructions, function.__defaults__, function.__kwdefaults__, used_globals, enclosed]


def _instance_parts(value: Any) -> list[object]:
    if hasattr(value, "py_func") or hasattr(value, "__wrapped__"):  # compiled by numba, or decorated
        return [getattr(value, "py_func", None) or value.__wrapped__]
    if hasattr(value, "__array__"):
        import numpy as np

        if hasattr(value, "detach"):  # a Torch tensor
            value = value.detach()
        array = np.asarray(value)
        if array.dtype.hasobject:  # its bytes are addresses
            return [array.shape, array.tolist()]
        return [array.shape, content_hash(array.tobytes())]
    if not hasattr(value, "__dict__"):
        text = repr(value)
        return [type(value), "" if " at 0x" in text else text]
    attributes = list(vars(value).items())
    if is_importable(type(value)):
        # A library's object keeps caches and generators in private attributes, which differ from run to run.
        attributes = [(name, attribute) for name, attribute in attributes if not name.startswith("_")]
    return [type(value), *attributes]


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Each operation with its argument, but no line numbers, docstrings or byte offsets, which comments move."""
    instructions = [
        instruction for instruction in dis.get_instructions(code) if instruction.opname not in ("NOP", "EXTENDED_ARG")
    ]
    offsets = [instruction.offset for instruction in instructions]
    for instruction in instructions:
        if isinstance(instruction.argval, CodeType):  # a nested function or a comprehension
            yield from _instructions(instruction.argval)
        elif instruction.opcode in dis.hasjrel:
            target_index = sum(offset < instruction.argval for offset in offsets)
            yield instruction.opname, target_index
        else:
            yield instruction.opname, instruction.argval
