"""Runs a table of instructions on rows that each hold one value for the whole batch.

It is compiled once, so a new loss or size costs no compilation. An instruction is (operation, target, a, b, c).
"""

from enum import IntEnum

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.deep.kernels import dense
from jamlab.algorithms.deep.kernels.elementary_functions import either, exp, log
from jamlab.algorithms.deep.kernels.simd import Pointer, moved, pointer

Integers = NDArray[np.int64]

Operation = IntEnum(
    "Operation",
    # On the rows a, b and c, sample by sample. Whole numbers and truth values are floats too.
    "COPY ADD SUBTRACT MULTIPLY DIVIDE MAXIMUM MINIMUM LESS EQUAL WHERE POWER EXP LOG LOG1P TANH SQRT FLOOR "
    "TOTAL GREATEST "  # of row a over the batch, for every sample
    "LOAD "  # from address number a, starting at float b, in steps of c
    "FORWARD BACKWARD "  # with their arguments in `details`, from a
    "ACCUMULATE",  # c floats at address number b are added to those at a
)
SAMPLE = 0  # the address number of the replay rows
ZEROS, WEIGHTS = 0, 1  # rows


@numba.njit(cache=True, error_model="numpy")
def run(
    code: Integers,
    details: Integers,
    addresses: Integers,
    memory: NDArray[np.float32],
    picks: Integers,
    results: NDArray[np.float32],
    sample: NDArray[np.float32],
    weights: NDArray[np.float64],
) -> float:
    """Copy the floats of `memory` that `picks` lists to `results` in the end, and return the first."""
    batch, stride, rows = len(sample), memory.shape[1], pointer(memory.ctypes.data)
    addresses[SAMPLE] = sample.ctypes.data
    for item in range(batch):
        memory[WEIGHTS, item] = weights[item]
    for line in range(len(code)):
        operation, a, b, c = code[line, 0], code[line, 2], code[line, 3], code[line, 4]
        target = moved(rows, code[line, 1] * stride)
        if operation < Operation.LOAD:
            sources = moved(rows, a * stride), moved(rows, b * stride), moved(rows, c * stride)
            _calculate(operation, target, *sources, batch)
        elif operation == Operation.LOAD:
            _load(target, moved(pointer(addresses[a]), b), c, batch)
        elif operation == Operation.ACCUMULATE:
            total = pointer(addresses[a])
            _calculate(Operation.ADD.value, total, total, pointer(addresses[b]), total, c)
        else:
            _network(operation, details[a:b], addresses, rows, stride, batch)
    for index in range(len(picks)):
        results[index] = rows[picks[index]]
    return results[0]


def load() -> None:
    """Compile `run`, or read it from the cache, so that a trial's training time does not include that."""
    one, floats = np.zeros(1, np.int64), np.zeros((2, 1), np.float32)
    run(np.zeros((0, 5), np.int64), one, one.copy(), floats, one, floats[0], floats[:1], np.zeros(1))


@numba.njit(cache=True)
def _network(operation: int, details: Integers, addresses: Integers, rows: Pointer, stride: int, batch: int) -> None:
    place, offset, layer_norm, inputs, record, outputs, gradient_place, input_gradients, scratch = details[:9]
    weights, sizes = moved(pointer(addresses[place]), offset), details[9:]
    blocks = moved(rows, inputs * stride), moved(rows, record * stride), moved(rows, outputs * stride)
    if operation == Operation.FORWARD:
        dense.forward(weights, sizes, layer_norm > 0, *blocks, batch)
        return
    wanted = gradient_place > 0, input_gradients > 0
    gradients = moved(pointer(addresses[gradient_place]), offset), moved(rows, input_gradients * stride)
    dense.backward(weights, sizes, layer_norm > 0, *blocks, batch, wanted, *gradients, moved(rows, scratch * stride))


@numba.njit(cache=True)
def _load(target: Pointer, source: Pointer, step: int, count: int) -> None:
    for item in range(count):
        target[item] = source[item * step]


@numba.njit(cache=True, error_model="numpy")
def _calculate(operation: int, out: Pointer, a: Pointer, b: Pointer, c: Pointer, count: int) -> None:
    """Each operation has its own loop, or none of them would be vectorised."""
    if operation == Operation.COPY:
        for i in range(count):
            out[i] = a[i]
    elif operation == Operation.ADD:
        for i in range(count):
            out[i] = a[i] + b[i]
    elif operation == Operation.SUBTRACT:
        for i in range(count):
            out[i] = a[i] - b[i]
    elif operation == Operation.MULTIPLY:
        for i in range(count):
            out[i] = a[i] * b[i]
    elif operation == Operation.DIVIDE:
        for i in range(count):
            out[i] = a[i] / b[i]
    elif operation == Operation.MAXIMUM:
        for i in range(count):
            out[i] = either((a[i] > b[i]) | (a[i] != a[i]), a[i], b[i])
    elif operation == Operation.MINIMUM:
        for i in range(count):
            out[i] = either((a[i] < b[i]) | (a[i] != a[i]), a[i], b[i])
    elif operation == Operation.LESS:
        for i in range(count):
            out[i] = a[i] < b[i]
    elif operation == Operation.EQUAL:
        for i in range(count):
            out[i] = a[i] == b[i]
    elif operation == Operation.WHERE:
        for i in range(count):
            out[i] = either(a[i] != 0, b[i], c[i])
    elif operation == Operation.POWER:
        for i in range(count):
            out[i] = a[i] ** b[i]
    elif operation == Operation.EXP:
        for i in range(count):
            out[i] = exp(a[i])
    elif operation == Operation.LOG:
        for i in range(count):
            out[i] = log(a[i])
    elif operation == Operation.LOG1P:
        for i in range(count):
            out[i] = np.log1p(a[i])
    elif operation == Operation.TANH:
        for i in range(count):
            out[i] = np.tanh(a[i])
    elif operation == Operation.SQRT:
        for i in range(count):
            out[i] = np.sqrt(a[i])
    elif operation == Operation.FLOOR:
        for i in range(count):
            out[i] = np.floor(a[i])
    else:
        whole = _total(a, count) if operation == Operation.TOTAL else numba.carray(a, count).max()
        for i in range(count):
            out[i] = whole


@numba.njit(cache=True, fastmath={"reassoc"})
def _total(values: Pointer, count: int) -> np.float32:
    total = np.float32(0)
    for item in range(count):
        total += values[item]
    return total
