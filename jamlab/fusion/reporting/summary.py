"""Every answer of a fusion, as JSON values.

`summarise` judges each requirement, describes the fitted curve and each stage, and gathers the warnings. Its result
passes through JSON, so that what Python users get is what the file holds, with None for what is not finite.
"""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np

from jamlab.files import content_hash, to_json
from jamlab.fusion.curves import BoundedCurves, Interval, describe
from jamlab.fusion.decision import curve_answers, fit_checks
from jamlab.fusion.decision.assumptions import WAYS
from jamlab.fusion.decision.verdict import DEMONSTRATED, Judge, Verdict
from jamlab.fusion.decision.verdict_text import worded_verdict
from jamlab.fusion.maximum_likelihood import best_fit
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.records import Flag, Stage, direction_of
from jamlab.fusion.reporting.fitted import Fitted, RateSummary
from jamlab.fusion.scatter import scatter_of
from jamlab.fusion.trust_order import is_simulated, seed_flags

RESULT_FORMAT = 1


class Summary(TypedDict):
    """What `FusionResult.to_dict` returns. The fusion page of the manual describes each key.

    If all trials are at one level there is no curve, and whatever comes from one is None or empty.
    """

    format: int
    method: str
    reference: str
    condition: str | None
    unit: str | None
    direction: str
    inflection: Interval
    alpha: Interval
    beta: Interval
    floor: Interval
    ceiling: Interval
    groups: dict[str, Any] | None
    curve: dict[str, list[float]]
    rates: list[RateSummary]
    required_level: dict[str, Any]
    required_levels: list[dict[str, Any]]
    verdict: Verdict | None
    verdicts: list[Verdict]
    stages: list[dict[str, Any]]
    borrowed_trials: float | None
    comparison: dict[str, dict[str, Any]]
    next_trials: dict[str, Any]
    auc: float | None
    diagnostics: dict[str, Any]
    warnings: list[str]
    left_out: dict[str, str]
    priors: dict[str, Any]
    settings: dict[str, Any]
    data_sha256: str


def summarise(fitted: Fitted) -> Summary:
    """Work out every answer. `verdict` is the first that is not demonstrated, or else the first."""
    settings = fitted.settings
    axis = fitted.axis
    stages = [axis.placed(stage) for stage in fitted.stages]  # with no levels merged
    judge = Judge(stages, fitted.fit if fitted.fits else None, axis, settings, settings.names_reference)
    verdicts = [worded_verdict(judge, requirement) for requirement in settings.requirements]
    open_verdicts = [verdict for verdict in verdicts if verdict["status"] != DEMONSTRATED]
    summary: dict[str, Any] = dict.fromkeys(Summary.__annotations__)
    summary |= {
        "format": RESULT_FORMAT,
        "method": settings.method,
        "reference": fitted.reference.name,
        "condition": fitted.condition or None,
        "unit": axis.unit,
        "groups": _groups(fitted),
        "verdict": next(iter(open_verdicts or verdicts), None),
        "verdicts": verdicts,
        "stages": [_stage(fitted, stage, placed) for stage, placed in zip(fitted.stages, fitted.placed, strict=True)],
        "left_out": fitted.records.left_out,
        "settings": settings.model_dump(),
        "data_sha256": content_hash(list(map(_counts, fitted.stages))),
    }
    summary |= _estimates(fitted) if fitted.fits else _no_estimates(fitted)
    if verdicts:
        summary["next_trials"] = _next_trials(verdicts)
    return json.loads(to_json(summary))


