"""The verdict on a requirement.

Borrowing can hide a bias too small to detect, and a fitted curve can hide a misfit. So "demonstrated" and "not met"
rest on the reference's own trials alone. The fused curve decides only whether the rest "rests on borrowed data".
"""

from collections.abc import Sequence
from typing import Literal, TypedDict

import numpy as np

from jamlab.fusion.axis import Axis
from jamlab.fusion.curves import Curves
from jamlab.fusion.decision import evidence
from jamlab.fusion.decision.answers import probability_of_meeting
from jamlab.fusion.decision.settings import Requirement, RequirementSettings
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.records import Stage, direction_of, pool
from jamlab.fusion.scatter import scatter_of

Status = Literal["demonstrated", "rests on borrowed data", "not demonstrated", "not met", "withheld"]
DEMONSTRATED: Status = "demonstrated"
BORROWED: Status = "rests on borrowed data"
UNDECIDED: Status = "not demonstrated"
NOT_MET: Status = "not met"
WITHHELD: Status = "withheld"
STATED_SIGNS = {"auto": 0, "rising": 1, "falling": -1}


class Verdict(TypedDict):
    """The judgement of one requirement: `rate` at the level `sir`, with `confidence`. `text` says why."""

    status: Status
    sir: float
    rate: float
    confidence: float
    probability: float | None  # that the fused curve meets the requirement
    reference_probability: float  # the confidence that the reference's own trials give
    text: str


def judge(
    stages: Sequence[Stage], fit: Fit | None, axis: Axis, settings: RequirementSettings, direction: str
) -> list[Verdict]:
    """A verdict on each requirement. `stages` are placed on `axis`, the reference last."""
    if fit is None or fit.borrowed_trials == 0:
        stages = stages[-1:]
    return [_judge(each, stages, fit, axis, direction, settings.accept_borrowed) for each in settings.requirements]


def _judge(
    requirement: Requirement,
    stages: Sequence[Stage],
    fit: Fit | None,
    axis: Axis,
    direction: str,
    accept_borrowed: bool,
) -> Verdict:
    level, rate, confidence = requirement
    reference, position, sign = stages[-1], float(axis.position(level)), STATED_SIGNS[direction]
    name = f"'{reference.name}'"
    own = evidence.confidence_above(reference, position, rate, sign)
    fitted = probability_of_meeting(fit.curves, position, rate) if fit else None
    if fit and not fit.diagnostics.passed:
        status, reason = WITHHELD, "the sampling diagnostics failed"
    elif own >= confidence:
        status, reason = DEMONSTRATED, f"the trials of {name} alone show it, with {percent(own)} confidence"
    elif (against := evidence.confidence_below(reference, position, rate, sign)) >= confidence:
        status, reason = NOT_MET, f"the trials of {name} show less, with {percent(against)} confidence"
    elif fit and (chance := _borrowed_support(stages, fit.curves, position, rate, direction)) >= confidence:
        status = DEMONSTRATED if accept_borrowed else BORROWED
        reason = (
            f"the fused curve gives it {percent(chance)}, but {_shortfall(reference, position, rate, sign, own, axis)}"
        )
        reason += "; borrowed data were accepted" if accept_borrowed else ""
    else:
        status, reason = UNDECIDED, _shortfall(reference, position, rate, sign, own, axis)
    if fitted and fitted >= confidence and status in (UNDECIDED, NOT_MET):
        reason += f"; the curve's {percent(fitted)} rests on its assumed shape"
    here = reference.levels == position
    won, tried = reference.successes[here].sum(), reference.trials[here].sum()
    counted = f" At that level, {won:,.0f} of {tried:,.0f} trials succeeded." if tried else ""
    return {
        "status": status,
        "sir": level,
        "rate": rate,
        "confidence": confidence,
        "probability": fitted,
        "reference_probability": own,
        "text": f"{requirement_text(requirement, axis)}: {reason}.{counted}",
    }


def requirement_text(requirement: Requirement, axis: Axis) -> str:
    level, rate, confidence = requirement
    return f"At least {100 * rate:g}% success at {axis.text(level)}, with {100 * confidence:g}% confidence"


def percent(probability: float) -> str:
    """Rounded down, so that 94.99% never reads as 95%, nor a finite sample as certainty."""
    return f"{min(int(1000 * probability), 999) / 10:g}%"


def _borrowed_support(stages: Sequence[Stage], fused: Curves, position: float, rate: float, direction: str) -> float:
    """The fused curve speaks only where some stage was tried, in a known direction, and not against the trials."""
    together = pool(stages)
    speaks = (
        len(stages) > 1
        and direction_of(stages, direction)[1]
        and evidence.covers(together, position, STATED_SIGNS[direction])
        and min(evidence.observed_rate(each, position) for each in (together, stages[-1])) >= rate
    )
    return probability_of_meeting(fused, float(np.clip(position, *together.levels[[0, -1]])), rate) if speaks else 0.0


def _shortfall(reference: Stage, position: float, rate: float, sign: int, own: float, axis: Axis) -> str:
    """Why the reference's trials do not demonstrate it."""
    name = f"'{reference.name}'"
    end = float(np.clip(position, *reference.levels[[0, -1]]))
    observed, end_text = evidence.observed_rate(reference, position), axis.text(float(axis.level(end)))
    if not evidence.covers(reference, position, sign):
        way, change = ("rising", "rises") if position > end else ("falling", "falls")
        advice = f" (if success cannot fall as the level {change}, say so with --direction {way})"
        plausible = not sign and observed >= rate and direction_of([reference]) != (-STATED_SIGNS[way], True)
        return f"{name} was not tried beyond {end_text}{advice if plausible else ''}"
    if observed < rate:
        where = (
            ("there" if end == position else f"at {end_text}")
            if end in reference.levels
            else "between the nearest levels tried"
        )
        return f"{name} has only {percent(observed)} success {where}"
    scatter = scatter_of(reference)
    if scatter and not scatter.groups.any():
        column = scatter.rows.group_column
        return f"all trials of {name} share one '{column}', which says little about others (--ignore judges it alone)"
    reached = f"reach only {percent(own)} confidence" if own > 0.5 else "are too few to tell"
    return f"the trials of {name} alone {reached}"
