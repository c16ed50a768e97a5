"""The paper's comparison methods. Each fuses the stages' rates level by level and assumes no curve.

The paper names them but gives no formulas, so each function states the choice made here. Each comes to a mean and a
variance at every level, and rates are drawn from the Beta distribution that has those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jamlab.errors import InputError
from jamlab.fusion.curves import Curves, Family
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import Array, Stage, pool
from jamlab.fusion.sampling.diagnostics import Diagnostics
from jamlab.fusion.settings import FitSettings

MAX_RATE_DRAWS = 20_000_000


@dataclass(frozen=True, eq=False)
class LevelRates(Curves):
    """Rates drawn at each level and joined by straight lines. α and β describe the nearest curve of the family."""

    levels: Array
    rate_draws: Array

    def rates(self, levels: ArrayLike, stride: int = 1) -> Array:
        place = np.interp(np.atleast_1d(levels), self.levels, np.arange(self.levels.size))
        left = np.minimum(place.astype(int), self.levels.size - 2)
        share = (place - left)[:, None]
        return (1 - share) * self.rate_draws[left, ::stride] + share * self.rate_draws[left + 1, ::stride]

    def level_for(self, rate: float) -> Array:
        """From where each draw's joined rates stay at `rate` or above; infinitely easy if they end below it."""
        sign = 1 if np.median(self.beta) < 0 else -1
        levels = self.levels[::sign]  # from the hardest
        draws = self.rate_draws[::sign]
        short = draws < rate
        last_short = levels.size - 1 - short[::-1].argmax(axis=0)
        last_short = np.minimum(last_short, levels.size - 2)
        each_draw = np.arange(draws.shape[1])
        before = draws[last_short, each_draw]
        after = draws[last_short + 1, each_draw]
        steps = np.diff(levels)[last_short]
        crossings = levels[last_short] + steps * (rate - before) / np.maximum(after - before, 1e-12)
        crossings[~short.any(axis=0)] = levels[0]
        crossings[short[-1]] = sign * np.inf
        return crossings


