"""The gain of one success curve over another."""

from pathlib import Path

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.curves import Interval, describe
from jamlab.fusion.decision.verdict_text import percent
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
    axis, other = candidate.axis, baseline.axis
    if candidate.direction != baseline.direction:
        raise InputError("one curve rises with level and the other falls, so neither has a gain over the other")
    if axis.log != other.log or len({axis.unit, other.unit} - {None}) > 1:
        raise InputError(f"the two curves have different axes: {_axis_text(candidate)} and {_axis_text(baseline)}")
    crossings, extrapolated = [], False
    for role, result in (("candidate", candidate), ("baseline", baseline)):
        floor, ceiling = result.settings.bounds
        if not floor < rate < ceiling:
            raise InputError(f"a curve between {floor:g} and {ceiling:g} never crosses the rate {rate:g}")
        crossings.append(result.curves.level_for(rate))
        if np.mean(np.isfinite(crossings[-1])) < 0.5:
            raise InputError(
                f"the {role}'s curve probably levels off without crossing the rate {rate:g}; choose another"
            )
        tried = result.placed[-1].levels
        extrapolated |= not tried[0] <= np.median(crossings[-1]) <= tried[-1]
    # Two fits with one seed have correlated draws. Pairing them in order would make the interval too narrow.
    random = np.random.default_rng(candidate.settings.seed)
    count = max(each.size for each in crossings)
    new, old = (candidate.direction * random.permutation(np.resize(each, count)) for each in crossings)
    both = np.isfinite(new) & np.isfinite(old)
    return {
        "rate": rate,
        **describe(axis.level(old[both] - new[both])),
        "probability": float(np.mean(new < old)),
        "probability_of_crossing": float(both.mean()),
        "extrapolated": extrapolated,
        "unit": axis.unit or other.unit,
        "ratio": axis.log,
    }


def gain_text(found: Gain) -> str:
    unit = f" {found['unit']}" if found["unit"] else ""
    size = f"a factor of {interval(found)}" if found["ratio"] else f"{interval(found)}{unit}"
    notes = [f"The candidate is ahead with probability {percent(found['probability'])}."]
    if found["probability_of_crossing"] < 0.99:
        notes.append(f"With probability {1 - found['probability_of_crossing']:.0%} a curve never crosses that rate.")
    if found["extrapolated"]:
        notes.append("A curve crosses that rate outside the levels tried.")
    return " ".join([f"Gain at {100 * found['rate']:g}% success: {size}, as a median with a 90% interval.", *notes])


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
    return f"{result.axis.unit or 'no unit'}{' (log)' if result.axis.log else ''}"
