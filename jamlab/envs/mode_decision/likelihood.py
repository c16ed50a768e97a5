"""How likely a pulse is in each state, at many noise levels at once.

A parameter's offset from its state's centre, in half ranges, is a uniform plus noise. The log of that density is
tabulated once per set of noise levels, which makes a level cost two multiplications instead of two error functions.
Common noise is another number of half ranges in each state and parameter, and looks up the nearest tabulated one.
"""

import functools

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing

# Eight levels to a doubling, from 1/32 to beyond the largest noise that the environment accepts
FINE_NOISE_LEVELS = (0.0, *(2 ** (np.arange(-40, 81) / 8)).tolist())
NOISE_LEVELS = (0.0, *FINE_NOISE_LEVELS[1::4])  # two to a doubling
# How many sizes of common noise are tabulated to a doubling: for a grid of levels, and for one level
_SIZES_FOR_A_GRID = 8
_SIZES_FOR_ONE_LEVEL = 64
_LEAST_NOISE = 1e-9  # stands for no noise, where a level divides or has its logarithm taken
# This share of every density is a broad Cauchy, so that one wild parameter cannot rule a state out.
OUTLIER_SHARE = 1e-3

# The table's knots crowd around the edge of the range, where a nearly clean density drops.
# They are evenly spaced in arcsinh((offset - 1) / _EDGE_WIDTH), from an offset of 0.
_EDGE_WIDTH = 1e-3
_KNOT_SPACING = 1 / 40
_KNOTS = 1300
_FIRST_KNOT = float(np.arcsinh(-1 / _EDGE_WIDTH))
_LEAST_LOG_LIKELIHOOD = -200.0  # keeps products clear of zero and of slow denormal numbers


@functools.lru_cache(maxsize=32)
def density_table(noise_levels: tuple[float, ...], freedom: float | None = None) -> NDArray[np.float64]:
    """Log densities by knot and noise level. The noise is Gaussian, or Student's t with `freedom` degrees."""
    from scipy import special

    offsets = 1 + _EDGE_WIDTH * np.sinh(_FIRST_KNOT + _KNOT_SPACING * np.arange(_KNOTS))[:, None]
    noise = np.maximum(noise_levels, _LEAST_NOISE)
    if freedom:
        scale = noise * np.sqrt(1 - 2 / freedom)  # gives Student's t the standard deviation `noise`
        cdf = functools.partial(special.stdtr, freedom)
    else:
        scale = noise
        cdf = special.ndtr
    # The noise convolved with a uniform on [-1, 1]
    density = (cdf((1 - offsets) / scale) - cdf((-1 - offsets) / scale)) / 2
    cauchy = (1 + noise) / (np.pi * ((1 + noise) ** 2 + offsets**2))
    return np.log((1 - OUTLIER_SHARE) * density + OUTLIER_SHARE * cauchy)


def levels_of(scale: str, levels: tuple[float, ...]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The levels to weigh for each kind of noise, `state` and `common`, under an assumed `scale`."""
    if scale == "either":
        # Without noise the two kinds are the same, so level 0 is weighed once.
        return levels, tuple(level for level in levels if level != 0)
    if scale == "state":
        return levels, ()
    return (), levels


def pulse_model(
    briefing: Briefing,
    noise_levels: tuple[float, ...],
    freedom: float | None = None,
    common_levels: tuple[float, ...] = (),
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64], NDArray[np.float64], NDArray[np.uint32]]:
    """The last arguments of `weigh_pulse` and `weigh_pulses`, for `noise_levels` and then `common_levels`."""
    half_widths = briefing.half_widths
    log_volumes = np.log(half_widths).sum(axis=1)  # a density in half ranges is divided by these
    sizes, places = _common_columns(half_widths.tobytes(), len(half_widths), common_levels)
    # The table has a column for each of `noise_levels`, and then one for each size of common noise.
    table = density_table(noise_levels + sizes, freedom)
    common_columns = places + np.uint32(len(noise_levels))
    return briefing.centres, half_widths, log_volumes, table, common_columns


@functools.lru_cache(maxsize=64)
def _common_columns(
    half_width_bytes: bytes, states: int, levels: tuple[float, ...]
) -> tuple[tuple[float, ...], NDArray[np.uint32]]:
    """The sizes in half ranges that common noise takes, and the place among them by state, parameter and level.

    The half widths come as bytes, because the cache cannot hash an array.
    """
    half_widths = np.frombuffer(half_width_bytes).reshape(states, -1, 1)
    exact_sizes = np.maximum(half_widths.mean(axis=0) / half_widths * np.array(levels), _LEAST_NOISE)
    per_doubling = _SIZES_FOR_A_GRID if len(levels) > 1 else _SIZES_FOR_ONE_LEVEL
    steps, places = np.unique(np.round(per_doubling * np.log2(exact_sizes)), return_inverse=True)
    sizes = 2 ** (steps / per_doubling)
    return tuple(sizes.tolist()), places.reshape(exact_sizes.shape).astype(np.uint32)


@numba.njit(cache=True, fastmath=True)
def weigh_pulse(
    likelihoods: NDArray[np.float64],
    pulse: NDArray[np.float32],
    centres: NDArray[np.float64],
    half_widths: NDArray[np.float64],
    log_volumes: NDArray[np.float64],
    table: NDArray[np.float64],
    common_columns: NDArray[np.uint32],
) -> None:
    """Fill `likelihoods`, by state and noise level, scaled to a largest of 1. All zeros is a dropped pulse."""
    states, levels = likelihoods.shape
    state_levels = levels - common_columns.shape[2]  # those before the levels of common noise
    if not pulse.any():
        likelihoods[:] = 1.0
        return

    # Parameters are independent, so their log densities add. Each is interpolated between two knots.
    for state in range(states):
        likelihoods[state] = -log_volumes[state]
        for parameter in range(len(pulse)):
            offset = abs(pulse[parameter] - centres[state, parameter]) / half_widths[state, parameter]
            place = (np.arcsinh((offset - 1) / _EDGE_WIDTH) - _FIRST_KNOT) / _KNOT_SPACING
            knot = max(min(int(place), _KNOTS - 2), 0)
            share = min(place - knot, 1.0)
            for level in range(state_levels):
                likelihoods[state, level] += (1 - share) * table[knot, level] + share * table[knot + 1, level]
            for level in range(state_levels, levels):
                column = common_columns[state, parameter, level - state_levels]
                likelihoods[state, level] += (1 - share) * table[knot, column] + share * table[knot + 1, column]

    largest = likelihoods.max()
    for state in range(states):
        for level in range(levels):
            likelihoods[state, level] = np.exp(max(likelihoods[state, level] - largest, _LEAST_LOG_LIKELIHOOD))


@numba.njit(cache=True)
def weigh_pulses(
    pulses: NDArray[np.float32],
    centres: NDArray[np.float64],
    half_widths: NDArray[np.float64],
    log_volumes: NDArray[np.float64],
    table: NDArray[np.float64],
    common_columns: NDArray[np.uint32],
) -> NDArray[np.float64]:
    """`weigh_pulse` for each row: by pulse, state and noise level."""
    # The table's columns up to the first one of common noise are a level each.
    state_levels = np.int64(common_columns.min()) if common_columns.size else table.shape[1]
    levels = state_levels + common_columns.shape[2]
    likelihoods = np.empty((len(pulses), len(centres), levels))
    for row in range(len(pulses)):
        weigh_pulse(likelihoods[row], pulses[row], centres, half_widths, log_volumes, table, common_columns)
    return likelihoods
