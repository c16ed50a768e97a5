"""The two matrix products of a dense layer, on rows that each hold one unit's values for the whole batch.

Unlike BLAS they take lists of rows, so that units which no sample activates cost nothing, and they apply ReLU or
its derivative while a tile is still in registers.

Both work on four outputs at a time, with a sum for each in `a`, `b`, `c` and `d`. So each value that is loaded serves
four multiplications, and the sums do not wait for each other. They are four variables, and not an array, so that they
stay in registers.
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
# The endings: what becomes of a product
PLAIN = 0  # nothing
BIASED = 1  # the weight after the inputs' is added
RECTIFIED = 2  # that, and then ReLU
GATED = 3  # it is multiplied by ReLU's derivative at `gates`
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
    """For `LANES` samples, target[o] = Σ weights[o × steps[0] + i × steps[1]] × source[i] over the listed rows.

    With the steps swapped, it multiplies by the transposed weights, as the backward pass does.
    """
    output_step, input_step = steps
    for first in range(0, len(outputs), 4):
        units = _four(outputs, first)
        p, q, r, s = units
        rows = _starts(weights, units, output_step)
        a = b = c = d = spread(0)
        if ending in (BIASED, RECTIFIED):
            bias = len(inputs)
            a = spread(rows[0][bias])
            b = spread(rows[1][bias])
            c = spread(rows[2][bias])
            d = spread(rows[3][bias])
        if r == q:  # at most two outputs are left, as in the last layer for two actions
            for index in range(len(inputs)):
                values = load(source, inputs[index] * stride)
                place = inputs[index] * input_step
                a = multiply_add(spread(rows[0][place]), values, a)
                b = multiply_add(spread(rows[1][place]), values, b)
            c = d = b  # they are stored in the same row
        else:
            for index in range(len(inputs)):
                values = load(source, inputs[index] * stride)
                place = inputs[index] * input_step
                a = multiply_add(spread(rows[0][place]), values, a)
                b = multiply_add(spread(rows[1][place]), values, b)
                c = multiply_add(spread(rows[2][place]), values, c)
                d = multiply_add(spread(rows[3][place]), values, d)
        if ending == RECTIFIED:
            a, b, c, d = rectified(a), rectified(b), rectified(c), rectified(d)
        elif ending == GATED:
            a = gated(a, load(gates, p * stride))
            b = gated(b, load(gates, q * stride))
            c = gated(c, load(gates, r * stride))
            d = gated(d, load(gates, s * stride))
        store(target, p * stride, a)
        store(target, q * stride, b)
        store(target, r * stride, c)
        store(target, s * stride, d)


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def dots(left: Pointer, outputs: Units, right: Pointer, width: int, stride: int, samples: int, target: Pointer) -> None:
    """target[o × width + i] = left[o] · right[i] for the listed o, and all i below `width`: a layer's gradient.

    A tile is four rows of `left` by `REGISTERS` rows of `right`. Each of its dot products has a register of its own.
    """
    if width < REGISTERS:  # too narrow for one tile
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
            lefts = _starts(left, units, stride)
            targets = _starts(target, units, width)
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
def rows_in_use(rows: Pointer, count: int, stride: int, samples: int, space: Units) -> Units:
    """The rows that are not all 0, listed at the start of `space`."""
    used = 0
    for row in range(count):
        for sample in range(0, samples, LANES):
            if any_set(load(rows, row * stride + sample)):
                space[used] = row
                used += 1
                break
    return space[:used]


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
