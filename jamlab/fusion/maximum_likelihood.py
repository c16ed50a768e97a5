"""The maximum-likelihood curve of one stage: where chains start, and what the checks of fit and conflict use."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from jamlab.fusion.curves import Family
from jamlab.fusion.records import Array, Stage
from jamlab.fusion.sampling.densities import log_likelihood
from jamlab.fusion.settings import FitSettings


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
    """Fisher scoring on standardised levels, halving any step that does not help. `free` names bounds to fit too."""
    centre, span = float(stage.levels.mean()), float(np.ptp(stage.levels)) or 1.0
    counts, code = stage.counts(), family.constants()[0]
    counts[0] = (counts[0] - centre) / span
    levels, successes, failures = counts
    trials = successes + failures
    link = Family(family.link).rate
    fitted = np.array([True, True, "floor" in free, "ceiling" in free])
    observed = np.clip((successes + 0.5) / (trials + 1), family.floor, family.ceiling)
    point = np.array([0, 0, family.floor, family.ceiling], dtype=float)
    point[2:] = np.where(fitted[2:], 0.2 * point[2:] + 0.8 * np.array([observed.min(), observed.max()]), point[2:])

    def height_at(point: Array) -> float:
        allowed = family.floor <= point[2] < point[3] <= family.ceiling
        return log_likelihood(counts, 0, levels.size, *point[:2], np.array([code, *point[2:]])) if allowed else -np.inf

    height = height_at(point)
    for iteration in range(100):
        below, shares, above = link(point[0] + point[1] * levels + np.array([[-1e-5], [0], [1e-5]]))
        rates, rise = point[2] + (point[3] - point[2]) * shares, (point[3] - point[2]) * (above - below) / 2e-5
        moving = fitted & [True, True, iteration > 1, iteration > 1]  # a flat line says nothing of its bounds
        gradients = np.array([rise, rise * levels, 1 - shares, shares])[moving]
        precision = 1 / np.maximum(rates * (1 - rates), 1e-12)
        score = gradients @ (precision * (successes - trials * rates))
        step = np.zeros(4)
        step[moving] = np.linalg.lstsq((gradients * trials * precision) @ gradients.T, score, rcond=1e-14)[0]
        for _ in range(30):
            if (gain := height_at(point + step) - height) > 0:
                point, height = point + step, height + gain
                break
            step /= 2
        if not gain > (1e-3 if free else 1e-9) and iteration > 1:
            break
    saturated = np.sum(special.xlogy(successes, successes / trials) + special.xlogy(failures, failures / trials))
    beta, family = -point[1] / span, Family(family.link, *point[2:].tolist())
    return BestFit(
        alpha=float(-point[0] - beta * centre),
        beta=float(beta),
        log_likelihood=height,
        deviance=max(float(2 * (saturated - height)), 0.0),
        rates=family.rate(point[0] + point[1] * levels),
        family=family,
        bounds_fitted=len(free),
        pivot=float(np.average(stage.levels, weights=trials * rise**2 * precision + 1e-30)),
    )


def best_bounded_fit(stage: Stage, settings: FitSettings) -> BestFit:
    """With a floor or a ceiling, among those left open, only where the data call for it (Schwarz's criterion)."""
    family = Family.of(settings)
    plain = best_fit(stage, family)
    price = 2.5 + math.log1p(stage.weight * stage.trials.sum()) / 2
    if plain.deviance < 2 * price or stage.pattern != "overlapping":
        return plain
    unknown = [bound for bound in ("floor", "ceiling") if getattr(settings, bound) is None]
    choices = [free for count in (1, 2) for free in itertools.combinations(unknown, count)]
    fits = [plain, *(best_fit(stage, family, free) for free in choices)]
    return max(fits, key=lambda fit: fit.log_likelihood - price * fit.bounds_fitted)
