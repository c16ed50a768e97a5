"""Slice sampling along given directions (Neal 2003, "Slice sampling", section 4).

Each update shrinks a wide, randomly placed interval and never steps out. Shrinking costs only the logarithm of the
excess width, so this takes about half the density evaluations.

Where a posterior has ridges or several modes, flatter copies of it are sampled alongside, and neighbours swap their
positions (parallel tempering; Geyer 1991). The whole sweep is one function that copies element by element, so that its
inner loop allocates nothing.
"""

from collections.abc import Callable

import numba
import numpy as np
from numba import types

from jamlab.fusion.records import Array

Density = Callable[[Array, Array, Array, Array], float]

WIDTH = 10.0  # in lengths of a direction, which burn-in sets to one posterior standard deviation
# Now and then a far wider interval reaches heavy tails and other modes.
LEAP_WIDTH = 100.0
LEAP_CHANCE = 0.1
MAX_SHRINKS = 200

_VECTOR = types.float64[::1]
_MATRIX = types.float64[:, ::1]
_STACK = types.float64[:, :, ::1]
# Taking the density as a typed pointer lets one cached compilation serve every model.
_DENSITY = types.FunctionType(types.float64(_VECTOR, _MATRIX, _MATRIX, _VECTOR))
_GENERATOR = numba.typeof(np.random.default_rng(0))


@numba.njit(
    _STACK(_DENSITY, _STACK, _STACK, _VECTOR, _MATRIX, _STACK, types.int64, types.int64, _GENERATOR), cache=True
)
def slice_sample(
    density: Density,
    counts: Array,
    tables: Array,
    constants: Array,
    starts: Array,
    directions: Array,
    draws: int,
    thin: int,
    random: np.random.Generator,
) -> Array:
    """Keep every `thin`-th of `draws * thin` sweeps, shaped (draw, rung, coordinate).

    All arrays but `constants` have a first axis of rungs, which are posteriors of their own. A sweep updates each rung
    along each of its directions, and then offers neighbouring rungs each other's positions (parallel tempering).
    """
    positions = starts.copy()
    proposal = starts[0].copy()
    rungs, size = positions.shape
    heights = np.array([density(positions[rung], counts[rung], tables[rung], constants) for rung in range(rungs)])
    kept = np.empty((draws, rungs, size))
    for sweep in range(draws * thin):
        for rung in range(rungs):
            position = positions[rung]
            rung_counts = counts[rung]
            table = tables[rung]
            for direction in range(directions.shape[1]):
                # The slice is where the log density is above the threshold. The present position is at step 0.
                threshold = heights[rung] - random.standard_exponential()
                width = LEAP_WIDTH if random.random() < LEAP_CHANCE else WIDTH
                left = -width * random.random()
                right = left + width
                for _ in range(MAX_SHRINKS):
                    step = left + (right - left) * random.random()
                    for axis in range(size):
                        proposal[axis] = position[axis] + step * directions[rung, direction, axis]
                    height = density(proposal, rung_counts, table, constants)
                    if height >= threshold and height > -np.inf:
                        heights[rung] = height
                        for axis in range(size):
                            position[axis] = proposal[axis]
                        break
                    if step < 0:  # outside the slice, so shrink the interval towards the present position
                        left = step
                    else:
                        right = step
        # Metropolis swaps, between the even pairs of rungs and the odd pairs in turn.
        for rung in range(sweep % 2, rungs - 1, 2):
            lower = density(positions[rung + 1], counts[rung], tables[rung], constants)
            upper = density(positions[rung], counts[rung + 1], tables[rung + 1], constants)
            if lower + upper >= heights[rung] + heights[rung + 1] - random.standard_exponential():
                heights[rung], heights[rung + 1] = lower, upper
                for axis in range(size):
                    positions[rung, axis], positions[rung + 1, axis] = positions[rung + 1, axis], positions[rung, axis]
        for rung in range(rungs):  # each sweep overwrites the last, so the last of every `thin` stays
            for axis in range(size):
                kept[sweep // thin, rung, axis] = positions[rung, axis]
    return kept
