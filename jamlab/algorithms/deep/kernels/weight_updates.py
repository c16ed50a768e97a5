"""Steps on a whole tensor of weights. They take addresses, as making an array of a tensor takes longer than they do."""

import math
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from jamlab.algorithms.deep.kernels.simd import pointer

MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8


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
        addresses = tuple(map(Tensor.data_ptr, alike + scalars))
        if addresses != self._seen:
            self._seen = addresses
            self._held = [each.detach() for each in alike + scalars]
            shapes_fit = all(each.shape == alike[0].shape for each in alike) and all(
                each.numel() == 1 for each in scalars
            )
            self.latest = (*addresses, alike[0].numel()) if shapes_fit and all(map(is_plain, self._held)) else None
        return self.latest


@register_jitable
def corrections(rate: float, step: Any) -> tuple[float, float]:
    """The moments start at 0. This makes up for that in Adam's rate, and in a scale for the root of the second."""
    return rate / (1 - MEAN_DECAY**step), 1 / math.sqrt(1 - SQUARE_DECAY**step)


@numba.njit(cache=True, error_model="numpy", fastmath={"contract"})
def adam_step(
    at: int, gradients_at: int, means_at: int, squares_at: int, steps_at: int, count: int, rate: float
) -> None:
    steps = pointer(steps_at)
    steps[0] += np.float32(1)
    rate, scale = corrections(rate, np.int64(steps[0]))
    weights, gradients, means, squares = pointer(at), pointer(gradients_at), pointer(means_at), pointer(squares_at)
    for index in range(count):
        gradient = gradients[index]
        means[index] = mean = means[index] + (gradient - means[index]) * np.float32(1 - MEAN_DECAY)
        squares[index] = square = squares[index] + (gradient**2 - squares[index]) * np.float32(1 - SQUARE_DECAY)
        weights[index] -= np.float32(rate) * mean / (np.sqrt(square) * np.float32(scale) + np.float32(EPSILON))


@numba.njit(cache=True, fastmath={"contract"})
def move_towards(target: int, source: int, count: int, share: float) -> None:
    targets, sources = pointer(target), pointer(source)
    for index in range(count):
        targets[index] += (sources[index] - targets[index]) * np.float32(share)
