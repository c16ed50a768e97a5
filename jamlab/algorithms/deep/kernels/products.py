"""The two matrix products of a dense layer, on rows that each hold one unit's values for the whole batch.

Unlike BLAS they take lists of rows, so that units which no sample activates cost nothing, and they apply ReLU or
its derivative while a tile is still in registers.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.deep.kernels.simd import (
    LANES,
    REGISTERS,
    WIDTH,
    Pointer,
    any_set,
    gated,
    load,
    load_each,
    load_repeated,
    moved,
    multiply_add,
    rectified,
    spread,
    store,
    store_sums,
)

Units = NDArray[np.int64]
# What becomes of a product: nothing; a row's next weight is added; that and ReLU; ReLU's derivative at `gates`
PLAIN, BIASED, RECTIFIED, GATED = range(4)
_BLOCK_FLOATS = 2**15  # rows that are read again and again should fit any CPU's second cache


@numba.njit(cache=True)
def product(
    weights: Pointer,
    steps: tuple[int, int],
    outputs: Units,
    inputs: Units,
    source: Pointer,
    target: Pointer,
    stride: int,
    ending: int,
    gates: Pointer,
) -> None:
    """For `LANES` samples, target[o] = Σ weights[o × steps[0] + i × steps[1]] × source[i] over the listed rows."""
    for first in range(0, len(outputs), 4):
        p, q, r, s = units = _four(outputs, first)
        rows, only_two = _starts(weights, units, steps[0]), r == q
        a = b = c = d = spread(0)
        if ending in (BIASED, RECTIFIED):
            bias = len(inputs)
            a, b, c, d = spread(rows[0][bias]), spread(rows[1][bias]), spread(rows[2][bias]), spread(rows[3][bias])
        for index in range(len(inputs) * only_two):
            values, place = load(source, inputs[index] * stride), inputs[index] * steps[1]
            a = multiply_add(spread(rows[0][place]), values, a)
            b = c = d = multiply_add(spread(rows[1][place]), values, b)
        for index in range(len(inputs) * (not only_two)):
            values, place = load(source, inputs[index] * stride), inputs[index] * steps[1]
            a = multiply_add(spread(rows[0][place]), values, a)
            b = multiply_add(spread(rows[1][place]), values, b)
            c = multiply_add(spread(rows[2][place]), values, c)
            d = multiply_add(spread(rows[3][place]), values, d)
        if ending == RECTIFIED:
            a, b, c, d = rectified(a), rectified(b), rectified(c), rectified(d)
        elif ending == GATED:
            a, b = gated(a, load(gates, p * stride)), gated(b, load(gates, q * stride))
            c, d = gated(c, load(gates, r * stride)), gated(d, load(gates, s * stride))
        store(target, p * stride, a)
        store(target, q * stride, b)
        store(target, r * stride, c)
        store(target, s * stride, d)


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def dots(left: Pointer, outputs: Units, right: Pointer, width: int, stride: int, samples: int, target: Pointer) -> None:
    """target[o × width + i] = left[o] · right[i] for the listed o, and all i below `width`."""
    if width < REGISTERS:
        for unit in outputs:
            for column in range(width):
                total = np.float32(0)
                for sample in range(samples):
                    total += left[unit * stride + sample] * right[column * stride + sample]
                target[unit * width + column] = total
        return
    block = REGISTERS * max(1, _BLOCK_FLOATS // (REGISTERS * stride))
    for start in range(0, width, block):
        for first in range(0, len(outputs), 4):
            units = _four(outputs, first)
            lefts, targets = _starts(left, units, stride), _starts(target, units, width)
            for column in range(start, min(start + block, width), REGISTERS):
                column = min(column, width - REGISTERS)  # the last group overlaps the one before
                rights = _starts(right, (column, column + 1, column + 2, column + 3), stride)
                a = b = c = d = spread(0)
                for sample in range(0, samples, WIDTH):
                    values = load_each(rights, sample)
                    a = multiply_add(load_repeated(lefts[0], sample), values, a)
                    b = multiply_add(load_repeated(lefts[1], sample), values, b)
                    c = multiply_add(load_repeated(lefts[2], sample), values, c)
                    d = multiply_add(load_repeated(lefts[3], sample), values, d)
                store_sums(targets, column, (a, b, c, d))


@numba.njit(cache=True)
def rows_in_use(rows: Pointer, count: int, stride: int, samples: int, found: Units) -> int:
    """List the rows that are not all 0 in `found`, and return their number."""
    used = 0
    for row in range(count):
        sample = 0
        while sample < samples and not any_set(load(rows, row * stride + sample)):
            sample += LANES
        found[used] = row
        used += sample < samples
    return used


@numba.njit(cache=True)
def _four(units: Units, first: int) -> tuple[int, int, int, int]:
    """Past the end the last is repeated, and so worked out twice, which does no harm."""
    last = len(units) - 1
    return units[first], units[min(first + 1, last)], units[min(first + 2, last)], units[min(first + 3, last)]


@numba.njit(cache=True)
def _starts(start: Pointer, rows: tuple[int, int, int, int], stride: int) -> tuple[Pointer, ...]:
    return (
        moved(start, rows[0] * stride),
        moved(start, rows[1] * stride),
        moved(start, rows[2] * stride),
        moved(start, rows[3] * stride),
    )
