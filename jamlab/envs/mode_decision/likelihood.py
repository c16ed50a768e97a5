"""How likely a pulse is in each state, at many noise levels at once.

A parameter's offset from its state's centre, in half ranges, is a uniform plus noise. The log of that density is
tabulated once per set of noise levels, which makes a level cost two multiplications instead of two error functions.
"""

import functools

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing

# Eight levels to a doubling, from 1/32 to beyond the largest noise that the environment accepts
FINE_NOISE_LEVELS = (0.0, *(2 ** (np.arange(-40, 81) / 8)).tolist())
NOISE_LEVELS = (0.0, *FINE_NOISE_LEVELS[1::4])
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


def pulse_model(briefing: Briefing, noise_levels: tuple[float, ...], freedom: float | None = None) -> tuple:
    """The last arguments of `weigh_pulse` and `weigh_pulses`."""
    log_volumes = np.log(briefing.half_widths).sum(axis=1)
    return briefing.centres, briefing.half_widths, log_volumes, density_table(noise_levels, freedom)


@numba.njit(cache=True, fastmath=True)
def weigh_pulse(
    likelihoods: NDArray[np.float64],
    pulse: NDArray[np.float32],
    centres: NDArray[np.float64],
    half_widths: NDArray[np.float64],
    log_volumes: NDArray[np.float64],
    table: NDArray[np.float64],
) -> None:
    """Fill `likelihoods`, by state and noise level, scaled to a largest of 1. All zeros is a dropped pulse."""
    states, levels = likelihoods.shape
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
            for level in range(levels):
                likelihoods[state, level] += (1 - share) * table[knot, level] + share * table[knot + 1, level]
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
) -> NDArray[np.float64]:
    """`weigh_pulse` for each row: by pulse, state and noise level."""
    likelihoods = np.empty((len(pulses), len(centres), table.shape[1]))
    for row in range(len(pulses)):
        weigh_pulse(likelihoods[row], pulses[row], centres, half_widths, log_volumes, table)
    return likelihoods
