"""Noticing a change in anything that a user's loss reads besides its batch.

A replay holds the Python values that the loss saw when it was recorded. They are found by following every name in
the loss's code through the learner, the code's globals and whatever those lead to.
"""

import dis
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator, KeysView, ValuesView
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from jamlab.algorithms.deep.choices import Choices
from jamlab.algorithms.deep.compiling.symbols import Untranslatable

MAX_WATCHED = 500
_TOO_MANY = f"it reads more than {MAX_WATCHED} values"
# Packages whose functions give the same result for the same arguments, and do nothing else...
_STEADY = {"builtins", "math", "_operator", "functools", "itertools", "typing", "torch", "numpy", "jamlab", "ray"}
# ...except under these names. With `updates`, the loss would have to be recorded again each time.
_UNSTEADY_NAMES = {"updates", "metrics", "get_optimizer", "random", "print", "open", "next", "globals", "vars", "eval"}
_UNSTEADY_NAMES |= {"__dict__", "grad", "breakpoint", "get_optimizers_for_module", "get_state", "take_curves"}
_VALUES = (type(None), bool, int, float, str, bytes, range, slice, enum.Enum, np.generic, torch.dtype, torch.device)
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, np.ufunc, type(np.mean))
_IMPLIED_NAMES = {"__call__", "__getattr__", "__getitem__", "forward"}  # called without being named
_NO_GRAD_HOME = "torch.utils._contextlib"  # of the wrapper that `@torch.no_grad()` makes


class Watch:
    """Raises `Untranslatable` if the loss reads something whose changes could not be seen.

    Args:
        learner: Whose loss it is.
        names: The attributes that the loss starts from.
    """

    def __init__(self, learner: Any, names: Iterable[str]) -> None:
        self._names, self._getters = set(names), list[Callable[[], Any]]()
        self._known: dict[int, Any] = {}
        self._spaces: list[Any] = []  # namespaces, in which only the code's names matter
        self._config, self._device = learner.config, learner._device
        self._trusted = type(learner), type(learner.config), torch.nn.Module, Choices
        self._follow(learner)
        looked: set[tuple[int, str]] = set()
        while due := [
            (space, name) for space in self._spaces for name in self._names if (id(space), name) not in looked
        ]:
            for space, name in due:
                looked.add((id(space), name))
                if name in space and name != "td_errors":  # that is a result of the loss
                    self._add(functools.partial(space.get, name))
        if self._names != set(names):  # the user's code may add an attribute, and read it later
            self._getters.append(_tracked(lambda: list(map(len, self._spaces))))
        self._seen = [(getter, getter()) for getter in self._getters]

    def changed(self) -> bool:
        for getter, seen in self._seen:  # noqa: SIM110  (`any` is slower, and this runs at every update)
            if (now := getter()) is not seen and _mark(now) != _mark(seen):
                return True
        return False

    def _add(self, getter: Callable[[], Any]) -> None:
        self._getters.append(getter)
        if len(self._getters) > MAX_WATCHED:
            raise Untranslatable(_TOO_MANY)
        self._follow(getter())

    def _follow(self, value: Any) -> None:
        if isinstance(value, _VALUES) or id(value) in self._known:
            return
        self._known[id(value)] = value
        if isinstance(value, torch.Tensor):
            read_anew = value.dtype == torch.float32 and value.device.type == self._device.type  # by each replay
            self._getters.append(_tracked(value.data_ptr if read_anew else value.tolist))
        elif isinstance(value, np.ndarray | set):
            self._getters.append(_tracked(value.tobytes if isinstance(value, np.ndarray) else value.copy))
        elif isinstance(value, dict):
            self._follow((value.keys(), value.values()))
        elif isinstance(value, list | KeysView | ValuesView):
            self._getters.append(_tracked(lambda: list(map(_mark, value))))
            self._follow(tuple(value))
        elif isinstance(value, tuple | frozenset):
            if len(value) > MAX_WATCHED:
                raise Untranslatable(_TOO_MANY)
            for each in value:
                self._follow(each)
        elif isinstance(value, types.MethodType):
            self._follow((value.__func__, value.__self__))
        elif isinstance(value, staticmethod | classmethod | property | functools.partial):
            self._follow(tuple(getattr(value, name, None) for name in ("__func__", "fget", "func", "args", "keywords")))
        else:
            self._follow_code(value)

    def _follow_code(self, value: Any) -> None:
        is_code = isinstance(value, _CODE)
        owner = value if is_code else type(value)
        home = str(value.__name__ if isinstance(value, types.ModuleType) else getattr(owner, "__module__", "numpy"))
        steady = home.partition(".")[0] in _STEADY and not home.startswith("numpy.random")
        if steady and (is_code or isinstance(value, BaseModel)):  # settings cannot change
            return
        # A library's methods are not followed, so only those of its objects are trusted whose methods are known.
        trusted = not steady or isinstance(value, self._trusted)
        if isinstance(value, types.FunctionType):
            self._follow_function(value)
        elif trusted and hasattr(value, "__dict__"):
            self._spaces.append(vars(value))
            if isinstance(value, torch.nn.Module):  # it keeps these apart
                self._spaces += [value._parameters, value._buffers, value._modules]
            self._follow(value.__mro__ if isinstance(value, type) else type(value))
        else:
            raise Untranslatable(f"it uses {getattr(value, '__name__', type(value).__name__)}, which may hold a state")

    def _follow_function(self, function: types.FunctionType) -> None:
        function = inspect.unwrap(function, stop=lambda each: each.__globals__.get("__name__") != _NO_GRAD_HOME)
        self._names |= _IMPLIED_NAMES
        self._follow(self._config)  # an argument of the loss
        for code in _with_inner(function.__code__):
            self._names.update(each for each in code.co_consts if isinstance(each, str))  # for `getattr`
            for instruction in (each for each in dis.get_instructions(code) if each.opcode in dis.hasname):
                if (name := instruction.argval) in _UNSTEADY_NAMES:
                    raise Untranslatable(f"it uses `{name}`")
                if instruction.opname == "IMPORT_NAME":
                    self._follow(sys.modules.get(name, object()))
                elif instruction.opname.endswith("_GLOBAL"):
                    self._add(functools.partial(function.__globals__.get, name))
                else:
                    self._names.add(name)
        self._follow((function.__defaults__, function.__kwdefaults__))
        for cell in function.__closure__ or ():
            self._add(functools.partial(getattr, cell, "cell_contents", None))


def _mark(value: Any) -> Any:
    return (type(value), value) if isinstance(value, _VALUES) else id(value)


def _tracked(read: Callable[[], Any]) -> Callable[[], bool]:
    first = read()
    return lambda: read() == first


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_inner(constant)
