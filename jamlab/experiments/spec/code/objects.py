"""Hashing a class or function that a script or a notebook defined, which has no module of its own to read.

Only what it uses counts, so the script's call of `sweep` can change freely.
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
    """Its `digest`, the `modules` that it refers to, and as much of its `source` as Python still has."""

    def __init__(self, root: Any) -> None:
        self.modules: set[str] = set()
        self._sources: dict[str, None] = {}
        self._seen: dict[int, tuple[int, Any]] = {}  # each object is kept, so that its id is not used again
        self.digest = content_hash(self._describe(root, 0), 12)

    @property
    def source(self) -> str:
        return "\n".join(self._sources)

    def _describe(self, value: Any, depth: int) -> Any:
        if value is None or isinstance(value, str | bytes | int | float | complex | range | slice):
            return repr(value)
        if isinstance(value, ModuleType) or is_importable(value):
            self.modules.add(module := getattr(value, "__module__", None) or value.__name__)
            return [module, getattr(value, "__qualname__", "")]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if id(value) in self._seen or depth > MAX_DEPTH:
            return self._seen.get(id(value), (None,))[0]
        if not isinstance(value, tuple):  # whether equal tuples are one object depends on the compiler
            self._seen[id(value)] = len(self._seen), value
        return [self._describe(part, depth + 1) for part in self._parts(value)]

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, type | FunctionType):
            with suppress(OSError, TypeError):
                self._sources[inspect.getsource(value)] = None
        match value:
            case list() | tuple():
                return list(value)
            case Mapping():
                return list(value.items())
            case type():
                return [value.__bases__, *(item for item in vars(value).items() if item[0] not in _BOOKKEEPING)]
            case FunctionType():
                steps = list(_instructions(value.__code__))
                names = dict.fromkeys(name for step, name in steps if step in ("LOAD_GLOBAL", "LOAD_NAME"))
                used = [value.__globals__.get(name) for name in names]
                enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
                return [steps, value.__defaults__, value.__kwdefaults__, used, enclosed]
            case classmethod() | staticmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case partial():
                return [value.func, value.args, value.keywords]
        if hasattr(value, "py_func") or hasattr(value, "__wrapped__"):
            return [getattr(value, "py_func", None) or value.__wrapped__]
        if hasattr(value, "__array__"):
            import numpy as np

            array = np.asarray(value.detach() if hasattr(value, "detach") else value)
            return [array.shape, array.tolist() if array.dtype.hasobject else content_hash(array.tobytes())]
        if not hasattr(value, "__dict__"):
            return [type(value), "" if " at 0x" in repr(value) else repr(value)]
        # A library's object keeps caches and generators in private attributes, which differ from run to run.
        own = not is_importable(type(value))
        return [type(value), *(item for item in vars(value).items() if own or not item[0].startswith("_"))]


def is_importable(value: Any) -> bool:
    """Whether another process would get this class or function by importing its module."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    return isinstance(name, str) and "<" not in name and module != "__main__" and module in sys.modules


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Without line numbers, docstrings and the places that jumps lead to, which comments move."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    offsets = [step.offset for step in steps]
    for step in steps:
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        elif step.opcode in dis.hasjrel:
            yield step.opname, sum(offset < step.argval for offset in offsets)
        else:
            yield step.opname, step.argval
