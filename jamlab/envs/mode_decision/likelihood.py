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
NOISE_LEVELS = (0.0, *FINE_NOISE_LEVELS[1::4])
_GRID_STEPS, _SINGLE_STEPS = 8, 64  # sizes of common noise to a doubling: for a grid of levels, and for one level
# This share of every density is a broad Cauchy, so that one wild parameter cannot rule a state out.
OUTLIER_SHARE = 1e-3

# The table's knots crowd around the edge of the range, where a nearly clean density drops.
_EDGE_WIDTH, _KNOT_SPACING, _KNOTS = 1e-3, 1 / 40, 1300
_FIRST_KNOT = float(np.arcsinh(-1 / _EDGE_WIDTH))
_LEAST_LOG_LIKELIHOOD = -200.0  # keeps products clear of zero and of slow denormal numbers


@functools.lru_cache(maxsize=32)
def density_table(noise_levels: tuple[float, ...], freedom: float | None = None) -> NDArray[np.float64]:
    """Log densities by knot and noise level. The noise is Gaussian, or Student's t with `freedom` degrees."""
    from scipy import special

    offsets = 1 + _EDGE_WIDTH * np.sinh(_FIRST_KNOT + _KNOT_SPACING * np.arange(_KNOTS))[:, None]
    noise = np.maximum(noise_levels, 1e-9)
    scale = noise * np.sqrt(1 - 2 / freedom) if freedom else noise
    below = functools.partial(special.stdtr, freedom) if freedom else special.ndtr
    density = (below((1 - offsets) / scale) - below((-1 - offsets) / scale)) / 2
    outliers = (1 + noise) / (np.pi * ((1 + noise) ** 2 + offsets**2))
    return np.log((1 - OUTLIER_SHARE) * density + OUTLIER_SHARE * outliers)


def levels_of(scale: str, levels: tuple[float, ...]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The levels to weigh for each kind of noise, `state` and `common`, under an assumed `scale`."""
    if scale == "either":
        return levels, tuple(filter(None, levels))
    return (levels, ()) if scale == "state" else ((), levels)


def pulse_model(
    briefing: Briefing,
    noise_levels: tuple[float, ...],
    freedom: float | None = None,
    common_levels: tuple[float, ...] = (),
) -> tuple:
    """The last arguments of `weigh_pulse` and `weigh_pulses`, for `noise_levels` and then `common_levels`."""
    widths = briefing.half_widths
    sizes, columns = _common_columns(widths.tobytes(), len(widths), common_levels)
    table = density_table(noise_levels + sizes, freedom)
    return briefing.centres, widths, np.log(widths).sum(axis=1), table, columns + np.uint32(len(noise_levels))


@functools.lru_cache(maxsize=64)
def _common_columns(
    half_width_bytes: bytes, states: int, levels: tuple[float, ...]
) -> tuple[tuple[float, ...], NDArray[np.uint32]]:
    """The sizes in half ranges that common noise takes, and the place among them by state, parameter and level."""
    widths = np.frombuffer(half_width_bytes).reshape(states, -1, 1)
    relative = np.maximum(widths.mean(axis=0) / widths * np.array(levels), 1e-9)
    per_doubling = _GRID_STEPS if len(levels) > 1 else _SINGLE_STEPS
    steps, places = np.unique(np.round(per_doubling * np.log2(relative)), return_inverse=True)
    return tuple((2 ** (steps / per_doubling)).tolist()), places.reshape(relative.shape).astype(np.uint32)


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
    own_levels = levels - common_columns.shape[2]
    if not pulse.any():
        likelihoods[:] = 1.0
        return
    for state in range(states):
        likelihoods[state] = -log_volumes[state]
        for column in range(len(pulse)):
            offset = abs(pulse[column] - centres[state, column]) / half_widths[state, column]
            place = (np.arcsinh((offset - 1) / _EDGE_WIDTH) - _FIRST_KNOT) / _KNOT_SPACING
            knot = max(min(int(place), _KNOTS - 2), 0)
            share = min(place - knot, 1.0)
            for level in range(own_levels):
                likelihoods[state, level] += (1 - share) * table[knot, level] + share * table[knot + 1, level]
            for level in range(own_levels, levels):
                size = common_columns[state, column, level - own_levels]
                likelihoods[state, level] += (1 - share) * table[knot, size] + share * table[knot + 1, size]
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
    levels = common_columns.min() + common_columns.shape[2] if common_columns.size else table.shape[1]
    likelihoods = np.empty((len(pulses), len(centres), levels))
    for row in range(len(pulses)):
        weigh_pulse(likelihoods[row], pulses[row], centres, half_widths, log_volumes, table, common_columns)
    return likelihoods