def _estimates(fitted: Fitted) -> dict[str, Any]:
    """All that comes from the fitted curve."""
    settings = fitted.settings
    curves = fitted.curves
    axis = fitted.axis
    asked = [(required.level, required.rate) for required in settings.requirements]
    asked += [(level, settings.rate) for level in settings.at]
    comparison = {name: _headline(fitted, fit) for name, fit in fitted.fits.items()}
    lowest, highest = settings.bounds
    floor = describe(fitted.estimated_bounds.get("floor", np.array([lowest])))
    ceiling = describe(fitted.estimated_bounds.get("ceiling", np.array([highest])))

    default = _level_needed(fitted, settings.rate, settings.confidence)
    aims = dict.fromkeys((required.rate, required.confidence) for required in settings.requirements)
    needed = [_level_needed(fitted, rate, confidence) for rate, confidence in aims] if aims else [default]
    # The level that the text quotes is the one to warn of, if it lies beyond the trials.
    quoted = needed[0]["sir"]
    if not math.isfinite(quoted) and ceiling["median"] > needed[0]["rate"]:
        quoted = needed[0]["sir_if_reached"]
    _, _, area_under_roc = curve_answers.roc(curves, fitted.placed[-1])
    return {
        "direction": WAYS[fitted.direction],
        "inflection": describe(axis.level(curves.inflection)),
        "alpha": describe(curves.alpha),
        "beta": describe(curves.beta),
        "floor": floor,
        "ceiling": ceiling,
        "curve": curve_answers.band(curves, fitted.positions) | {"sir": axis.level(fitted.positions).tolist()},
        "rates": [fitted.described_rate(level, rate) for level, rate in dict.fromkeys(asked)],
        "required_level": default,
        "required_levels": needed,
        "borrowed_trials": comparison[settings.method]["borrowed_trials"],
        "comparison": comparison,
        "next_trials": None if settings.require else _most_telling_trials(fitted),
        "auc": area_under_roc,
        "diagnostics": {
            "r_hat": fitted.diagnostics.r_hat,
            "ess": fitted.diagnostics.ess,
            "passed": fitted.trusted,
            "draws": curves.alpha.size,
            "extensions": fitted.diagnostics.extensions,
        },
        "warnings": [str(flag) for flag in flags_of(fitted, quoted, [level for level, _ in asked])],
        "priors": fitted.fit.priors,
    }


def _no_estimates(fitted: Fitted) -> dict[str, Any]:
    flags = input_flags(fitted)
    if fitted.settings.at:
        flags.append(Flag("one level", "there is no curve, so --at has no answer"))
    return {"rates": [], "required_levels": [], "comparison": {}, "priors": {}, "warnings": list(map(str, flags))}


def _level_needed(fitted: Fitted, rate: float, confidence: float) -> dict[str, float]:
    return {
        "rate": rate,
        "confidence": confidence,
        "sir": fitted.level_needed(fitted.curves, rate, confidence),
        "sir_if_reached": fitted.level_needed(fitted.curves, rate, confidence, if_reached=True),
    }


def _headline(fitted: Fitted, fit: Fit) -> dict[str, Any]:
    borrowed = fit.borrowed_trials
    return {
        "inflection": describe(fitted.axis.level(fit.curves.inflection)),
        "beta": describe(fit.curves.beta),
        "required_level": fitted.level_needed(fit.curves, fitted.settings.rate, fitted.settings.confidence),
        "borrowed_trials": None if borrowed is None else math.ceil(borrowed),
        "passed": fit.diagnostics.passed,
    }


def _groups(fitted: Fitted) -> dict[str, Any] | None:
    scatter = scatter_of(fitted.reference)
    if scatter is None:
        return None
    spread = fitted.group_spread
    return {
        "column": scatter.rows.group_column,
        "count": int(scatter.groups.max()) + 1,
        "correlation": scatter.correlation,
        "shift_sd": None if spread is None else describe(fitted.axis.level(np.abs(spread / fitted.curves.beta))),
    }


def _stage(fitted: Fitted, stage: Stage, placed: Stage) -> dict[str, Any]:
    axis = fitted.axis
    estimate = None
    if placed.pattern == "overlapping":
        best = best_fit(placed, fitted.curves.family)
        inflection = axis.level(-best.alpha / best.beta) if best.beta else None
        estimate = {"alpha": best.alpha, "beta": best.beta, "inflection": inflection, "deviance": best.deviance}
    bias = None
    if stage is not fitted.reference and fitted.fits:
        robust = fitted.fits["robust"]
        stage_curves = robust.by_stage[stage.name]
        shift = describe(axis.level(stage_curves.inflection - robust.curves.inflection))
        bias = {"shift": shift, "steepness_ratio": describe(stage_curves.beta / robust.curves.beta)}
    return {
        "name": stage.name,
        "simulated": is_simulated(stage),
        "weight": stage.weight,
        "trials": stage.size,
        "successes": round(stage.successes.sum()),
        "levels": placed.levels.size,
        "maximum_likelihood": estimate,
        "bias": bias,
    }


