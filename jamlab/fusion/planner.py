"""`plan`: from a simulation, the trials so far or an assumed curve, to a test order.

This module settles which curves to expect and which plans to set side by side. `decision.sample_size` finds each.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, overload

import numpy as np
from pydantic import Field, field_validator, model_validator
from scipy import special

from jamlab.errors import InputError, RunError
from jamlab.fusion.analysis import arranged_conditions
from jamlab.fusion.axis import Axis
from jamlab.fusion.curves import BoundedCurves, Family
from jamlab.fusion.decision.assumptions import WAYS, Assumption
from jamlab.fusion.decision.exact_test import Counts
from jamlab.fusion.decision.further_trials import MOST_DAYS, MOST_TRIALS, TRIALS_A_DAY
from jamlab.fusion.decision.sample_size import Planner, flat_at, growing, with_ceiling
from jamlab.fusion.decision.settings import MAX_STAGES, FusionSettings, VerdictSettings
from jamlab.fusion.input import Input, Records, read_records
from jamlab.fusion.methods import find_method
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import MAX_FITTED_LEVELS, Array, Stage, has_curve
from jamlab.fusion.reporting.plan import Advice, Criterion, FalsePass, Plan, PlansByCondition
from jamlab.fusion.scatter import discounted, scatter_of
from jamlab.fusion.settings import FitSettings, Probability
from jamlab.fusion.trust_order import is_simulated

_MOST_DRAWS = 2500  # of the expected curve
# The options that mean nothing for an assumed curve.
_ABOUT_DATA = ({*FusionSettings.model_fields} - {*VerdictSettings.model_fields}) | {*FitSettings.model_fields}
_ABOUT_DATA -= {"unit", "log", "link", "floor", "ceiling", "direction", "seed"}


class PlanSettings(FusionSettings):
    """Everything that `plan` takes."""

    chance: Probability = 0.8  # of demonstrating every requirement
    inflection: float | None = None  # of an assumed curve
    steepness: float | None = None
    day_sd: float | None = Field(default=None, ge=0)  # of the expected curve's shift from day to day
    days: int | None = Field(default=None, ge=2, le=MOST_DAYS)  # one day says nothing of others
    trials_a_day: int | None = Field(default=None, ge=1, le=MOST_TRIALS)  # at each level
    levels: tuple[float, ...] = Field(default=(), max_length=1000)  # those that can be tried; by default any
    stages: int = Field(default=1, ge=1, le=MAX_STAGES)  # after each of which the campaign may stop

    @property
    def states_days(self) -> bool:
        """Whether the user says that the trials will be made on several days."""
        return bool(self.days or self.trials_a_day or self.day_sd)

    @field_validator("levels", mode="before")
    @classmethod
    def _one_level_or_several(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _can_be_planned(self) -> Self:
        assumed = self.inflection is not None
        staged = self.stages > 1
        if not self.require:
            raise ValueError("give a requirement to plan for, with --require")
        if assumed != bool(self.steepness):
            raise ValueError("an assumed curve needs both --inflection and a --steepness other than 0")
        if self.days and self.trials_a_day:
            raise ValueError("give --days or --trials-a-day; the plan finds the other")
        if self.accept_borrowed:
            raise ValueError("the plan is for the reference's own trials: --accept-borrowed is not taken")
        if self.at:
            raise ValueError("--at is not taken; name the levels that can be tried with --level")
        if self.plan:
            raise ValueError("--plan is for `fuse`, which judges by a plan")
        if self.log and any(level is not None and level <= 0 for level in (*self.levels, self.inflection)):
            raise ValueError("on a log axis, levels must be positive")
        if staged and len(self.requirements) > 1:
            raise ValueError("a plan in stages is for one requirement; plan each by itself")
        if staged and self.states_days:
            raise ValueError("a plan in stages is exact for independent trials only, so it takes no days")
        return self


@overload
def plan(
    data: "Input | None" = ..., *, by: None = ..., ray: bool | None = ..., address: str | None = ..., **options: Any
) -> Plan: ...
@overload
def plan(
    data: "Input", *, by: str | Sequence[str], ray: bool | None = ..., address: str | None = ..., **options: Any
) -> PlansByCondition: ...
def plan(
    data: "Input | None" = None,
    *,
    by: str | Sequence[str] | None = None,
    ray: bool | None = None,
    address: str | None = None,
    **options: Any,
) -> Plan | PlansByCondition:
    """Find the fewest further field trials that are likely to demonstrate the requirements, and what passes.

    They are judged by the same test as in `fuse`, together with the field's trials so far.

    Args:
        data: A simulation, the trials so far, or both, as `fuse` takes them. Their fit is the curve to expect,
            unless one is assumed.
        by: Columns whose values each get a plan of their own.
        ray: Whether to fit and to simulate in Ray tasks; by default only a long job does.
        address: A Ray cluster to join.
        **options: `require`, the assumptions and the other options of `fuse`; the `chance` wanted (0.8); an assumed
            curve's `inflection` and `steepness`; the `levels` that can be tried; `day_sd`, and `days` or
            `trials_a_day`; and the number of `stages` after which the campaign may stop.

    Returns:
        The plan, which prints as a test order and has `to_dict()`; with `by`, a mapping to each condition's plan.
    """
    settings = PlanSettings.parse(options | {"by": by} if by else options)
    executor = Executor(ray, address)
    if data is None:
        if settings.inflection is None:
            raise InputError("give a simulation, the trials so far, or an assumed curve's --inflection and --steepness")
        if idle := sorted(settings.model_fields_set & _ABOUT_DATA):
            raise InputError(f"--{idle[0].replace('_', '-')} describes trials or their fit, and no trials were given")
        return _plan([], Records(unit=settings.unit), "", settings, executor)
    records = read_records(data, settings, for_verdict=True)
    conditions = arranged_conditions(records, settings)
    plans = {name: _plan(stages, records, name, settings, executor) for name, stages in conditions.items()}
    return PlansByCondition(plans) if settings.by else plans[""]


def _plan(stages: list[Stage], records: Records, condition: str, settings: PlanSettings, executor: Executor) -> Plan:
    axis = Axis(records.unit, settings.log)
    has_trials_so_far = bool(stages) and (settings.names_reference or not is_simulated(stages[-1]))
    if has_trials_so_far and settings.stages > 1:
        raise InputError(
            f"a plan in stages is fixed before the first trial, and '{stages[-1].name}' has some; "
            "plan from a simulation alone, or from an assumed curve"
        )
    placed = [axis.placed(stage) for stage in stages]
    others = placed[:-1] if has_trials_so_far else placed
    so_far = Counts.of(placed[-1] if has_trials_so_far else None)
    required = [each._replace(level=float(axis.position(each.level))) for each in settings.requirements]
    expected, expected_from = _expected(placed, axis, settings, executor)
    if settings.least_steepness is not None and settings.direction == "auto":
        settings = settings.model_copy(update={"direction": WAYS[-1 if np.median(expected.beta) > 0 else 1]})
    assumption = Assumption.of(settings, others[-1] if others else None)
    possible = np.unique(axis.position(settings.levels))
    planner = Planner(so_far, required, assumption, expected, possible, axis, settings.chance, settings.seed)

    rates = expected.rates([each.level for each in required])
    margins = np.min(rates - np.array([[each.rate] for each in required]), axis=0)
    probability_of_meeting = float(np.mean(margins >= 0))
    advice = as_estimated = without_assumption = None
    if planner.demonstrates(so_far) or probability_of_meeting >= settings.chance:
        advice = _advice(planner, settings, executor)
    if margins.size > 1 and not (advice and advice.reached) and probability_of_meeting > 0.5:
        # No campaign serves all the curves that fit, so plan for the 2% of them around the median.
        middle = np.argsort(margins)[round(0.49 * margins.size) : round(0.51 * margins.size) + 1]
        planner = replace(planner, expected=expected.take(middle))
        as_estimated = _advice(planner, settings, executor)
    ordered = as_estimated or advice
    if assumption.direction and ordered:
        without_assumption = _plain_advice(replace(planner, assumption=Assumption()), settings, executor)

    by_days = so_far.by_days or settings.states_days
    sampling = "the days are a random sample of all" if by_days else "the trials are independent"
    return Plan(
        settings=settings,
        axis=axis,
        records=records,
        condition=condition,
        reference=stages[-1] if has_trials_so_far else None,
        expected_from=expected_from,
        expected_rates=np.median(rates, axis=1),
        probability_of_meeting=probability_of_meeting,
        assumptions=[sampling, *assumption.clauses(axis)],
        advice=advice,
        as_estimated=as_estimated,
        without_assumption=without_assumption,
        notes=_notes(assumption, others, ordered, without_assumption),
    )


def _advice(planner: Planner, settings: PlanSettings, executor: Executor) -> Advice:
    if planner.demonstrates(planner.so_far):
        return Advice([], None, [], None, 1.0, True)
    if settings.stages > 1:
        campaign = planner.in_stages(settings.stages)
    elif planner.so_far.by_days or settings.states_days:
        campaign = planner.over_days(_sizes(settings), executor)
    else:
        campaign = planner.independent()
    reached = planner.reaches(campaign.chance)
    false_pass: FalsePass | None = None
    if reached and planner.assumption.is_steep:
        rate = max(each.rate for each in planner.requirements)
        false_pass = {
            "ceiling": planner.chance_under(campaign, with_ceiling(planner.expected, rate)),
            "flat": planner.chance_under(campaign, flat_at(planner.expected, rate)),
        }
    criteria: list[Criterion] = [
        {"sir": planner.axis.shown(level), "trials": trials, "successes": successes}
        for level, trials, successes in campaign.blocks
        if trials
    ]
    looks = list(campaign.looks)
    return Advice(criteria, campaign.days, looks, campaign.mean_trials, campaign.chance, reached, false_pass)


def _plain_advice(planner: Planner, settings: PlanSettings, executor: Executor) -> Advice:
    """With no direction a requirement between two levels needs trials at both, which cannot be staged."""
    if planner.possible.size and planner.requirements[0].level not in planner.possible:
        settings = settings.model_copy(update={"stages": 1})
    return _advice(planner, settings, executor)


def _sizes(settings: PlanSettings) -> list[tuple[int, int]]:
    """Days and trials a day, from the smallest campaign to the largest."""
    if settings.days:
        return [(settings.days, trials) for trials in growing(MOST_TRIALS // settings.days, 0.05)]
    return [(days, settings.trials_a_day or TRIALS_A_DAY) for days in growing(MOST_DAYS, 0.05)[1:]]


def _notes(assumption: Assumption, others: list[Stage], advice: Advice | None, plain: Advice | None) -> list[str]:
    if not (advice and advice.reached and advice.trials):
        return []
    if assumption.is_steep and plain and plain.criteria == advice.criteria:
        if assumption.source:
            return [
                f"The steepness saves no trial here, since '{assumption.source.name}' shows too little of it. "
                "It takes thousands of simulated trials a level, at the required level and at harder ones."
            ]
        return ["The steepness saves no trial here, so leave it out. A plan relies on no more than its curve has."]
    if assumption.source and not assumption.is_steep:
        return [f"No steepness is taken from '{assumption.source.name}', which does not clearly run one way."]
    if others and not assumption.is_steep:
        return [f"If the field is nearly as steep as '{others[-1].name}', --steepness-share may save trials."]
    return []


def _expected(stages: list[Stage], axis: Axis, settings: PlanSettings, executor: Executor) -> tuple[BoundedCurves, str]:
    """The curves that a campaign may meet, and in words where they come from."""
    if settings.inflection is not None and settings.steepness:
        middle = float(axis.position(settings.inflection))
        curves = _curves(np.array([settings.steepness * middle]), -settings.steepness, Family.of(settings))
        source = "the assumed curve"
    else:
        curves = _fitted(stages, settings, executor) if has_curve(stages) else _at_one_level(stages[-1], axis, settings)
        stride = math.ceil(curves.alpha.size / _MOST_DRAWS)
        curves = curves.take(np.arange(0, curves.alpha.size, stride))
        first_required = float(axis.position(settings.requirements[0].level))
        curves = _with_measured_spread(curves, stages[-1], first_required)
        source = f"the curve of '{stages[-1].name}'"
    if settings.day_sd is None:
        return curves, source
    if curves.spread is not None:
        raise InputError(f"--day-sd is not taken, since the days of '{stages[-1].name}' show their own scatter")
    if not curves.beta.all():
        raise InputError("--day-sd shifts a curve, and trials at one level give none; assume one with --inflection")
    return replace(curves, spread=settings.day_sd * np.abs(curves.beta)), source


def _fitted(stages: list[Stage], settings: PlanSettings, executor: Executor) -> BoundedCurves:
    fit = find_method(settings.method)([stage.coarsened(MAX_FITTED_LEVELS) for stage in stages], settings, executor)
    curves = fit.curves
    if not isinstance(curves, BoundedCurves):
        raise InputError(f"method: a plan rests on robust, reference-only or pooled, not on {settings.method}")
    if not fit.diagnostics.passed:
        raise RunError(f"the fit to plan from {fit.diagnostics.shortfall}")
    return curves


def _at_one_level(stage: Stage, axis: Axis, settings: PlanSettings) -> BoundedCurves:
    """Flat curves through the rate's posterior under Jeffreys's prior. They say nothing of other levels."""
    level = axis.shown(stage.levels[0])
    if {*settings.levels, *(each.level for each in settings.requirements)} != {level} or settings.least_steepness:
        raise InputError(
            f"every trial is at {axis.text(level)}, so there is no curve to expect at other levels; "
            "assume one with --inflection and --steepness"
        )
    counted = discounted(stage)
    shares = (np.arange(_MOST_DRAWS) + 0.5) / _MOST_DRAWS
    rates = special.betaincinv(counted.successes[0] + 0.5, counted.failures[0] + 0.5, shares)
    return _curves(-special.logit(np.clip(rates, 1e-12, 1 - 1e-12)), 0.0, Family())


def _with_measured_spread(curves: BoundedCurves, stage: Stage, level: float) -> BoundedCurves:
    """Where the fit gave the days no effects of their own. Its curves are then the mean over the days already."""
    scatter = scatter_of(stage)
    if scatter is None or curves.spread is not None:
        return curves
    return curves.with_group_effects(scatter.certainty * scatter.spread, level)


def _curves(alpha: Array, beta: float, family: Family) -> BoundedCurves:
    betas, floors, ceilings = (np.full(alpha.shape, value) for value in (beta, family.floor, family.ceiling))
    return BoundedCurves(alpha, betas, family, floors, ceilings)
