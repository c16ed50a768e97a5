"""Every answer of a fusion, as JSON values."""

import json
import math
from typing import Any, TypedDict

import numpy as np

from jamlab.files import content_hash, to_json
from jamlab.fusion.best_fit import best_fit
from jamlab.fusion.curves import Interval, describe
from jamlab.fusion.decision import answers
from jamlab.fusion.decision.further_trials import flawless_trials_needed
from jamlab.fusion.decision.verdict import DEMONSTRATED, STATED_SIGNS, Verdict, judge
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.records import Stage
from jamlab.fusion.reporting.fitted import Fitted, RateSummary
from jamlab.fusion.reporting.flags import flags_of
from jamlab.fusion.scatter import scatter_of

RESULT_FORMAT = 1


class Summary(TypedDict):
    """What `FusionResult.to_dict` returns. The fusion page of the manual describes each key."""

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


class ConditionsSummary(TypedDict):
    format: int
    by: list[str]
    conditions: dict[str, Summary]


def summarise(fitted: Fitted) -> Summary:
    settings, curves, axis = fitted.settings, fitted.curves, fitted.axis
    stages = [axis.placed(stage) for stage in fitted.stages]  # with no levels merged
    verdicts = judge(stages, fitted.fit, axis, settings, settings.direction)
    asked = [*(each[:2] for each in settings.requirements), *((level, settings.rate) for level in settings.at)]
    comparison = {name: _headline(fitted, fit) for name, fit in fitted.fits.items()}
    needed = comparison[settings.method]["required_level"]
    if_reached = fitted.level_needed(curves, settings.rate, settings.confidence, if_reached=True)
    floor, ceiling = (
        describe(fitted.estimated_bounds.get(name, np.array([fixed])))
        for name, fixed in zip(("floor", "ceiling"), settings.bounds, strict=True)
    )
    quoted = needed if math.isfinite(needed) or ceiling["median"] <= settings.rate else if_reached
    summary: Summary = {
        "format": RESULT_FORMAT,
        "method": settings.method,
        "reference": fitted.reference.name,
        "condition": fitted.condition or None,
        "unit": axis.unit,
        "direction": "rising" if fitted.direction > 0 else "falling",
        "inflection": describe(axis.level(curves.inflection)),
        "alpha": describe(curves.alpha),
        "beta": describe(curves.beta),
        "floor": floor,
        "ceiling": ceiling,
        "groups": _groups(fitted),
        "curve": answers.band(curves, fitted.positions) | {"sir": axis.level(fitted.positions).tolist()},
        "rates": [fitted.described_rate(level, rate) for level, rate in dict.fromkeys(asked)],
        "required_level": {
            "rate": settings.rate,
            "confidence": settings.confidence,
            "sir": needed,
            "sir_if_reached": if_reached,
        },
        "verdict": next(
            (each for each in verdicts if each["status"] != DEMONSTRATED), verdicts[0] if verdicts else None
        ),
        "verdicts": verdicts,
        "stages": [_stage(fitted, stage, placed) for stage, placed in zip(fitted.stages, fitted.placed, strict=True)],
        "borrowed_trials": comparison[settings.method]["borrowed_trials"],
        "comparison": comparison,
        "next_trials": _next_trials(fitted, stages[-1], verdicts),
        "auc": answers.roc(curves, fitted.placed[-1])[2],
        "diagnostics": {
            "r_hat": fitted.diagnostics.r_hat,
            "ess": fitted.diagnostics.ess,
            "passed": fitted.trusted,
            "draws": curves.alpha.size,
            "extensions": fitted.diagnostics.extensions,
        },
        "warnings": [str(flag) for flag in flags_of(fitted, quoted, [level for level, _ in asked])],
        "left_out": fitted.records.left_out,
        "priors": fitted.fit.priors,
        "settings": settings.model_dump(),
        "data_sha256": content_hash(list(map(_counts, fitted.stages))),
    }
    return json.loads(to_json(summary))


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
    if not (scatter := scatter_of(fitted.reference)):
        return None
    spread = getattr(fitted.curves, "spread", None)
    return {
        "column": scatter.rows.group_column,
        "count": int(scatter.groups.max()) + 1,
        "correlation": scatter.correlation,
        "shift_sd": None if spread is None else describe(fitted.axis.level(np.abs(spread / fitted.curves.beta))),
    }


def _stage(fitted: Fitted, stage: Stage, placed: Stage) -> dict[str, Any]:
    robust, axis = fitted.fits["robust"], fitted.axis
    estimate = bias = None
    if placed.pattern == "overlapping":
        best = best_fit(placed, fitted.curves.family)
        inflection = axis.level(-best.alpha / best.beta) if best.beta else None
        estimate = {"alpha": best.alpha, "beta": best.beta, "inflection": inflection, "deviance": best.deviance}
    if stage is not fitted.reference:
        own = robust.by_stage[stage.name]
        shift = describe(axis.level(own.inflection - robust.curves.inflection))
        bias = {"shift": shift, "steepness_ratio": describe(own.beta / robust.curves.beta)}
    return {
        "name": stage.name,
        "weight": stage.weight,
        "trials": stage.size,
        "successes": round(stage.successes.sum()),
        "levels": placed.levels.size,
        "maximum_likelihood": estimate,
        "bias": bias,
    }


def _next_trials(fitted: Fitted, reference: Stage, verdicts: list[Verdict]) -> dict[str, Any]:
    """For the first requirement that the reference leaves open or, if none is given, for the level needed."""
    axis, curves = fitted.axis, fitted.curves
    if not verdicts:
        found = answers.next_trials(curves, fitted.positions, curves.level_for(fitted.settings.rate))
        return found | {key: axis.level(found[key]) for key in ("sir", "low", "high")}
    verdict = next((each for each in verdicts if each["reference_probability"] < each["confidence"]), verdicts[0])
    level, rate, confidence = verdict["sir"], verdict["rate"], verdict["confidence"]
    trials, days = 0, None
    if verdict["reference_probability"] < confidence:
        sign = STATED_SIGNS[fitted.settings.direction]
        further = flawless_trials_needed(reference, float(axis.position(level)), rate, confidence, sign)
        trials, days = further or (None, None)  # type: ignore[assignment]
    return {"trials": trials, "days": days, "sir": level, "low": level, "high": level, "status": verdict["status"]}


def _counts(stage: Stage) -> list[Any]:
    """All that an answer can depend on."""
    scatter = scatter_of(stage)
    rows = [scatter.rows.levels, scatter.rows.successes, scatter.rows.trials, scatter.groups] if scatter else []
    return [stage.name, stage.levels, stage.successes, stage.trials, *rows]