def beta(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    """Each stage's Beta posterior is the next one's prior, starting from a uniform one."""
    total = pool(stages)
    mean = (total.successes + 1) / (total.trials + 2)
    variance = mean * (1 - mean) / (total.trials + 3)
    return _fit(total.levels, mean, variance, settings, {"rate": "Beta(1, 1)"})


def ahp(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    """A mean with weights from the analytic hierarchy process (Saaty 1980).

    One step up in trust rates 3, two steps 5, and so on to 9. The weights are the ratings' principal eigenvector.
    """
    steps = np.subtract.outer(np.arange(len(stages)), np.arange(len(stages)))
    ratings = np.minimum(1.0 + 2 * np.abs(steps), 9) ** np.sign(steps)  # a step down has the reciprocal
    values, vectors = np.linalg.eig(ratings)
    weights = np.abs(vectors[:, values.real.argmax()])
    return _weighted(stages, weights, settings)


def bayesnet(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    """The entropy weight method: a stage whose rates vary more across its levels weighs more."""
    weights = np.full(len(stages), 1e-9)
    for index, stage in enumerate(stages):
        rates = stage.successes / stage.trials
        if rates.size > 1 and rates.any():
            entropy = special.entr(rates / rates.sum()).sum()
            weights[index] += 1 - entropy / np.log(rates.size)
    return _weighted(stages, weights, settings)


def kalman(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    """A Kalman (1960) filter of each level's rate, which takes a random step from stage to stage.

    The step's variance is how much the stages differ beyond their noise.
    """
    levels, rates, noises = _measurements(stages)
    excess = (np.diff(rates, axis=0) ** 2 - noises[1:] - noises[:-1]).ravel()
    excess = excess[np.isfinite(excess)]
    step_variance = max(float(excess.mean()), 0.0) if excess.size else 0.0
    mean = np.full(levels.size, 0.5)
    variance = np.full(levels.size, 1e6)  # nothing is known before the first stage
    for stage, rate, noise in zip(stages, rates, noises, strict=True):
        variance = variance + step_variance
        weighted_noise = noise / stage.weight
        kalman_gain = variance / (variance + weighted_noise)
        mean = mean + kalman_gain * (rate - mean)
        variance = 1 / (1 / variance + 1 / weighted_noise)
    return _fit(levels, mean, variance, settings, {"step_variance": step_variance})


def _measurements(stages: Sequence[Stage]) -> tuple[Array, Array, Array]:
    """All levels, and each stage's rate and its variance there. The variance is infinite where it has no trials."""
    levels = pool(stages).levels
    rates = np.zeros((len(stages), levels.size))
    noises = np.full(rates.shape, np.inf)
    for row, stage in enumerate(stages):
        columns = np.searchsorted(levels, stage.levels)
        smoothed = stage.smoothed_rates
        rates[row, columns] = stage.successes / stage.trials
        noises[row, columns] = smoothed * (1 - smoothed) / stage.trials
    return levels, rates, noises


def _weighted(stages: Sequence[Stage], weights: Array, settings: FitSettings) -> Fit:
    """At each level, the weighted mean of the stages that were tried there."""
    levels, rates, noises = _measurements(stages)
    tried = np.isfinite(noises)
    weights = weights * [stage.weight for stage in stages]
    shares = np.where(tried, weights[:, None], 0.0)
    shares /= shares.sum(axis=0)
    mean = (shares * rates).sum(axis=0)
    variance = (shares**2 * np.where(tried, noises, 0.0)).sum(axis=0)
    named = {stage.name: float(weight / weights.sum()) for stage, weight in zip(stages, weights, strict=True)}
    return _fit(levels, mean, variance, settings, {"weights": named})


def _fit(levels: Array, mean: Array, variance: Array, settings: FitSettings, priors: dict[str, object]) -> Fit:
    """Independent draws from the Beta distribution with this mean and variance at each level."""
    shape = (settings.chains, settings.draws)
    count = settings.chains * settings.draws
    if levels.size * count > MAX_RATE_DRAWS:
        raise InputError(
            f"a level-by-level method takes at most {MAX_RATE_DRAWS // count:,} distinct levels at {count:,} draws, "
            f"and the data have {levels.size:,}; round the levels or lower --draws"
        )
    family = Family.of(settings)
    mean = np.clip(mean, 1e-6, 1 - 1e-6)
    strength = np.maximum(mean * (1 - mean) / variance - 1, 1)[:, None]  # the sum of the Beta's two parameters
    random = np.random.default_rng(settings.seed)
    draws = random.beta(mean[:, None] * strength, (1 - mean[:, None]) * strength, (levels.size, count))
    intercept, slope = _nearest_curves(levels, draws, mean, family)
    curves = LevelRates(-intercept.reshape(shape), -slope.reshape(shape), family, levels, draws)
    return Fit(curves, Diagnostics(r_hat=1.0, ess=count), priors)  # the draws are exact and independent


def _nearest_curves(levels: Array, draws: Array, mean: Array, family: Family) -> tuple[Array, Array]:
    """Each draw's intercept and slope on the link's scale, by least squares. Rates near a bound weigh least."""
    margin = 0.01 * (family.ceiling - family.floor)
    lowest = family.floor + margin
    highest = family.ceiling - margin
    weights = np.maximum((mean - lowest) * (highest - mean), 1e-9)
    centre = np.average(levels, weights=weights)
    centred = levels - centre
    scores = family.score(np.clip(draws, lowest, highest))
    slope = (weights * centred) @ scores / (weights @ centred**2)
    slope[slope == 0] = 1e-12 / np.ptp(levels)  # a flat draw has its inflection far away, not nowhere
    intercept = np.average(scores, axis=0, weights=weights) - slope * centre
    return intercept, slope
