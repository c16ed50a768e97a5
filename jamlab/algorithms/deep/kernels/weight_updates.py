"""Steps on a whole tensor of weights. They take addresses, as making an array of a tensor takes longer than they do."""

import math

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from jamlab.algorithms.deep.kernels.simd import pointer

# Adam's β₁, β₂ and ε, as Kingma and Ba (2015) and Torch have them
MEAN_DECAY = 0.9
SQUARE_DECAY = 0.999
EPSILON = 1e-8


def is_plain(tensor: Tensor) -> bool:
    """Whether its address is that of one run of float32."""
    return tensor.is_cpu and tensor.dtype is torch.float32 and tensor.is_contiguous()


class Addresses:
    """The addresses of some tensors, looked up at every call. The tensors are examined only when one has moved."""

    def __init__(self) -> None:
        self._seen: tuple[int, ...] = ()
        self._held: list[Tensor] = []  # or a new tensor could take one of these addresses
        self.latest: tuple[int, ...] | None = None  # what `of` gave last

    def of(self, alike: tuple[Tensor, ...], scalars: tuple[Tensor, ...] = ()) -> tuple[int, ...] | None:
        """Those of tensors of one shape and of single numbers, then the former's size. None if they fit no kernel."""
        tensors = alike + scalars
        addresses = tuple(map(Tensor.data_ptr, tensors))
        if addresses == self._seen:
            return self.latest
        self._seen = addresses
        self._held = [tensor.detach() for tensor in tensors]
        have_one_shape = all(tensor.shape == alike[0].shape for tensor in alike)
        are_single = all(scalar.numel() == 1 for scalar in scalars)
        if have_one_shape and are_single and all(map(is_plain, tensors)):
            self.latest = (*addresses, alike[0].numel())
        else:
            self.latest = None
        return self.latest


@register_jitable
def corrections(rate: float, step: float) -> tuple[float, float]:
    """The moments start at 0. This makes up for that in Adam's rate, and in a scale for the root of the second."""
    return rate / (1 - MEAN_DECAY**step), 1 / math.sqrt(1 - SQUARE_DECAY**step)


@numba.njit(cache=True, error_model="numpy", fastmath={"contract"})
def adam_step(
    weights_at: int, gradients_at: int, means_at: int, squares_at: int, steps_at: int, count: int, rate: float
) -> None:
    """One step of Adam on `count` weights. It also counts the step, in a float32 as Torch does."""
    weights = pointer(weights_at)
    gradients = pointer(gradients_at)
    means = pointer(means_at)
    squares = pointer(squares_at)
    steps = pointer(steps_at)
    steps[0] += np.float32(1)
    rate, scale = corrections(rate, int(steps[0]))
    for index in range(count):
        gradient = gradients[index]
        mean = means[index] + (gradient - means[index]) * np.float32(1 - MEAN_DECAY)
        means[index] = mean
        square = squares[index] + (gradient**2 - squares[index]) * np.float32(1 - SQUARE_DECAY)
        squares[index] = square
        weights[index] -= np.float32(rate) * mean / (np.sqrt(square) * np.float32(scale) + np.float32(EPSILON))


@numba.njit(cache=True, fastmath={"contract"})
def move_towards(targets_at: int, sources_at: int, count: int, share: float) -> None:
    """Move `count` weights this share of the way to others."""
    targets = pointer(targets_at)
    sources = pointer(sources_at)
    for index in range(count):
        targets[index] += (sources[index] - targets[index]) * np.float32(share)
