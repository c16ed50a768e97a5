"""`plan`: from the trials so far, or an assumed curve, to the campaign that is likely to demonstrate a requirement."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from jamlab.errors import InputError, RunError
from jamlab.fusion.analysis import arranged_conditions
from jamlab.fusion.axis import Axis
from jamlab.fusion.curves import BoundedCurves, Family
from jamlab.fusion.decision.further_trials import MOST_DAYS, MOST_TRIALS, TRIALS_A_DAY
from jamlab.fusion.decision.planning import TOLERANCE, Campaign, Simulation, Truth, growing, smallest
from jamlab.fusion.decision.settings import FusionSettings, Requirement, RequirementSettings
from jamlab.fusion.decision.verdict import STATED_SIGNS
from jamlab.fusion.designs import Days, StageDesign, TrueCurve
from jamlab.fusion.methods import find_method
from jamlab.fusion.parallel import Executor
from jamlab.fusion.reading import Input, read_records
from jamlab.fusion.records import MAX_FITTED_LEVELS, Array, Stage
from jamlab.fusion.reporting.plan import Advice, Plan
from jamlab.fusion.scatter import scatter_of
from jamlab.fusion.settings import Probability

_CURVE_TRIALS = {False: 10, True: 5}  # at a second level, in all or on each day, since `fuse` draws a curve
_ABOUT_DATA = {*FusionSettings.model_fields} - {*RequirementSettings.model_fields}
_ABOUT_DATA -= {"unit", "log", "link", "floor", "ceiling", "direction", "seed"}


class PlanSettings(FusionSettings):
    """Everything that `plan` takes."""

    chance: Probability = 0.8  # of demonstrating every requirement
    inflection: float | None = None  # of an assumed curve
    steepness: float | None = None
    day_sd: float | None = Field(default=None, ge=0)  # of the assumed curve's shift from day to day
    days: int | None = Field(default=None, ge=1, le=MOST_DAYS)
    trials_a_day: int | None = Field(default=None, ge=1, le=MOST_TRIALS)  # at each level
    levels: tuple[float, ...] = Field(default=(), max_length=1000)  # those that can be tried; by default any

    @field_validator("levels", mode="before")
    @classmethod
    def _one_level_or_several(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _can_be_planned(self) -> Self:
        assumed = self.inflection is not None
        refusals = {
            "give a requirement to plan for, with --require": not self.require,
            "an assumed curve needs both --inflection and a --steepness other than 0": assumed != bool(self.steepness),
            "--day-sd describes an assumed curve; data show their own": self.day_sd is not None and not assumed,
            "give --days or --trials-a-day; the plan finds the other": self.days and self.trials_a_day,
            "plan one condition at a time: --by is not taken": self.by,
            "the plan is for the reference's own trials: --accept-borrowed is not taken": self.accept_borrowed,
            "--at is not taken; name the levels that can be tried with --level": self.at,
            "on a log axis, levels must be positive": self.log and min((*self.levels, self.inflection or 1)) <= 0,
        }
        if problem := next((message for message, applies in refusals.items() if applies), None):
            raise ValueError(problem)
        return self


@dataclass(frozen=True, eq=False)
class _FittedTruth:
    """Each campaign meets one of the curves that fit the data."""

    curves: BoundedCurves
    spread: float  # of the days' effects in scores, where the curves have none of their own
    among: NDArray[np.intp]  # the indices of the draws to choose from

    def __call__(self, levels: Array, campaigns: int, days: int, random: np.random.Generator) -> Array:
        curves, chosen = self.curves, random.choice(self.among, (campaigns, 1, 1))
        alpha, beta, floor, ceiling = (
            each.ravel()[chosen] for each in (curves.alpha, curves.beta, curves.floor, curves.ceiling)
        )
        spread = self.spread if curves.spread is None else curves.spread.ravel()[chosen]
        scores = spread * random.standard_normal((campaigns, days, 1)) - alpha - beta * levels
        return floor + (ceiling - floor) * Family(curves.family.link).rate(scores)


def plan(data: "Input | None" = None, *, ray: bool | None = None, address: str | None = None, **options: Any) -> Plan:
    """Find the fewest further reference trials that are likely to demonstrate the requirements.

    Campaigns are simulated and judged by the same test as in `fuse`, together with the reference's trials so far.

    Args:
        data: The trials so far, as `fuse` takes them. Their fit is the truth to plan for, unless a curve is assumed.
        ray: Whether to simulate in Ray tasks; by default only a long search does.
        address: A Ray cluster to join.
        **options: `require` and the other options of `fuse`; the `chance` wanted (0.8); an assumed curve's
            `inflection`, `steepness` and `day_sd`; the `levels` that can be tried; and `days` or `trials_a_day`.

    Returns:
        The plan, which prints as sentences and has `to_dict()`.
    """
    settings, executor = PlanSettings.parse(options), Executor(ray, address)
    if data is None and settings.inflection is None:
        raise InputError("give the trials so far, or assume a curve with --inflection and --steepness")
    if data is None and (idle := sorted(settings.model_fields_set & _ABOUT_DATA)):
        raise InputError(f"--{idle[0].replace('_', '-')} describes trials or their fit, and no trials were given")
    records = None if data is None else read_records(data, settings)
    axis = Axis(records.unit if records else settings.unit, settings.log)
    stages = [axis.placed(stage) for stage in arranged_conditions(records, settings)[""]] if records else []
    reference = stages[-1] if stages else None
    required = [Requirement(float(axis.position(level)), *rest) for level, *rest in settings.requirements]
    positions = np.array([each.level for each in required])
    truth, rates = (_assumed if settings.inflection is not None else _fitted)(
        settings, stages, axis, positions, executor
    )
    meets = np.all(rates >= np.array([[each.rate] for each in required]), axis=0)
    grouped = bool(settings.days or settings.trials_a_day or settings.day_sd or (reference and scatter_of(reference)))
    levels = _levels_to_try(positions, np.sort(axis.position(settings.levels)))
    second = [] if stages or levels.size > 1 else [_second_level(settings, axis, levels[0])]
    direction = STATED_SIGNS[settings.direction]
    simulation = Simulation(reference, required, direction, truth, np.append(levels, second), grouped, settings.seed)
    campaigns = _campaigns(settings, grouped, levels.size, len(second))

    def advice(simulation: Simulation) -> Advice:
        campaign, chance = smallest(simulation, campaigns, settings.chance, executor)
        shown = [float(f"{level:.12g}") for level in axis.level(simulation.levels)]
        at = sorted(zip(shown, campaign.trials, strict=True))
        return Advice(dict(at), campaign.days if grouped else None, chance, chance >= settings.chance - TOLERANCE)

    found = as_estimated = None
    if reference and simulation.demonstrates(reference):
        found = Advice({}, None, 1.0, True)
    elif meets.mean() >= settings.chance:
        found = advice(simulation)
    if isinstance(truth, _FittedTruth) and not (found and found.reached) and meets.mean() > 0.5:
        middle = np.argsort(rates.min(axis=0))[round(0.49 * meets.size) : round(0.51 * meets.size) + 1]
        as_estimated = advice(replace(simulation, truth=replace(truth, among=middle)))
    read = (records.files, list(map(str, records.flags)), records.links) if records else ({}, [], set())
    return Plan(settings, axis, reference, np.median(rates, axis=1), float(meets.mean()), found, as_estimated, *read)


def _assumed(settings: PlanSettings, _: list[Stage], axis: Axis, positions: Array, __: Executor) -> tuple[Truth, Array]:
    """The truth, and its success rates over all days, shaped (requirement, curve)."""
    inflection, days = float(axis.position(settings.inflection or 0)), Days(count=1, sd=settings.day_sd or 0)
    stage = StageDesign(
        name="assumed", inflection=inflection, steepness=settings.steepness, levels=(0,), trials=1, days=days
    )
    curve = TrueCurve(stage, Family.of(settings))
    return curve.day_rates, curve.rates(positions)[:, None]


def _fitted(
    settings: PlanSettings, stages: list[Stage], _: Axis, positions: Array, executor: Executor
) -> tuple[Truth, Array]:
    fit = find_method(settings.method)([stage.coarsened(MAX_FITTED_LEVELS) for stage in stages], settings, executor)
    if not isinstance(fit.curves, BoundedCurves):
        raise InputError(f"method: a plan rests on robust, reference-only or pooled, not on {settings.method}")
    if not fit.diagnostics.passed:
        raise RunError(f"the fit to plan from {fit.diagnostics.shortfall}")
    scatter = scatter_of(stages[-1])
    spread = scatter.certainty * scatter.spread * fit.curves.family.per_logit if scatter else 0.0
    return _FittedTruth(fit.curves, spread, np.arange(fit.curves.alpha.size)), fit.curves.rates(positions)


def _levels_to_try(required: Array, possible: Array) -> Array:
    """A trial tells most at the required level itself, and failing that at the nearest level on each side."""
    if not possible.size:
        return np.unique(required)
    nearest = np.searchsorted(possible, required, "right") - 1, np.searchsorted(possible, required)
    return np.unique(possible[np.clip(nearest, 0, possible.size - 1)])


def _second_level(settings: PlanSettings, axis: Axis, first: float) -> float:
    """As near the assumed curve's middle as can be."""
    middle, width = float(axis.position(settings.inflection or 0)), 1 / (settings.steepness or 1)
    choices = axis.position(settings.levels) if settings.levels else np.array([middle, middle - width])
    if not (choices := choices[choices != first]).size:
        raise InputError("levels: give at least two, since `fuse` draws a curve")
    return float(choices[np.abs(choices - middle).argmin()])


def _campaigns(settings: PlanSettings, grouped: bool, levels: int, second_levels: int) -> list[Campaign]:
    if grouped and not settings.days:
        sizes = [(days, settings.trials_a_day or TRIALS_A_DAY) for days in growing(MOST_DAYS, 0.12)]
    else:
        days = settings.days or 1
        sizes = [(days, trials) for trials in growing(MOST_TRIALS // days, 0.12 if grouped else 0.03)]
    return [Campaign(days, (trials,) * levels + (_CURVE_TRIALS[grouped],) * second_levels) for days, trials in sizes]
