"""Several dense networks of one shape, stored and run side by side.

Networks this small spend most of an ordinary Torch step on overhead. So all weights live in one tensor,
the batch is the last axis, biases are a last column that meets a row of ones, and the backward pass is
written out over buffers that are allocated once.
"""

import itertools
import math
import platform
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from jamlab.algorithms.deep.policy import NetworkPolicy

# From this many multiplications on, oneDNN's wider kernels repay its call overhead.
_ONEDNN_FROM = 1_500_000
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


class StackedNetworks(TorchRLModule):
    """`weights` has one row per network. `model_config` gives `hidden` and `seed`."""

    network_count: int
    acting_network: int
    stochastic: bool  # whether the acting network gives logits

    def setup(self) -> None:
        self.sizes = [math.prod(self.observation_space.shape), *self.model_config["hidden"], int(self.action_space.n)]
        size = sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(self.sizes))
        self.weights = torch.nn.Parameter(torch.empty(self.network_count, size), requires_grad=False)
        generator = torch.Generator().manual_seed(self.model_config["seed"])
        for layer, inputs in zip(split_layers(self.weights, self.sizes), self.sizes, strict=False):
            layer.uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)  # as `torch.nn.Linear` does

    def numpy_policy(self) -> NetworkPolicy:
        """The acting network. On a CPU it shares the weights' memory, and so follows training."""
        layers = [layer[self.acting_network].cpu().numpy() for layer in split_layers(self.weights, self.sizes)]
        return NetworkPolicy([(layer[:, :-1], layer[:, -1]) for layer in layers], self.stochastic)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Tensor]:
        observations = batch[Columns.OBS]
        network = Pass(self, slice(self.acting_network, self.acting_network + 1), len(observations))
        network.inputs.copy_(observations.reshape(len(observations), -1).T)
        return {Columns.ACTION_DIST_INPUTS: network.forward()[0].T}


def split_layers(flat: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """Views of shape (networks, outputs, inputs + 1)."""
    shapes = [(outputs, inputs + 1) for inputs, outputs in itertools.pairwise(sizes)]
    parts = flat.split([rows * columns for rows, columns in shapes], dim=1)
    return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


class Pass:
    """Some of the networks, run on one batch.

    Fill `inputs` (features, batch); `forward` fills `outputs` (networks, actions, batch). Fill
    `output_gradients`; `backward` fills `gradients`, laid out like the networks' rows of `weights`.
    """

    def __init__(self, module: StackedNetworks, networks: slice, batch: int) -> None:
        weights, sizes = module.weights[networks], module.sizes
        count = len(weights)
        first = weights.new_ones(sizes[0] + 1, batch)
        activations = [first.expand(count, -1, -1), *(weights.new_ones(count, size + 1, batch) for size in sizes[1:-1])]
        deltas = [weights.new_zeros(count, size, batch) for size in sizes[1:]]
        self.inputs, self.outputs = first[:-1], torch.zeros_like(deltas[-1])
        self.output_gradients, self.gradients = deltas[-1], torch.zeros_like(weights)
        layers, layer_gradients = split_layers(weights, sizes), split_layers(self.gradients, sizes)

        self._forward: list[Callable[[], Any]] = []
        for layer, source, target in zip(layers, activations, activations[1:], strict=False):
            self._forward += _products(layer, source, target[:, :-1], lambda raw, out: torch.clamp_min(raw, 0, out=out))
        self._forward += _products(layers[-1], activations[-1], self.outputs)

        self._backward: list[Callable[[], Any]] = []
        for index in reversed(range(len(layers))):
            self._backward += _products(deltas[index], activations[index].mT, layer_gradients[index])
            if index:
                active = activations[index][:, :-1]
                self._backward += _products(layers[index][..., :-1].mT, deltas[index], deltas[index - 1], _gate, active)

    def forward(self) -> Tensor:
        for operation in self._forward:
            operation()
        return self.outputs

    def backward(self) -> Tensor:
        for operation in self._backward:
            operation()
        return self.gradients


def _gate(gradient: Tensor, out: Tensor, activation: Tensor) -> None:
    torch.ops.aten.threshold_backward.grad_input(gradient, activation, 0, grad_input=out)


def _products(
    left: Tensor, right: Tensor, out: Tensor, finish: Callable[..., Any] | None = None, *extras: Tensor
) -> list[Callable[[], Any]]:
    """Calls that put `left @ right`, per network, into `out`: through `finish(product, out, *extras)` if given."""
    if _HAS_ONEDNN and left.is_cpu and left[0].numel() * right.shape[2] >= _ONEDNN_FROM:
        finish = finish or (lambda product, out: out.copy_(product))
        return [partial(_onednn, finish, *parts) for parts in zip(left, right.mT, out, *extras, strict=True)]
    if out.is_contiguous():
        product = partial(torch.bmm, left, right, out=out)
        return [product, partial(finish, out, out, *extras)] if finish else [product]
    # A batched product into a strided tensor falls back to a slow loop.
    scratch = torch.empty_like(out, memory_format=torch.contiguous_format)
    finishing = partial(finish, scratch, out, *extras) if finish else partial(out.copy_, scratch)
    return [partial(torch.bmm, left, right, out=scratch), finishing]


def _onednn(finish: Callable[..., Any], left: Tensor, right_transposed: Tensor, *rest: Tensor) -> None:
    finish(torch.ops.mkldnn._linear_pointwise.default(left, right_transposed, None, "none", [], ""), *rest)
