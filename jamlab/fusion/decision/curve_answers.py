"""What a test engineer asks of a fitted curve: its band, the level that a rate needs, and where to try next.

Each answer is a mean or a quantile over the curve's draws. Levels here are positions on the axis.
"""

import math
from typing import Any

import numpy as np

from jamlab.fusion.curves import BoundedCurves, Curves
from jamlab.fusion.records import Array, Stage

CURVE_POINTS = 101
PLANNED_TRIALS = 10
MOST_DRAWS = 20_000  # used where every level needs a rate for each draw


def band(curves: Curves, levels: Array, most_draws: int = MOST_DRAWS) -> dict[str, list[float]]:
    """The mean curve and its pointwise 90% band."""
    rates = np.sort(thinned_rates(curves, levels, most_draws), axis=1)
    low, high = (rates[:, round(share * (rates.shape[1] - 1))] for share in (0.05, 0.95))
    return {"sir": levels.tolist(), "mean": rates.mean(axis=1).tolist(), "low": low.tolist(), "high": high.tolist()}


def probability_of_meeting(curves: Curves, level: float, rate: float) -> float:
    """The share of draws that have at least `rate` at `level`."""
    return float(np.mean(curves.rates([level]) >= rate))


def required_level(curves: Curves, rate: float, confidence: float, direction: int, if_reached: bool = False) -> float:
    """The hardest level at which the success rate reaches `rate` with this confidence; infinite if there is none.

    `if_reached` leaves out the draws that level off below `rate`.
    """
    crossings = direction * curves.level_for(rate)  # so that a higher value is always an easier level
    reached = crossings < np.inf
    # A draw that runs the wrong way never reaches the rate for good.
    crossings = np.where(direction * curves.beta.ravel() < 0, crossings, np.inf)
    if if_reached:
        crossings = crossings[reached]
    if not crossings.size:
        return direction * np.inf
    return direction * float(np.quantile(crossings, confidence, method="higher"))


def next_trials(curves: Curves, levels: Array, quantity: Array) -> dict[str, Any]:
    """Where `PLANNED_TRIALS` more trials would remove most of the variance of `quantity`, a value for each draw.

    The share is that of the best linear update, so the true gain is at least as large.
    """
    rates = thinned_rates(curves, levels)
    # Clipped, or a few far-out draws would decide.
    quantity = np.clip(quantity, levels[0] - np.ptp(levels), levels[-1] + np.ptp(levels))
    target = np.clip(quantity, *np.quantile(quantity, [0.01, 0.99]))[:: _stride(curves, MOST_DRAWS)]
    covariance = rates @ (target - target.mean()) / target.size
    observed_variance = rates.var(axis=1) + np.mean(rates * (1 - rates), axis=1) / PLANNED_TRIALS
    share = covariance**2 / np.maximum(observed_variance * target.var(), 1e-300)
    useful = levels[share >= 0.9 * share.max()]
    return {
        "trials": PLANNED_TRIALS,
        "sir": float(levels[share.argmax()]),
        "low": float(useful[0]),
        "high": float(useful[-1]),
        "variance_removed": float(share.max()),
        "by_level": share.tolist(),
    }


def roc(curves: Curves, stage: Stage) -> tuple[Array, Array, float]:
    """False and true positive rates of the curve as a predictor of a stage's trials, and the area under them."""
    if stage.pattern == "one outcome":
        return np.zeros(0), np.zeros(0), float("nan")
    # A monotone curve ranks trials as their levels do, and levels cannot saturate into ties.
    likeliest_first = slice(None, None, -1 if np.median(curves.beta) < 0 else 1)
    false, true = (np.r_[0, n[likeliest_first].cumsum()] / n.sum() for n in (stage.failures, stage.successes))
    return false, true, float(np.trapezoid(true, false))


def thinned_rates(curves: Curves, levels: Array, most_draws: int = MOST_DRAWS) -> Array:
    """Success rates shaped (level, draw), for at most `most_draws` evenly spaced draws."""
    return curves.rates(levels, _stride(curves, most_draws))


def _stride(curves: Curves, most_draws: int) -> int:
    if isinstance(curves, BoundedCurves) and curves.spread is not None:
        most_draws //= 8  # a mean over groups costs twenty times as much
    return math.ceil(curves.alpha.size / most_draws)
