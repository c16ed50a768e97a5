"""What Torch does in one pass through a loss and its gradients, as plain data that equal passes share."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from jamlab.algorithms.deep import networks
from jamlab.algorithms.deep.compiler.rules import DRAWS, FILLS
from jamlab.algorithms.deep.compiler.symbols import Untranslatable
from jamlab.algorithms.deep.loss_pass import LossPass

MAX_CONSTANTS = 2**16  # elements of a tensor that is part of the recording
# They take values out to Python, and no operation shows it.
_READERS = {"numpy", "tolist", "data_ptr", "untyped_storage", "__array__", "__dlpack__", "__repr__", "__format__"}
_READERS |= {"item", "__float__", "__int__", "__index__", "__bool__"}
_TAKES_A_VALUE = "it takes a value out of a tensor"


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


@dataclass
class Recording:
    """One pass through a loss.

    Attributes:
        steps: Its operations.
        wanted: The loss, each value for the curves, each gradient, and any TD errors.
        tensors: For each storage number, a tensor in it.
        outside: The address of each storage that no step made, by its number.
        result: What Torch worked out.
    """

    steps: tuple[Step, ...]
    wanted: tuple[View, ...]
    tensors: list[Tensor]
    outside: dict[int, int]
    result: LossPass

    def difference_from(self, other: "Recording") -> str | None:
        """Words for the first difference, or None if a replay of the other would do the same as this."""
        if list(map(id, self.result.gradients)) != list(map(id, other.result.gradients)):
            return "it trains other parameters"
        for ours, theirs in zip(self.steps, other.steps, strict=False):
            if ours.name != theirs.name:
                return f"it does `{ours.name}` where it did `{theirs.name}`"
            if ours != theirs:
                return f"a `{ours.name}` has other values"
        if self.outside != other.outside:
            return "it reads another tensor"
        if (self.steps, self.wanted, self.result.names) != (other.steps, other.wanted, other.result.names):
            return "it gives other results"
        return None


class Recorder(TorchDispatchMode):
    """Lets everything run as it would, and takes notes.

    Args:
        device: Where the loss runs.
        own_loss: Whether it is a user's. The shipped ones take no values out of tensors, and looking for that is slow.

    Attributes:
        steps: The operations so far.
        tensors: For each storage number, a tensor in it.
        outside: The address of each storage that no step made, by its number.
        obstacle: Something that was done which no replay would do, or None.
    """

    def __init__(self, device: torch.device, own_loss: bool) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.tensors: list[Tensor] = []
        self.obstacle: str | None = None
        self._numbers: dict[int, int] = {}
        self.outside: dict[int, int] = {}
        self._paused = False
        self._device_type, self._own_loss = device.type, own_loss

    def add_column(self, column: Tensor, place: tuple[Any, ...]) -> None:
        """Note a tensor of the batch, and where a replay finds it."""
        self.steps.append(Step("column", (self.view(column, new=True),), place))

    def recording(self, result: LossPass) -> Recording:
        """The notes of the pass that gave `result`. Raises `Untranslatable` if it met an obstacle."""
        numbers = [result.loss, *result.values]
        errors = [] if result.td_errors is None else [result.td_errors]
        wanted = self.plain([*numbers, *result.gradients.values(), *errors])
        if self.obstacle:
            raise Untranslatable(self.obstacle)
        if any(each.numel() != 1 for each in numbers):
            raise Untranslatable("it gives several numbers in place of one")
        tensors = [each.detach() for each in self.tensors]  # autograd's graph must be gone before a CUDA graph is made
        return Recording(tuple(self.steps), wanted, tensors, self.outside, result)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or Torch imports its compiler, for a second and 150 MB

    @contextmanager
    def listening(self) -> Iterator[None]:
        token = networks.LISTENER.set(self)
        try:
            with _Reads(self) if self._own_loss else nullcontext(), self:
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
        kwargs = kwargs or {}
        if self._paused or self.obstacle or _is_view(func):  # a view shows in the tensors that later steps take
            return func(*args, **kwargs)
        name, changes, tags = _facts(func)
        arguments = () if name in FILLS or name in DRAWS else self.plain(args)
        result = func(*args, **kwargs)
        returned = result if isinstance(result, tuple | list) else [result]
        results = [each for each in returned if each is not None]  # a gradient that nothing needs is None
        if not all(isinstance(each, Tensor) for each in results):
            self.obstacle = _TAKES_A_VALUE
        elif not results:
            self.obstacle = f"`{name}` has no translation"
        elif torch.Tag.nondeterministic_seeded in tags and results[0].device.type != self._device_type:
            self.obstacle = "it draws random numbers on another device"
        elif changes and self.view(results[0]).storage in self.outside:
            self.obstacle = "it changes a tensor that outlasts the update"
        elif name in FILLS:
            self._constant(result.zero_() if "empty" in name else result)
        elif name in DRAWS and "generator" not in kwargs:
            self.steps.append(Step("drawn", (self.view(result, new=True),), (DRAWS[name],)))
        elif (changes and torch.Tag.inplace_view not in tags) or not all(map(self._knows, results)):
            views = tuple(self.view(each, new=True) for each in results)
            self.steps.append(Step(name, views, arguments, self.plain(tuple(kwargs.items())) if kwargs else (), func))
        return result

    def network(self, name: str, results: tuple[Tensor | None, ...], *arguments: Any) -> int:
        """Note a pass through a `DenseStack`, and return its step's number."""
        arguments = self.plain(arguments)
        views = tuple(None if each is None else self.view(each, new=True) for each in results)
        self.steps.append(Step(name, views, arguments))
        return len(self.steps) - 1

    def plain(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.view(value)
        return tuple(map(self.plain, value)) if isinstance(value, tuple | list) else value

    def view(self, tensor: Tensor, new: bool = False) -> View:
        """Unless it is `new`, a tensor that no step made comes from outside. A replay reads float32 ones anew."""
        if tensor.layout != torch.strided or not (tensor.is_cpu or tensor.device.type == self._device_type):
            self.obstacle = "it has a tensor that is sparse, or on another device"
            tensor = torch.zeros(1)
        address = tensor.untyped_storage().data_ptr()
        if address not in self._numbers:
            self._numbers[address] = len(self.tensors)
            self.tensors.append(tensor)
            if not new:
                self._add_outside(whole_of(tensor))
        return View(
            self._numbers[address], int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride(), tensor.dtype
        )

    def _add_outside(self, whole: Tensor) -> None:
        self.tensors[-1] = whole  # unlike a parameter, this keeps its data
        self.outside[len(self.tensors) - 1] = whole.data_ptr()
        read_anew = whole.dtype == torch.float32 and whole.device.type == self._device_type
        self.steps.append(Step("outside", (self.view(whole),), (None if read_anew else self._values(whole),)))

    def _knows(self, tensor: Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() in self._numbers

    def _constant(self, tensor: Tensor) -> None:
        same = tensor.numel() and (tensor == (first := tensor.flatten()[0])).all()
        values = (first.item(),) if same else self._values(tensor)
        self.steps.append(Step("constant", (self.view(tensor, new=True),), (values,)))

    def _values(self, tensor: Tensor) -> tuple[float, ...] | None:
        if tensor.numel() > MAX_CONSTANTS:
            self.obstacle = "it is too large"
        return None if self.obstacle else tuple(tensor.flatten().tolist())


def whole_of(tensor: Tensor) -> Tensor:
    """A flat tensor of all of its storage."""
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((size,), (1,), 0)


@functools.cache
def _facts(func: Any) -> tuple[str, bool, frozenset[torch.Tag]]:
    """An operation's name, whether it changes an argument, and its tags."""
    return func.overloadpacket.__name__, func._schema.is_mutable, frozenset(func.tags)


@functools.cache
def _is_view(func: Any) -> bool:
    return func.is_view and func.overloadpacket.__name__ not in FILLS


class _Reads(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if recorder._paused:
            return func(*args, **kwargs)
        if getattr(func, "__name__", "") in _READERS:
            recorder.obstacle = _TAKES_A_VALUE
        before = len(recorder.steps)
        result = (_one_hot if func is torch.nn.functional.one_hot else func)(*args, **kwargs)
        # As in `torch.tensor([alpha])`, Torch reads the tensors in a list unseen, and shows only the finished constant.
        makes_constant = any(step.name == "constant" for step in recorder.steps[before:])
        lists = [each for each in (*args, *kwargs.values()) if isinstance(each, tuple | list)]
        if makes_constant and func is not torch.autograd.grad and _holds_a_tensor(lists):
            recorder.obstacle = "it makes a tensor from a list of tensors; `torch.stack` would do"
        return result


def _holds_a_tensor(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_holds_a_tensor, value))
    return isinstance(value, Tensor)


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Torch's takes values out of the tensor to check them."""
    count = num_classes if num_classes > 0 else int(tensor.max()) + 1
    return (tensor.unsqueeze(-1) == torch.arange(count, device=tensor.device)).long()
