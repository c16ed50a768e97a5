"""Pulse descriptions, which are all that an agent sees of the radar: equations 2 and 3 of the paper.

Equation 2 adds noise to a number in [-1, 1] and maps it to the present state's range. Equation 3 normalises the result
by the range over all states. Both are linear, so the ranges are normalised once, and a pulse is a state's centre plus
its half width times a noisy offset.
"""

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
        # Each by state and parameter
        raw_low, raw_high = np.array(list(scenario.pulses.values())).transpose(2, 1, 0)
        least = raw_low.min(axis=0)
        span = raw_high.max(axis=0) - least
        # Equation 3. As printed it ends by subtracting the lower bound; only subtracting 1 gives [-1, 1].
        low = 2 * (raw_low - least) / span - 1
        high = 2 * (raw_high - least) / span - 1
        self.briefed_centres = np.ascontiguousarray((low + high) / 2)
        self.half_widths = np.ascontiguousarray((high - low) / 2)

        # The true ranges may lie to either side of those that the agent is told.
        directions = np.random.default_rng(scenario.range_error_seed).choice([-1, 1], low.shape)
        self.centres = self.briefed_centres + scenario.range_error * directions * self.half_widths

        self._common = scenario.noise_scale == "common"
        self.noise = noise
        self._freedom = scenario.noise_degrees_of_freedom
        self._noise_scale = noise
        if self._freedom:
            self._noise_scale = noise * np.sqrt(1 - 2 / self._freedom)  # keeps the standard deviation at `noise`

    def draw_offsets(self, count: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """`count` pulses as offsets from their state's centre, in half ranges.

        Common noise is not in that unit, so it follows in as many columns again, to be added as it is.
        """
        shape = (count, self.centres.shape[1])
        offsets = rng.uniform(-1, 1, shape)
        if not self.noise:
            return offsets
        standard_noise = rng.standard_t(self._freedom, shape) if self._freedom else rng.standard_normal(shape)
        noise = self._noise_scale * standard_noise
        if self._common:
            return np.hstack([offsets, noise * self.half_widths.mean(axis=0)])
        return offsets + noise  # the noisy number of equation 2

    def quasi_random(self, count: int) -> NDArray[np.float32]:
        """A fixed, evenly spread set of `count` observations per state. `count` is a power of two."""
        from scipy import special

        # A Sobol point has two coordinates for each parameter: the noise's quantile, and the place in the range.
        parameters = self.centres.shape[1]
        points = _sobol_points(2 * parameters, count).clip(1e-12, 1 - 1e-12)
        quantiles = points[:, :parameters]
        clean_offsets = 2 * points[:, parameters:] - 1
        noise = special.stdtrit(self._freedom, quantiles) if self._freedom else special.ndtri(quantiles)
        unit = (self.half_widths.mean(axis=0) / self.half_widths)[:, None] if self._common else 1.0
        offsets = clean_offsets + unit * self._noise_scale * noise
        return (self.centres[:, None] + self.half_widths[:, None] * offsets).astype(np.float32)


@kept_on_disk("scipy")
def _sobol_points(dimensions: int, count: int) -> NDArray[np.float64]:
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, rng=0).random(count)
