"""One ReLU network, forward and backward, in a block of rows that each hold one unit's values for the whole batch.

A layer's input ends in a row of ones, from which the biases get their gradients. A pass's `record` has the hidden
layers' rows, and with layer norm as many again for the normalised values, which end in a row of their scales.
"""

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from jamlab.algorithms.deep.kernels.products import BIASED, GATED, PLAIN, RECTIFIED, Units, dots, product, rows_in_use
from jamlab.algorithms.deep.kernels.simd import (
    LANES,
    Pointer,
    load,
    moved,
    multiply_add,
    rectified,
    spread,
    square_root,
    store,
)

NORM_EPSILON = 1e-5


@register_jitable
def row_stride(batch: int) -> int:
    """The floats of a row. Those past the batch must be 0 in the inputs and in the output gradients.

    They are an odd number of cache lines, or the rows would compete for a few sets of the cache.
    """
    return -(-batch // LANES) * LANES | 16


@register_jitable
def record_rows(sizes: Units, layer_norm: bool) -> int:
    return (1 + layer_norm) * int(sizes[1:-1].sum() + len(sizes) - 2)


@register_jitable
def scratch_rows(sizes: Units) -> int:
    return 2 * int(sizes[1:-1].max()) if len(sizes) > 2 else 0


@register_jitable
def new_rows(count: int, batch: int) -> NDArray[np.float32]:
    """Rows that start at a cache line. They are not cleared."""
    floats = np.empty(count * row_stride(batch) + 16, np.float32)
    start = -np.int64(floats.ctypes.data) % 64 // 4
    return floats[start : start + count * row_stride(batch)].reshape(count, row_stride(batch))


@numba.njit(cache=True)
def forward(
    weights: Pointer, sizes: Units, layer_norm: bool, inputs: Pointer, record: Pointer, outputs: Pointer, batch: int
) -> None:
    """`inputs` has a spare row at its end."""
    stride, layers, units = row_stride(batch), len(sizes) - 1, np.arange(sizes.max() + 1)
    for sample in range(0, batch, LANES):  # through all layers, while these samples are in the nearest cache
        layer, source, target = weights, moved(inputs, sample), moved(record, sample)
        for depth in range(layers):
            width, size = sizes[depth] + 1, sizes[depth + 1]
            store(source, (width - 1) * stride, spread(1))
            last = depth == layers - 1
            raw = moved(outputs, sample) if last else moved(target, layer_norm * (size + 1) * stride)
            ending = BIASED if last or layer_norm else RECTIFIED
            product(layer, (width, 1), units[:size], units[: width - 1], source, raw, stride, ending, raw)
            if layer_norm and not last:
                _normalise(raw, size, stride, target)
            layer, source = moved(layer, size * width), target
            target = moved(target, (1 + layer_norm) * (size + 1) * stride)


@numba.njit(cache=True)
def backward(
    weights: Pointer,
    sizes: Units,
    layer_norm: bool,
    inputs: Pointer,
    record: Pointer,
    output_gradients: Pointer,
    batch: int,
    wanted: tuple[bool, bool],
    weight_gradients: Pointer,
    input_gradients: Pointer,
    scratch: Pointer,
) -> None:
    """`wanted` says which of the two gradients are written."""
    stride, layers, units = row_stride(batch), len(sizes) - 1, np.arange(sizes.max() + 1)
    lists = np.empty((2, len(units)), np.int64)
    offset, row = 0, record_rows(sizes, layer_norm)
    for depth in range(layers):
        offset += (sizes[depth] + 1) * sizes[depth + 1]
    if wanted[0]:
        for index in range(offset):
            weight_gradients[index] = 0
    delta, above = output_gradients, lists[layers % 2]
    above = above[: rows_in_use(delta, sizes[-1], stride, batch, above)]
    for depth in range(layers - 1, -1, -1):
        size = sizes[depth]
        offset -= (size + 1) * sizes[depth + 1]
        row -= (1 + layer_norm) * (size + 1)
        source, layer = moved(record, row * stride) if depth else inputs, moved(weights, offset)
        if wanted[0]:
            dots(delta, above, source, size + 1, stride, batch, moved(weight_gradients, offset))
        if not (depth or wanted[1]):
            break
        below = moved(scratch, depth % 2 * scratch_rows(sizes) // 2 * stride) if depth else input_gradients
        needed, ending = units[:size], GATED if depth else PLAIN
        if depth and not layer_norm:
            needed = lists[depth % 2, : rows_in_use(source, size, stride, batch, lists[depth % 2])]
        for sample in range(0, batch, LANES):
            target, gates = moved(below, sample), moved(source, sample)
            product(layer, (1, size + 1), needed, above, moved(delta, sample), target, stride, ending, gates)
            if depth and layer_norm:
                _normalise_backward(target, moved(gates, (size + 1) * stride), size, stride)
        delta, above = below, needed


@numba.njit(cache=True)
def _normalise(values: Pointer, size: int, stride: int, activations: Pointer) -> None:
    share, mean, variance = spread(1 / size), spread(0), spread(0)
    for row in range(0, size * stride, stride):
        mean = mean + load(values, row)
    mean = mean * share
    for row in range(0, size * stride, stride):
        centred = load(values, row) - mean
        variance = multiply_add(centred, centred, variance)
    scale = spread(1) / square_root(multiply_add(variance, share, spread(NORM_EPSILON)))
    store(values, size * stride, scale)
    for row in range(0, size * stride, stride):
        normalised = (load(values, row) - mean) * scale
        store(values, row, normalised)
        store(activations, row, rectified(normalised))


@numba.njit(cache=True)
def _normalise_backward(gradients: Pointer, normalised: Pointer, size: int, stride: int) -> None:
    share, mean, slope = spread(1 / size), spread(0), spread(0)
    for row in range(0, size * stride, stride):
        mean = mean + load(gradients, row)
        slope = multiply_add(load(gradients, row), load(normalised, row), slope)
    mean, slope, scale = mean * share, slope * share, load(normalised, size * stride)
    for row in range(0, size * stride, stride):
        store(gradients, row, (load(gradients, row) - multiply_add(slope, load(normalised, row), mean)) * scale)
