"""The maximum-likelihood curve of one stage: where chains start, and what the checks of fit and conflict use.

It is found by Fisher scoring (McCullagh and Nelder 1989, "Generalized Linear Models", chapter 4), extended to a floor
and a ceiling. The search runs on levels that are centred and scaled to a span of 1, so it works in any unit.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from jamlab.fusion.curves import Family
from jamlab.fusion.records import Array, Stage
from jamlab.fusion.sampling.densities import LINK, log_likelihood
from jamlab.fusion.settings import FitSettings

_MOST_STEPS = 100
_MOST_HALVINGS = 30
_STEPS_BEFORE_BOUNDS = 2  # the search starts from a flat line, which says nothing of its bounds
_DIFFERENCE = 1e-5  # of the score, for the link's derivative


@dataclass(frozen=True, eq=False)
class BestFit:
    """Unless the stage's outcomes overlap, this is only a curve close to the likelihood's supremum."""

    alpha: float
    beta: float
    log_likelihood: float
    deviance: float
    rates: Array  # at the stage's levels
    family: Family
    bounds_fitted: int
    pivot: float  # the level at which the score is known best, and is uncorrelated with the slope


def best_fit(stage: Stage, family: Family, free: Sequence[str] = ()) -> BestFit:
    """The likeliest curve of the family. `free` names bounds to fit too, within those of the family."""
    centre = float(stage.levels.mean())
    span = float(np.ptp(stage.levels)) or 1.0
    counts = stage.counts()
    counts[0] = (counts[0] - centre) / span
    levels, successes, failures = counts
    trials = successes + failures
    link = Family(family.link)
    link_code = family.constants()[LINK]

    def height_at(point: Array) -> float:
        intercept, slope, floor, ceiling = point
        if not family.floor <= floor < ceiling <= family.ceiling:
            return -np.inf
        return log_likelihood(counts, 0, levels.size, intercept, slope, np.array([link_code, floor, ceiling]))

    point = _start(successes, trials, family, free)
    height = height_at(point)
    least_gain = 1e-3 if free else 1e-9  # a fit with bounds converges slowly, and is only compared with others
    for iteration in range(_MOST_STEPS):
        settled = iteration >= _STEPS_BEFORE_BOUNDS
        moving = np.array([True, True, settled and "floor" in free, settled and "ceiling" in free])
        intercept, slope, floor, ceiling = point
        scores = intercept + slope * levels
        shares = link.rate(scores)
        rates = floor + (ceiling - floor) * shares
        rise = (ceiling - floor) * (link.rate(scores + _DIFFERENCE) - link.rate(scores - _DIFFERENCE))
        rise /= 2 * _DIFFERENCE
        derivatives = np.array([rise, rise * levels, 1 - shares, shares])[moving]  # of the rates, by coordinate
        precision = 1 / np.maximum(rates * (1 - rates), 1e-12)
        gradient = derivatives @ (precision * (successes - trials * rates))
        information = (derivatives * trials * precision) @ derivatives.T
        step = np.zeros(4)
        step[moving] = np.linalg.lstsq(information, gradient, rcond=1e-14)[0]

        for _ in range(_MOST_HALVINGS):
            gain = height_at(point + step) - height
            if gain > 0:
                point = point + step
                height += gain
                break
            step /= 2
        if settled and not gain > least_gain:  # written so that NaN ends the search too
            break

    intercept, slope, floor, ceiling = point.tolist()
    fitted_family = Family(family.link, floor, ceiling)
    saturated = np.sum(special.xlogy(successes, successes / trials) + special.xlogy(failures, failures / trials))
    beta = -slope / span
    return BestFit(
        alpha=-intercept - beta * centre,
        beta=beta,
        log_likelihood=height,
        deviance=max(float(2 * (saturated - height)), 0.0),
        rates=fitted_family.rate(intercept + slope * levels),
        family=fitted_family,
        bounds_fitted=len(free),
        pivot=float(np.average(stage.levels, weights=trials * rise**2 * precision + 1e-30)),
    )


def best_bounded_fit(stage: Stage, settings: FitSettings) -> BestFit:
    """With a floor or a ceiling, among those left open, only where the data call for it (after Schwarz 1978)."""
    family = Family.of(settings)
    plain = best_fit(stage, family)
    price = 2.5 + math.log1p(stage.weight * stage.trials.sum()) / 2  # in log likelihood, for each bound
    if plain.deviance < 2 * price or stage.pattern != "overlapping":  # no curve can gain more than half the deviance
        return plain
    fits = [plain]
    for count in (1, 2):
        fits += [best_fit(stage, family, free) for free in itertools.combinations(settings.free_bounds, count)]
    return max(fits, key=lambda fit: fit.log_likelihood - price * fit.bounds_fitted)


def _start(successes: Array, trials: Array, family: Family, free: Sequence[str]) -> Array:
    """A flat line as intercept, slope, floor and ceiling. A free bound starts near the most extreme rate seen."""
    observed = np.clip((successes + 0.5) / (trials + 1), family.floor, family.ceiling)
    floor = family.floor
    if "floor" in free:
        floor = 0.2 * floor + 0.8 * observed.min()
    ceiling = family.ceiling
    if "ceiling" in free:
        ceiling = 0.2 * ceiling + 0.8 * observed.max()
    return np.array([0, 0, floor, ceiling], dtype=float)
