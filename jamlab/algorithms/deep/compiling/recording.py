"""What Torch does in one pass through a loss and its gradients, as plain data that equal passes share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from jamlab.algorithms.deep import networks
from jamlab.algorithms.deep.compiling.rules import DRAWS, FILLS

MAX_CONSTANTS = 2**16  # elements of a tensor that is part of the recording
# They take values out to Python, and no operation shows it.
_READERS = {"numpy", "tolist", "data_ptr", "untyped_storage", "__array__", "__dlpack__", "__repr__", "__format__"}


class View(NamedTuple):
    """A tensor, by the number of its storage."""

    storage: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class Step(NamedTuple):
    """An operation. `name` is ATen's, or else `forward`, `backward`, `column`, `constant`, `outside` or `drawn`."""

    name: str
    results: tuple[View | None, ...]
    arguments: tuple[Any, ...] = ()
    named: tuple[tuple[str, Any], ...] = ()
    function: Any = None


class Recorder(TorchDispatchMode):
    """Lets everything run as it would, and takes notes.

    Attributes:
        steps: The operations so far.
        storages: For each storage number, a flat tensor of all of it.
        outside: The numbers of those that no step made.
        obstacle: Something that was done which no replay would do, or None.
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.storages: list[Tensor] = []
        self.obstacle: str | None = None
        self._numbers: dict[int, int] = {}
        self.outside: set[int] = set()
        self._paused = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or Torch imports its compiler, for a second and 150 MB

    @contextmanager
    def listening(self) -> Iterator[None]:
        token = networks.LISTENER.set(self)
        try:
            with _Reads(self), self:
                yield
        finally:
            networks.LISTENER.reset(token)

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._paused or self.obstacle:
            return func(*args, **kwargs or {})
        name, changes = func.overloadpacket.__name__, func._schema.is_mutable
        with self.paused():
            needs_values = name not in FILLS and name not in DRAWS
            arguments = self.plain(args) if needs_values else ()
            result = func(*args, **kwargs or {})
            results = result if isinstance(result, tuple | list) else [result]
            if not all(isinstance(each, Tensor) for each in results):
                self.obstacle = "it takes a value out of a tensor"
            elif changes and self.view(results[0]).storage in self.outside:
                self.obstacle = "it changes a tensor that outlasts the update"
            elif name in FILLS:
                self._constant(result.zero_() if "empty" in name else result)
            elif name in DRAWS and "generator" not in (kwargs or {}):
                self.steps.append(Step("drawn", (self.view(result, new=True),), (DRAWS[name],)))
            elif (changes and torch.Tag.inplace_view not in func.tags) or not all(map(self._knows, results)):
                views = tuple(self.view(each, new=True) for each in results)
                self.steps.append(Step(name, views, arguments, self.plain(tuple((kwargs or {}).items())), func))
        return result

    def network(self, name: str, results: tuple[Tensor | None, ...], *arguments: Any) -> int:
        """Note a pass through a `DenseStack`, and return its step's number."""
        arguments = self.plain(arguments)
        views = tuple(None if each is None else self.view(each, new=True) for each in results)
        self.steps.append(Step(name, views, arguments))
        return len(self.steps) - 1

    def plain(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(self.plain, value))
        return self.view(value) if isinstance(value, Tensor) else value

    def view(self, tensor: Tensor, new: bool = False) -> View:
        """Unless it is `new`, a tensor that no step made comes from outside, and is read again at each replay."""
        if tensor.layout != torch.strided or not tensor.is_cpu:
            self.obstacle = "it has a tensor that is sparse, or not on the CPU"
            tensor = torch.zeros(1)
        if not self._knows(tensor):
            size = (storage := tensor.untyped_storage()).nbytes() // tensor.element_size()
            self._numbers[storage.data_ptr()] = len(self.storages)
            self.storages.append(whole := tensor.detach().as_strided((size,), (1,), 0))
            if not new:
                self.outside.add(len(self.storages) - 1)
                self.steps.append(Step("outside", (self.view(whole),), (self._values(whole, torch.float32),)))
        number = self._numbers[tensor.untyped_storage().data_ptr()]
        return View(number, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def _knows(self, tensor: Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() in self._numbers

    def _constant(self, tensor: Tensor) -> None:
        same = tensor.numel() and (tensor == (first := tensor.flatten()[0])).all()
        values = (first.item(),) if same else self._values(tensor)
        self.steps.append(Step("constant", (self.view(tensor, new=True),), (values,)))

    def _values(self, tensor: Tensor, unless: torch.dtype | None = None) -> tuple[float, ...] | None:
        if tensor.dtype != unless and tensor.numel() > MAX_CONSTANTS:
            self.obstacle = "it is too large"
        return None if self.obstacle or tensor.dtype == unless else tuple(tensor.flatten().tolist())


class _Reads(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _READERS and not self._recorder._paused:
            self._recorder.obstacle = "it takes a value out of a tensor"
        return (_one_hot if func is torch.nn.functional.one_hot else func)(*args, **kwargs or {})


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Torch's takes values out of the tensor to check them."""
    return (tensor.unsqueeze(-1) == torch.arange(num_classes if num_classes > 0 else int(tensor.max()) + 1)).long()
