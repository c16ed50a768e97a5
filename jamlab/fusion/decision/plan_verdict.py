"""Judging by a plan: reading its file, and holding the trials to what it ordered."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

from scipy import special

from jamlab.errors import InputError
from jamlab.files import require_format, user_path
from jamlab.fusion.axis import Axis
from jamlab.fusion.decision import staged
from jamlab.fusion.decision.assumptions import Assumption
from jamlab.fusion.decision.exact_test import highest
from jamlab.fusion.decision.settings import FusionSettings, Order, Requirement
from jamlab.fusion.records import Stage

PLAN_FORMAT = 1
# What a plan fixes before the trials. The verdict keeps its error only if none of it is chosen after them.
FIXED_BY_A_PLAN = ("require", "direction", "least_steepness", "steepness_share", "log")
_MOST_BYTES = 10_000_000


class StagedResult(NamedTuple):
    """Where a campaign in stages stands, by its totals so far."""

    passed: bool
    falls_short: bool
    p_value: float | None  # None unless the campaign has passed, or has run to its end
    lower_bound: float | None
    sentence: str  # where the campaign stands
    further_trials: int | None  # to the end of the next stage that can be passed


def read_plan(path: str | PathLike[str]) -> dict[str, Any]:
    """The content of a plan.json, or of the one in a plan's folder."""
    file = user_path(str(path))
    if file.is_dir():
        file /= "plan.json"
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise InputError(f"{file}: is too large to be a plan")
        content = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        content = None
    if not isinstance(content, dict) or "requirements" not in content:
        raise InputError(f"{file}: is not a plan; give the plan.json that `jamlab plan` wrote")
    require_format(content.get("format"), PLAN_FORMAT, file)
    return content


def settings_under(plan: Mapping[str, Any], options: Mapping[str, Any]) -> FusionSettings:
    """`options`, with what the plan fixes. An option that says otherwise is refused."""
    if not isinstance(plan.get("judged_by"), dict):
        raise InputError("plan: has no pass criterion to judge by; give the requirement with --require")
    fixed = {key: plan["judged_by"][key] for key in (*FIXED_BY_A_PLAN, "plan") if key in plan["judged_by"]}
    planned = FusionSettings.parse(fixed, "plan")
    if planned.plan is None or not planned.require:
        raise InputError("plan: orders no trials, so there is nothing to judge by it")
    settings = FusionSettings.parse(fixed | dict(options))
    for key in (*FIXED_BY_A_PLAN[1:], "accept_borrowed"):
        if getattr(settings, key) != getattr(planned, key):
            raise InputError(f"--{key.replace('_', '-')} differs from the plan's, which was fixed before the trials")
    for key in ("rate", "confidence"):
        asked = {getattr(each, key) for each in planned.requirements}
        if key in settings.model_fields_set and asked != {getattr(settings, key)}:
            raise InputError(f"--{key} differs from the plan's, which was fixed before the trials")
    if settings.requirements != planned.requirements:
        raise InputError("--require differs from the plan's, which was fixed before the trials")
    return settings


def departure(order: Order, stage: Stage, axis: Axis) -> str | None:
    """How the trials differ from those of a plan without stages. Stopping early or late would raise its error."""
    for level, ordered in order.trials:
        made = stage.trials[stage.levels == axis.position(level)].sum()
        if made != ordered:
            return f"the plan comes to {ordered:,} trials at {axis.text(level)}, and '{stage.name}' has {made:,.0f}"
    if order.total not in (None, stage.size):
        return f"the plan comes to {order.total:,} trials in all, and '{stage.name}' has {stage.size:,}"
    return None


def judge_stages(order: Order, stage: Stage, required: Requirement, assumption: Assumption, axis: Axis) -> StagedResult:
    """The campaign's error is worked out again, so that an edited plan or another simulation cannot raise it."""
    level = order.trials[0][0]
    position = float(axis.position(level))
    looks = [staged.Look(*look) for look in order.stages]
    error = 1 - required.confidence
    fall = float(assumption.falls(required.level, position, required.confidence))

    def bound(rate: float) -> float:
        return float(special.expit(special.logit(rate) - fall))

    on_a_bounded_side = all(way * (position - required.level) >= 0 for way in assumption.ways)
    if not on_a_bounded_side or staged.prospect(looks, bound(required.rate)).chance > error:
        raise InputError(
            f"plan: its stages do not keep the error within {100 * error:g}% under its assumption; "
            "give it as it was written, with the simulation that it was made from"
        )
    trials = round(stage.trials[stage.levels == position].sum())
    failures = round(stage.failures[stage.levels == position].sum())
    counted = f"{trials - failures:,} of {trials:,} trials at {axis.text(level)} succeeded"
    short = position == required.level and staged.falls_short(looks, trials, failures, *required[1:])

    last = staged.passing_look(looks, trials, failures)
    passed = last is not None
    if last is not None:
        sentence = f"{counted}, which passes stage {last + 1} of the plan's {len(looks)}"
    elif failures <= looks[-1].failures:
        ahead = next(look for look in looks if failures <= look.failures)
        allowed = f"{ahead.failures:,} {'failure' if ahead.failures == 1 else 'failures'}"
        sentence = f"{counted}. The plan goes on to {ahead.trials:,} trials, and passes there with at most {allowed}"
        return StagedResult(False, short, None, None, sentence, ahead.trials - trials)
    else:
        sentence = f"{counted}. The plan allows no more than {looks[-1].failures:,} to fail, so it has ended"
        if trials != looks[-1].trials:
            return StagedResult(False, short, None, None, sentence, None)
        last = len(looks) - 1

    def p_value(rate: float) -> float:
        return staged.p_value(looks, last, failures, bound(rate))

    lower_bound = highest(lambda rate: p_value(rate) <= error, 0, 1)
    return StagedResult(
        passed, short and not passed, p_value(required.rate), lower_bound, sentence, 0 if passed else None
    )