def _most_telling_trials(fitted: Fitted) -> dict[str, Any]:
    crossings = fitted.curves.level_for(fitted.settings.rate)
    advice = curve_answers.next_trials(fitted.curves, fitted.positions, crossings)
    return advice | {key: fitted.axis.level(advice[key]) for key in ("sir", "low", "high")}


def _next_trials(verdicts: list[Verdict]) -> dict[str, Any]:
    """Those of the first requirement that needs any."""
    in_need = [verdict for verdict in verdicts if verdict["next_trials"]["trials"] != 0]
    verdict = in_need[0] if in_need else verdicts[0]
    level = verdict["sir"]
    return {**verdict["next_trials"], "sir": level, "low": level, "high": level, "status": verdict["status"]}


def _counts(stage: Stage) -> list[Any]:
    """All that an answer can depend on."""
    scatter = scatter_of(stage)
    rows = [scatter.rows.levels, scatter.rows.successes, scatter.rows.trials, scatter.groups] if scatter else []
    return [stage.name, stage.levels, stage.successes, stage.trials, *rows, *stage.origins]


def input_flags(fitted: Fitted) -> list[Flag]:
    """Those that need no curve."""
    return [*fitted.records.flags, *seed_flags(fitted.stages)]


def flags_of(fitted: Fitted, needed_level: float, asked_levels: Sequence[float]) -> Iterator[Flag]:
    """All reasons to read a fitted curve with care, the gravest first."""
    settings = fitted.settings
    asked_levels = list(dict.fromkeys(asked_levels))
    for name, fit in fitted.distinct_fits.items():
        if not fit.diagnostics.passed:
            yield Flag("diagnostics", f"{name} {fit.diagnostics.shortfall}")
    yield from input_flags(fitted)
    yield from _data_flags(fitted)
    yield from fitted.fit.flags

    if not isinstance(fitted.curves, BoundedCurves):  # the method estimates no bounds, so the check of fit must not
        floor, ceiling = settings.bounds
        settings = settings.model_copy(update={"floor": floor, "ceiling": ceiling})
    yield from fit_checks.stage_flags(fitted.placed, settings)
    for level in asked_levels:
        rates = curve_answers.thinned_rates(fitted.curves, fitted.axis.position([level]), 1000)
        yield from fit_checks.contradiction_flags(fitted.reference, level, rates, fitted.axis)

    _, clear = direction_of(fitted.placed, settings.direction)
    if not clear:
        way = "rise" if fitted.direction > 0 else "fall"
        yield Flag("direction", f"the data show no clear trend; the curve was taken to {way} with level (--direction)")

    inflection = float(fitted.axis.level(np.median(fitted.curves.inflection)))
    named = [("the steepest point", inflection), ("the level needed", needed_level)]
    named += [("the level asked about", level) for level in asked_levels]
    finite = [(name, level) for name, level in named if math.isfinite(level)]
    yield from fit_checks.extrapolation_flags(fitted.reference, finite, fitted.axis)


def _data_flags(fitted: Fitted) -> Iterator[Flag]:
    for stage, placed in zip(fitted.stages, fitted.placed, strict=True):
        name = f"stage '{stage.name}'"
        scatter = scatter_of(stage)
        if placed.levels.size < stage.levels.size:
            yield Flag(
                "merged levels",
                f"{name} has {stage.levels.size:,} distinct levels; neighbours were merged into "
                f"{placed.levels.size:,}, each at its trials' mean level",
            )
        if scatter and scatter.rows.groups is None:
            yield Flag(
                "scatter",
                f"the repeated rows of {name} differ more than chance makes likely, so the curve's band is wider; "
                "a column that names each row's day would say which belong together",
            )
        if scatter and not isinstance(fitted.curves, BoundedCurves):
            yield Flag(
                "groups",
                f"the {fitted.settings.method} method takes the trials of {name} to be independent, as published, "
                "so its intervals are too narrow; the verdict allows for the groups",
            )
