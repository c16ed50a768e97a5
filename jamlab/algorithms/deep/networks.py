"""The shipped dense network, and several networks run on one batch."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from jamlab.algorithms.deep.kernels import batches
from jamlab.algorithms.deep.kernels.dense import NORM_EPSILON

# Torch does not see the compiled passes, so they are reported to the `Recorder` that is here.
LISTENER: ContextVar[Any] = ContextVar("listener", default=None)


def side_by_side(networks: Sequence[nn.Module]) -> nn.Module:
    """Networks of one shape as one module, which maps (batch, inputs) to (networks, batch, outputs)."""
    first = networks[0]
    if type(first) is not DenseStack:
        return _OneAfterAnother(networks)
    stack = DenseStack(first.sizes.tolist(), first.activation, first.layer_norm, len(networks), first.ramps)
    stack.weights.data = torch.cat([network.get_parameter("weights").data for network in networks])
    return stack


class _OneAfterAnother(nn.Module):
    def __init__(self, networks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.stack([network(inputs) for network in self.networks])


class DenseStack(nn.Module):
    """Dense networks of one shape, with all their weights in one tensor that has a row per network.

    Small networks spend most of an ordinary Torch step on overhead, so on a CPU a stack of ReLU networks is
    one compiled operation.

    Args:
        sizes: Units in the input, each hidden layer and the output.
        activation: A name in `torch.nn.functional`.
        layer_norm: Whether hidden layers are normalised, with no learned scale or shift, before the activation.
        count: The number of networks, which is the first axis of the outputs. None is one network, without that axis.
        ramps: Whether each unit of the first layer starts as a ramp in one input, with its corner between -1 and 1.
    """

    under_vmap = False  # whether it is called for several seeds at once

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str = "relu",
        layer_norm: bool = False,
        count: int | None = None,
        ramps: bool = False,
    ) -> None:
        super().__init__()
        self.sizes, self.activation, self.layer_norm = np.array(sizes, np.int64), activation, layer_norm
        self.ramps = ramps
        self._shapes = [(int(outputs), int(inputs) + 1) for inputs, outputs in itertools.pairwise(sizes)]
        self.weights = nn.Parameter(torch.empty(count or 1, sum(rows * columns for rows, columns in self._shapes)))
        self.part = slice(None) if count else 0  # of the outputs of all networks
        draw_weights([self])

    def layers(self, weights: Tensor) -> list[Tensor]:
        """Views of a tensor laid out like `self.weights`, as (networks, outputs, inputs + 1). Biases come last."""
        parts = weights.split([rows * columns for rows, columns in self._shapes], dim=1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def forward(self, inputs: Tensor) -> Tensor:
        weights = self.weights
        if inputs.shape[-1] != self._shapes[0][1] - 1:
            raise ValueError(f"expected {self.sizes[0]} inputs, not a batch of shape {tuple(inputs.shape)}")
        if self.activation != "relu" or not weights.is_cpu or not weights.dtype == inputs.dtype == torch.float32:
            return self.forward_in_torch(inputs)
        return (_OverSeeds.apply if self.under_vmap else _compiled)(weights, inputs, self)

    def forward_in_torch(self, inputs: Tensor) -> Tensor:
        """The same function in plain Torch: for any device and activation, and for second derivatives."""
        values = inputs.expand(len(self.weights), -1, -1)
        for depth, layer in enumerate(self.layers(self.weights)):
            if depth and self.layer_norm:
                values = nn.functional.layer_norm(values, values.shape[-1:], eps=NORM_EPSILON)
            if depth:
                values = getattr(nn.functional, self.activation)(values)
            values = torch.baddbmm(layer[:, None, :, -1], values, layer[..., :-1].mT)
        return values[self.part]


def draw_weights(stacks: Sequence[DenseStack], generator: torch.Generator | None = None) -> None:
    """Give the stacks first weights from the distribution that `torch.nn.Linear` uses, or as their `ramps` asks."""
    for layers in itertools.zip_longest(*(stack.layers(stack.weights.detach()) for stack in stacks)):
        for layer in (layer for layer in layers if layer is not None):
            bound = (layer.shape[2] - 1) ** -0.5
            layer.uniform_(-bound, bound, generator=generator)
    for stack in (stack for stack in stacks if stack.ramps):
        layer = stack.layers(stack.weights.detach())[0].zero_()
        networks, units, inputs = layer[..., :-1].shape
        slopes = torch.randint(2, (networks, units), generator=generator) * 2.0 - 1
        layer[:, torch.arange(units), torch.arange(units) % inputs] = slopes
        layer[..., -1].uniform_(-1, 1, generator=generator)


def _compiled(weights: Tensor, inputs: Tensor, stack: DenseStack) -> Tensor:
    """Both tensors may have a leading axis of seeds, which the outputs then have too."""
    if torch.is_grad_enabled() and (weights.requires_grad or inputs.requires_grad):
        return _CompiledStack.apply(weights, inputs, stack)
    return _forward(weights, inputs, stack, keep=False)[0]


def _forward(weights: Tensor, inputs: Tensor, stack: DenseStack, keep: bool) -> tuple[Tensor, tuple[Any, ...]]:
    """The outputs, and for `backward` the listener's number of this pass and the kernel's first arguments."""
    with listener.paused() if (listener := LISTENER.get()) else nullcontext():
        array, rows = _array(weights), _array(inputs)
        network = array.reshape(-1, array.shape[-1]), stack.sizes, stack.layer_norm
        values, records = batches.forward(*network, rows.reshape(-1, *rows.shape[-2:]), keep)
        outputs = torch.from_numpy(values.reshape(array.shape[:-1] + values.shape[1:])[..., stack.part, :, :])
        step = listener and listener.network(
            "forward", (outputs,), weights, inputs, stack.sizes.tolist(), stack.layer_norm, keep
        )
    return outputs, (step, *network, records)


class _OverSeeds(torch.autograd.Function):
    """Tells `torch.vmap` how to run the kernels. Outside it, a function of this kind is slow to call."""

    @staticmethod
    def forward(weights: Tensor, inputs: Tensor, stack: DenseStack) -> Tensor:
        raise NotImplementedError

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], weights: Tensor, inputs: Tensor, stack: DenseStack) -> Any:
        weights, inputs = (
            each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0) if axis else each
            for each, axis in zip((weights, inputs), axes, strict=False)
        )
        return _compiled(weights, inputs, stack), 0


class _CompiledStack(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: Tensor, inputs: Tensor, stack: DenseStack) -> Tensor:
        outputs, context.arguments = _forward(weights, inputs, stack, keep=True)
        context.stack, context.shapes = stack, (weights.shape, inputs.shape)
        context.save_for_backward(weights, inputs)
        return outputs

    @staticmethod
    def backward(context: Any, output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        wanted = context.needs_input_grad[:2]
        if torch.is_grad_enabled():  # a loss that holds a gradient, such as a gradient penalty
            sources = list(itertools.compress(context.saved_tensors, wanted))
            outputs = context.stack.forward_in_torch(context.saved_tensors[1])
            found = iter(torch.autograd.grad(outputs, sources, output_gradients, create_graph=True))
            return *(next(found) if needed else None for needed in wanted), None
        step, *arguments = context.arguments
        with listener.paused() if (listener := LISTENER.get()) else nullcontext():
            stacked = _array(output_gradients).reshape(-1, *output_gradients.shape[-2:])
            arrays = batches.backward(*arguments, stacked, wanted[0], context.shapes[1][:-2].numel() * wanted[1])
            gradients = tuple(
                torch.from_numpy(each.reshape(shape)) if needed else None
                for each, shape, needed in zip(arrays, context.shapes, wanted, strict=True)
            )
            if listener:
                listener.network("backward", gradients, step, output_gradients)
        return *gradients, None


def _array(tensor: Tensor) -> NDArray[np.float32]:
    return np.ascontiguousarray(tensor.numpy())
