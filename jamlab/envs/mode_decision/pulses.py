"""Pulse descriptions: equations 2 and 3 of the paper."""

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.scenario import Scenario


class Pulses:
    """Each parameter is uniform over its state's range, plus noise in units of half that range.

    `centres` and `half_widths`, by state and parameter, are scaled so that the ranges of all states
    together span [-1, 1]. The paper calls its noise level a variance; only a standard deviation gives
    the recognition rates of its Table 7.
    """

    def __init__(self, scenario: Scenario, noise: float) -> None:
        ranges = np.array(list(scenario.pulses.values())).transpose(2, 1, 0)
        low, high = 2 * (ranges - ranges[0].min(axis=0)) / (ranges[1].max(axis=0) - ranges[0].min(axis=0)) - 1
        self.centres = np.ascontiguousarray((low + high) / 2)
        self.half_widths = np.ascontiguousarray((high - low) / 2)
        self.noise = noise
        self._freedom = scenario.noise_degrees_of_freedom
        self._noise_scale = noise * np.sqrt(1 - 2 / self._freedom) if self._freedom else noise

    def draw_offsets(self, count: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """`count` pulses as offsets from their state's centre, in half ranges."""
        shape = (count, self.centres.shape[1])
        offsets = rng.uniform(-1, 1, shape)
        if self.noise:
            noise = rng.standard_t(self._freedom, shape) if self._freedom else rng.standard_normal(shape)
            offsets += self._noise_scale * noise
        return offsets

    def quasi_random(self, count: int) -> NDArray[np.float32]:
        """A fixed, evenly spread set of `count` observations per state. `count` is a power of two."""
        from scipy import stats

        parameters = self.centres.shape[1]
        points = stats.qmc.Sobol(2 * parameters, rng=0).random(count).clip(1e-12, 1 - 1e-12)
        noise = stats.t(self._freedom) if self._freedom else stats.norm
        offsets = 2 * points[:, parameters:] - 1 + self._noise_scale * noise.ppf(points[:, :parameters])
        return (self.centres[:, None] + self.half_widths[:, None] * offsets).astype(np.float32)
