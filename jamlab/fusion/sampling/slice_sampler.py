"""Slice sampling along given directions (Neal 2003, "Slice sampling", section 4).

Each update shrinks a wide, randomly placed interval and never steps out. Shrinking costs only the logarithm of the
excess width, so this takes about half the density evaluations.
"""

from collections.abc import Callable

import numba
import numpy as np
from numba import types

from jamlab.fusion.records import Array

Density = Callable[[Array, Array, Array, Array], float]

WIDTH = 10.0  # in lengths of a direction, which burn-in sets to one posterior standard deviation
# Now and then a far wider interval reaches heavy tails and other modes.
LEAP_WIDTH, LEAP_CHANCE = 100.0, 0.1
MAX_SHRINKS = 200

_VECTOR, _MATRIX = types.float64[::1], types.float64[:, ::1]
# Taking the density as a typed pointer lets one cached compilation serve every model.
_DENSITY = types.FunctionType(types.float64(_VECTOR, _MATRIX, _MATRIX, _VECTOR))
_GENERATOR = numba.typeof(np.random.default_rng(0))


@numba.njit(
    _MATRIX(_DENSITY, _MATRIX, _MATRIX, _VECTOR, _VECTOR, _MATRIX, types.int64, types.int64, _GENERATOR), cache=True
)
def slice_sample(
    density: Density,
    counts: Array,
    table: Array,
    constants: Array,
    start: Array,
    directions: Array,
    draws: int,
    thin: int,
    random: np.random.Generator,
) -> Array:
    """Keep every `thin`-th of `draws * thin` sweeps. A sweep updates along each row of `directions` in turn."""
    position, proposal = start.copy(), start.copy()
    height = density(position, counts, table, constants)
    kept = np.empty((draws, position.size))
    for sweep in range(draws * thin):
        for direction in range(directions.shape[0]):
            threshold = height - random.standard_exponential()
            width = LEAP_WIDTH if random.random() < LEAP_CHANCE else WIDTH
            left = -width * random.random()
            right = left + width
            for _ in range(MAX_SHRINKS):
                step = left + (right - left) * random.random()
                for axis in range(position.size):
                    proposal[axis] = position[axis] + step * directions[direction, axis]
                proposed_height = density(proposal, counts, table, constants)
                if proposed_height >= threshold and proposed_height > -np.inf:
                    height = proposed_height
                    for axis in range(position.size):
                        position[axis] = proposal[axis]
                    break
                if step < 0:
                    left = step
                else:
                    right = step
        for axis in range(position.size):
            kept[sweep // thin, axis] = position[axis]
    return kept
