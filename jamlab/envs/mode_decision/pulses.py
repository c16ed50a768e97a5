"""Pulse descriptions: equations 2 and 3 of the paper."""

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.scenario import Scenario
from jamlab.stored_arrays import kept_on_disk


class Pulses:
    """Each parameter is uniform over its state's range, plus noise in units of half that range.

    With `noise_scale: common` the unit is the mean of that half range over the states.

    `centres` and `half_widths`, by state and parameter, are scaled so that the ranges of all states
    together span [-1, 1]. The paper calls its noise level a variance; only a standard deviation gives
    the recognition rates of its Table 7.
    """

    _common = False  # for checkpoints of release 0.1.0

    def __init__(self, scenario: Scenario, noise: float) -> None:
        ranges = np.array(list(scenario.pulses.values())).transpose(2, 1, 0)
        low, high = 2 * (ranges - ranges[0].min(axis=0)) / (ranges[1].max(axis=0) - ranges[0].min(axis=0)) - 1
        self.briefed_centres = np.ascontiguousarray((low + high) / 2)
        self.half_widths = np.ascontiguousarray((high - low) / 2)
        directions = np.random.default_rng(scenario.range_error_seed).choice([-1, 1], low.shape)
        self.centres = self.briefed_centres + scenario.range_error * directions * self.half_widths
        self._common = scenario.noise_scale == "common"
        self.noise = noise
        self._freedom = scenario.noise_degrees_of_freedom
        self._noise_scale = noise * np.sqrt(1 - 2 / self._freedom) if self._freedom else noise

    def draw_offsets(self, count: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """`count` pulses as offsets from their state's centre, in half ranges.

        Common noise is not in that unit, so it follows in as many columns again, to be added as it is.
        """
        shape = (count, self.centres.shape[1])
        offsets = rng.uniform(-1, 1, shape)
        if self.noise:
            noise = rng.standard_t(self._freedom, shape) if self._freedom else rng.standard_normal(shape)
            if self._common:
                return np.hstack([offsets, self._noise_scale * noise * self.half_widths.mean(axis=0)])
            offsets += self._noise_scale * noise
        return offsets

    def quasi_random(self, count: int) -> NDArray[np.float32]:
        """A fixed, evenly spread set of `count` observations per state. `count` is a power of two."""
        from scipy import special

        parameters = self.centres.shape[1]
        points = _sobol_points(2 * parameters, count).clip(1e-12, 1 - 1e-12)
        shares = points[:, :parameters]
        noise = special.stdtrit(self._freedom, shares) if self._freedom else special.ndtri(shares)
        unit = (self.half_widths.mean(axis=0) / self.half_widths)[:, None] if self._common else 1.0
        offsets = 2 * points[:, parameters:] - 1 + unit * self._noise_scale * noise
        return (self.centres[:, None] + self.half_widths[:, None] * offsets).astype(np.float32)


@kept_on_disk("scipy")
def _sobol_points(dimensions: int, count: int) -> NDArray[np.float64]:
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, rng=0).random(count)
