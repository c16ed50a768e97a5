"""A network on one observation, for acting. `dense.forward` would work out `LANES` of them.

Here vectors run over a unit's weights instead, which `fastmath` allows by letting sums change their order.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.deep.kernels.dense import NORM_EPSILON, RELU
from jamlab.algorithms.deep.kernels.elementary_functions import tanh
from jamlab.algorithms.deep.kernels.products import Units
from jamlab.algorithms.deep.kernels.simd import LANES, load, moved, pointer, store

Floats = NDArray[np.float32]


@numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def outputs_for(weights: Floats, sizes: Units, layer_norm: bool, activation: int, values: Floats) -> Floats:
    """The network's outputs for these input values."""
    unit_weights = pointer(weights.ctypes.data)
    for depth in range(len(sizes) - 1):
        width = sizes[depth]
        size = sizes[depth + 1]
        outputs = np.zeros(size + LANES, np.float32)[:size]  # with room for whole `Lanes`
        for unit in range(len(outputs)):
            total = unit_weights[width]  # the bias
            for index in range(width):
                total += unit_weights[index] * values[index]
            outputs[unit] = total
            unit_weights = moved(unit_weights, width + 1)
        if depth < len(sizes) - 2:
            _activate(outputs, layer_norm, activation)
        values = outputs
    return values


@numba.njit(cache=True)
def fill_outputs(
    weights: Floats, sizes: Units, layer_norm: bool, activation: int, values: Floats, first: Floats
) -> None:
    """Fill `first` with the first outputs. Numba is slow to hand back an array of its own."""
    outputs = outputs_for(weights, sizes, layer_norm, activation, values)
    for index in range(len(first)):
        first[index] = outputs[index]


@numba.njit(cache=True)
def best_output(
    weights: Floats, sizes: Units, layer_norm: bool, activation: int, values: Floats, noise: NDArray[np.float64] | None
) -> int:
    """The index of the highest output, once any noise is added."""
    outputs = outputs_for(weights, sizes, layer_norm, activation, values)
    best = 0
    highest = -np.inf
    for index in range(len(outputs)):
        value = outputs[index] if noise is None else outputs[index] + noise[index]
        if value > highest:
            best = index
            highest = value
    return best


@numba.njit(cache=True)
def draw_numbers(
    weights: Floats,
    sizes: Units,
    layer_norm: bool,
    activation: int,
    values: Floats,
    numbers: NDArray[np.float64],
    log_range: tuple[float, float],
    squashed: bool,
) -> None:
    """Turn standard normal `numbers` into a draw, by outputs that are means and then log deviations."""
    outputs = outputs_for(weights, sizes, layer_norm, activation, values)
    for index in range(len(numbers)):
        log_deviation = min(max(outputs[len(numbers) + index], log_range[0]), log_range[1])
        number = outputs[index] + np.exp(log_deviation) * numbers[index]
        numbers[index] = np.tanh(number) if squashed else number


@numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _activate(values: Floats, layer_norm: bool, activation: int) -> None:
    """Any layer norm and then the activation, in place."""
    if layer_norm:
        mean = np.float32(0)
        variance = np.float32(0)
        for unit in range(len(values)):
            mean += values[unit] / np.float32(len(values))
        for unit in range(len(values)):
            variance += (values[unit] - mean) ** 2 / np.float32(len(values))
        scale = np.float32(1) / np.sqrt(variance + np.float32(NORM_EPSILON))
        for unit in range(len(values)):
            values[unit] = (values[unit] - mean) * scale
    if activation == RELU:
        for unit in range(len(values)):
            values[unit] = np.float32(0) if values[unit] < 0 else values[unit]
        return
    start = pointer(values.ctypes.data)
    for unit in range(0, len(values), LANES):
        store(start, unit, tanh(load(start, unit)))
