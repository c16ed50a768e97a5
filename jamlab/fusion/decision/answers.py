"""What a test engineer asks of a fitted curve."""

from typing import Any

import numpy as np

from jamlab.fusion.curves import Curves, describe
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
    return float(np.mean(curves.rates([level]) >= rate))


def required_level(curves: Curves, rate: float, confidence: float, direction: int) -> float:
    """The hardest level at which the success rate reaches `rate` with this confidence; infinite if there is none."""
    # A draw that runs the wrong way never reaches the rate for good.
    crossings = np.where(direction * curves.beta.ravel() < 0, direction * curves.level_for(rate), np.inf)
    return direction * float(np.quantile(crossings, confidence, method="higher"))


def bias(stage: Curves, reference: Curves) -> dict[str, dict[str, float]]:
    """How far a stage's curve lies from the reference's: in level, and as a ratio of growth rates."""
    return {
        "shift": describe(stage.inflection - reference.inflection),
        "steepness_ratio": describe(stage.beta / reference.beta),
    }


def borrowed_trials(fused: Curves, alone: Curves, reference: Stage) -> float:
    """The further reference trials, spread like those made, that would narrow the reference's own band as much."""
    stage = reference.coarsened(CURVE_POINTS)
    fused_variance, own_variance = (
        stage.trials @ thinned_rates(each, stage.levels).var(axis=1) for each in (fused, alone)
    )
    return max(0.0, float(stage.size * (own_variance / max(fused_variance, 1e-300) - 1)))


def next_trials(curves: Curves, levels: Array, quantity: Array) -> dict[str, Any]:
    """Where `PLANNED_TRIALS` more trials would remove most of the variance of `quantity`, a value for each draw.

    The share is that of the best linear update, so the true gain is at least as large.
    """
    rates = thinned_rates(curves, levels)
    # Clipped, or a few far-out draws would decide.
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
    return curves.rates(levels, _stride(curves, most_draws))


def _stride(curves: Curves, most_draws: int) -> int:
    return -(-curves.alpha.size // most_draws)
