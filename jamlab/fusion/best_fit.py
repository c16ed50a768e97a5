"""The maximum-likelihood curve of one stage: where chains start, and what the checks of fit and conflict use."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jamlab.fusion.curves import Family
from jamlab.fusion.records import Array, Stage
from jamlab.fusion.sampling.densities import log_likelihood


@dataclass(frozen=True, eq=False)
class BestFit:
    """Unless the stage's outcomes overlap, this is only a curve close to the likelihood's supremum."""

    alpha: float
    beta: float
    log_likelihood: float
    deviance: float
    rates: Array  # at the stage's levels
    pivot: float  # the level at which the score is known best, and is uncorrelated with the slope


def best_fit(stage: Stage, family: Family) -> BestFit:
    """Fisher scoring on standardised levels, halving any step that does not help."""
    centre, span = float(stage.levels.mean()), float(np.ptp(stage.levels)) or 1.0
    counts, constants = stage.counts(), family.constants()
    counts[0] = (counts[0] - centre) / span
    levels, successes, failures = counts
    trials = successes + failures
    design = np.array([np.ones_like(levels), levels])
    line = np.zeros(2)
    height = log_likelihood(counts, 0, levels.size, 0.0, 0.0, constants)
    for _ in range(100):
        below, rates, above = family.rate(line @ design + np.array([[-1e-5], [0], [1e-5]]))
        gradient = (above - below) / 2e-5
        sensitivity = gradient / np.maximum(rates * (1 - rates), 1e-12)
        information = trials * gradient * sensitivity + 1e-30
        score = design @ (sensitivity * (successes - trials * rates))
        step = np.linalg.lstsq((design * information) @ design.T, score, rcond=1e-14)[0]
        for _ in range(30):
            gain = log_likelihood(counts, 0, levels.size, *(line + step), constants) - height
            if gain > 0:
                line, height = line + step, height + gain
                break
            step /= 2
        if not gain > 1e-9:
            break
    saturated = np.sum(special.xlogy(successes, successes / trials) + special.xlogy(failures, failures / trials))
    beta = -line[1] / span
    return BestFit(
        alpha=float(-line[0] - beta * centre),
        beta=float(beta),
        log_likelihood=height,
        deviance=max(float(2 * (saturated - height)), 0.0),
        rates=family.rate(line @ design),
        pivot=float(np.average(stage.levels, weights=information)),
    )
