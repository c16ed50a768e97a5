"""The gain of one success curve over another: how much harder a level it tolerates at the same success rate.

Each fit gives draws of the level at which its curve crosses the rate. The two sets are paired at random, and their
differences are draws of the gain. `jamlab compare` answers the same question for two policies from simulated counts,
and fits no curve.
"""

from pathlib import Path

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.curves import Interval, describe
from jamlab.fusion.decision.verdict_text import percent
from jamlab.fusion.records import Array
from jamlab.fusion.reporting.curve_text import interval
from jamlab.fusion.reporting.result import FusionResult
from jamlab.fusion.reporting.saved_results import first_stem
from jamlab.tracking.descriptions import plain
from jamlab.tracking.result_runs import log_result, run_name


class Gain(Interval):
    """In the levels' `unit` or, on a log axis, as a `ratio` of levels."""

    rate: float
    probability: float
    probability_of_crossing: float
    extrapolated: bool
    unit: str | None
    ratio: bool


def gain(candidate: FusionResult, baseline: FusionResult, rate: float = 0.5) -> Gain:
    """How much harder a level one system tolerates than another, at the same success rate.

    Args:
        candidate: The result of `fuse` for the system in question.
        baseline: That for the system to compare it with. It must come from other trials.
        rate: The success rate at which the levels are compared.

    Returns:
        The gain's `mean`, `median` and 90% interval `low` and `high`, given that both curves cross `rate`, which they
        do with `probability_of_crossing`; the `probability` that the candidate is ahead; and whether either curve
        crosses only outside its tried levels (`extrapolated`).
    """
    if candidate.direction != baseline.direction:
        raise InputError("one curve rises with level and the other falls, so neither has a gain over the other")
    axis = candidate.axis
    if axis.log != baseline.axis.log or not axis.may_be_in(baseline.axis.unit):
        raise InputError(f"the two curves have different axes: {_axis_text(candidate)} and {_axis_text(baseline)}")
    candidate_levels = _crossings(candidate, rate, "candidate")
    baseline_levels = _crossings(baseline, rate, "baseline")
    extrapolated = _is_extrapolated(candidate, candidate_levels) or _is_extrapolated(baseline, baseline_levels)

    # Two fits with one seed have correlated draws. Pairing them in order would make the interval too narrow.
    random = np.random.default_rng(candidate.settings.seed)
    count = max(candidate_levels.size, baseline_levels.size)
    # Times the direction, so that a lower value is always a harder level.
    new = candidate.direction * random.permutation(np.resize(candidate_levels, count))
    old = candidate.direction * random.permutation(np.resize(baseline_levels, count))
    both_cross = np.isfinite(new) & np.isfinite(old)
    return {
        "rate": rate,
        **describe(axis.level(old[both_cross] - new[both_cross])),
        "probability": float(np.mean(new < old)),
        "probability_of_crossing": float(both_cross.mean()),
        "extrapolated": extrapolated,
        "unit": axis.unit or baseline.axis.unit,
        "ratio": axis.log,
    }


def gain_text(found: Gain) -> str:
    """What `gain` returned, in sentences."""
    size = interval(found)
    if found["ratio"]:
        size = f"a factor of {size}"
    elif found["unit"]:
        size = f"{size} {found['unit']}"
    sentences = [
        f"Gain at {100 * found['rate']:g}% success: {size}, as a median with a 90% interval.",
        f"The candidate is ahead with probability {percent(found['probability'])}.",
    ]
    if found["probability_of_crossing"] < 0.99:
        sentences.append(
            f"With probability {1 - found['probability_of_crossing']:.0%} a curve never crosses that rate."
        )
    if found["extrapolated"]:
        sentences.append("A curve crosses that rate outside the levels tried.")
    return " ".join(sentences)


def log_gain(found: Gain, candidate: FusionResult, baseline: FusionResult, out: Path | str = "runs") -> str | None:
    """Log a gain as an MLflow run, and return its id.

    Args:
        found: What `gain` returned.
        candidate: The first result that it was given.
        baseline: The second.
        out: The output folder.
    """
    params = candidate.settings.model_dump(mode="json") | {"rate": found["rate"], "condition": candidate.condition}
    for role, result in (("candidate", candidate), ("baseline", baseline)):
        params[f"{role}_sha256"] = result.to_dict()["data_sha256"]
    title = f"{first_stem(candidate.files)} against {first_stem(baseline.files)} {candidate.condition or ''}"
    name = run_name(title.strip(), {"rate": found["rate"]}, params)
    metrics = {f"gain.{key}": value for key, value in found.items() if isinstance(value, float) and key != "rate"}
    links = candidate.records.links | baseline.records.links
    return log_result(out, "fusion-gain", name, params, metrics, links=links, description=[plain(gain_text(found))])


def _axis_text(result: FusionResult) -> str:
    unit = result.axis.unit or "no unit"
    return f"{unit} (log)" if result.axis.log else unit


def _crossings(result: FusionResult, rate: float, role: str) -> Array:
    floor, ceiling = result.settings.bounds
    if not floor < rate < ceiling:
        raise InputError(f"a curve between {floor:g} and {ceiling:g} never crosses the rate {rate:g}")
    crossings = result.curves.level_for(rate)
    if np.mean(np.isfinite(crossings)) < 0.5:
        raise InputError(f"the {role}'s curve probably levels off without crossing the rate {rate:g}; choose another")
    return crossings


def _is_extrapolated(result: FusionResult, crossings: Array) -> bool:
    tried = result.placed[-1].levels
    return not tried[0] <= np.median(crossings) <= tried[-1]
