"""A planned campaign as a test order: in words, as a table, as JSON, and as a page to sign before the first trial."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from jamlab import __version__
from jamlab.files import to_json
from jamlab.fusion.axis import Axis
from jamlab.fusion.decision.plan_verdict import FIXED_BY_A_PLAN, PLAN_FORMAT
from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.decision.staged import Look
from jamlab.fusion.decision.verdict_text import assuming, listed, requirement_text
from jamlab.fusion.input import Records
from jamlab.fusion.records import Array, Stage
from jamlab.fusion.reporting.by_condition import ByCondition
from jamlab.pages import Page, Table


class Criterion(TypedDict):
    """At the level `sir`, at least `successes` of the new `trials` must succeed, over all days."""

    sir: float
    trials: int
    successes: int


class FalsePass(TypedDict):
    """The chance of passing if the stated steepness is wrong, and the requirement is just missed."""

    ceiling: float  # on the expected curve, with a ceiling at the required rate
    flat: float  # at the required rate everywhere, which is the worst that a curve of that direction can do


class Advice(NamedTuple):
    """One campaign, and its chance of demonstrating the requirements."""

    criteria: list[Criterion]  # by rising level; none if no further trial is needed, or if none can help
    days: int | None  # None where trials are independent
    looks: list[Look]  # of a campaign in stages
    mean_trials: float | None
    chance: float
    reached: bool  # whether that is the chance wanted; if not, this is the largest campaign tried
    false_pass: FalsePass | None = None

    @property
    def trials(self) -> int:
        """At all levels, over all days."""
        return sum(criterion["trials"] for criterion in self.criteria)


class AdviceSummary(TypedDict):
    """`trials` is None if no campaign has the chance wanted. Each of `levels` has `sir` and its `trials` a day.

    Each of `stages` has the `trials` by its end, and the most `failures` that pass there.
    """

    trials: int | None
    days: int | None
    levels: list[dict[str, float]]
    criterion: list[Criterion]
    stages: list[dict[str, int]]
    mean_trials: float | None
    chance: float | None
    false_pass: FalsePass | None


class PlanSummary(AdviceSummary):
    """What `Plan.to_dict` returns."""

    format: int
    unit: str | None
    condition: str | None
    requirements: list[dict[str, float]]
    assumptions: list[str]
    probability_of_meeting: float
    if_as_estimated: AdviceSummary | None
    without_assumption: AdviceSummary | None
    judged_by: dict[str, Any]  # what `fuse(plan=…)` reads
    warnings: list[str]
    settings: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """What `plan` advises. It prints as a test order."""

    settings: FusionSettings
    axis: Axis
    records: Records
    condition: str  # the values of the `by` columns
    reference: Stage | None  # the trials so far
    expected_from: str  # where the expected curve comes from
    expected_rates: Array  # at each requirement's level
    probability_of_meeting: float  # all requirements, in truth
    assumptions: list[str]
    advice: Advice | None
    as_estimated: Advice | None  # for the median curve, where no campaign serves all the curves that fit
    without_assumption: Advice | None  # where the settings state more than that the curve has no dip
    notes: list[str]

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each input file."""
        return self.records.files

    @property
    def warnings(self) -> list[str]:
        """Of reading the trials so far."""
        return list(map(str, self.records.flags))

    @property
    def order(self) -> Advice | None:
        """The campaign to carry out, if there is one."""
        for advice in (self.advice, self.as_estimated):
            if advice and advice.reached and advice.trials:
                return advice
        return None

    def to_dict(self) -> PlanSummary:
        """The plan as JSON values: the further `trials`, the `days`, the `levels`, the `criterion` and the `chance`."""
        pairs = zip(self.settings.requirements, self.expected_rates.tolist(), strict=True)
        return {
            "format": PLAN_FORMAT,
            **_summary(self.advice),
            "unit": self.axis.unit,
            "condition": self.condition or None,
            "requirements": [
                {"sir": level, "rate": rate, "confidence": confidence, "expected_rate": expected}
                for (level, rate, confidence), expected in pairs
            ],
            "assumptions": self.assumptions,
            "probability_of_meeting": self.probability_of_meeting,
            "if_as_estimated": self.as_estimated and _summary(self.as_estimated),
            "without_assumption": self.without_assumption and _summary(self.without_assumption),
            "judged_by": self._judged_by(),
            "warnings": self.warnings,
            "settings": self.settings.model_dump(mode="json"),
        }

    def __str__(self) -> str:
        lines = [f"For {', '.join(self.settings.by)} '{self.condition}':"] if self.condition else []
        return "\n".join([*lines, *self.requirement_lines(), *self.advice_lines(), *self.caution_lines()])

    __repr__ = __str__

    def requirement_lines(self) -> Iterator[str]:
        """What is required, in sentences."""
        for requirement, expected in zip(self.settings.requirements, self.expected_rates, strict=True):
            required = requirement_text(requirement, self.axis)
            yield f"{required}. The rate expected there, from {self.expected_from}, is {expected:.1%}."

    def advice_lines(self) -> Iterator[str]:
        """What to do, and what passes."""
        if self.advice is None:
            odds = f" with probability {1 - self.probability_of_meeting:.0%}" if self.probability_of_meeting else ""
            yield f"No number of trials has the chance wanted: the true rate falls short{odds}."
        elif self.advice.reached and not self.advice.trials:
            yield "The trials so far demonstrate it already."
        else:
            yield f"{'Plan' if self.advice.reached else 'Out of reach'}: {self._campaign(self.advice)}"
        if self.as_estimated:
            yield f"If the curve is as estimated: {self._campaign(self.as_estimated)}"
        if self.order:
            yield self._criterion(self.order)

    def caution_lines(self) -> Iterator[str]:
        """What the plan assumes, what that saves and risks, and how to judge it."""
        order = self.order
        yield f"The verdict will assume {assuming(self.assumptions)}."
        if order and order.false_pass:
            ceiling, flat = order.false_pass["ceiling"], order.false_pass["flat"]
            yield (
                f"If that steepness is wrong, a false pass has a chance of {ceiling:.0%} under a ceiling just below "
                f"the required rate, and of {flat:.0%} on a curve that is flat there."
            )
        if self.without_assumption:
            plain = self.without_assumption
            criterion = f" {self._criterion(plain)}" if plain.reached and plain.trials else ""
            yield f"With no assumption but that the curve has no dip: {self._campaign(plain)}{criterion}"
        yield from self.notes
        if order is None:
            return
        if self.reference:
            yield (
                "The trials so far count too. Adding trials after a look at them makes a false pass likelier than "
                "the confidence says; a plan in stages, fixed before the first trial, does not."
            )
        if not order.days:
            yield (
                "If the records will name days, plan with --days. Trials of a single day say nothing of other days, "
                "and pass only if `fuse` is told to --ignore the day."
            )
        judging = "After each stage, judge" if order.looks else "Carry out all of it, then judge"
        options = "--plan and the path of this plan's plan.json"
        if not order.looks:
            options += f", or {self._options()}"
        files = "the files that this plan was made from, the new trials' file" if self.files else "the trials' file"
        yield f"{judging} it: give `jamlab fuse` {files}, and {options}."

    def table(self, advice: Advice) -> Table:
        """The trials to make, and what passes."""
        if advice.looks:
            level = self.axis.text(advice.criteria[0]["sir"])
            rows: list[list[object]] = [[number, level, *look] for number, look in enumerate(advice.looks, 1)]
            return Table(["Stage", "Level", "Trials by its end", "Passes with failures up to"], rows)
        rows = []
        for criterion in advice.criteria:
            days = [criterion["trials"] // advice.days, advice.days] if advice.days else []
            rows.append([self.axis.text(criterion["sir"]), *days, criterion["trials"], criterion["successes"]])
        day_columns = ["Trials a day", "Days"] if advice.days else []
        return Table(["Level", *day_columns, "Trials", "Passes with successes from"], rows)

    def _campaign(self, advice: Advice) -> str:
        if not advice.trials:
            return "no further trial is needed." if advice.reached else "no level that can be tried speaks for it."
        places = [
            f"{each['trials'] // (advice.days or 1):,} at {self.axis.text(each['sir'])}" for each in advice.criteria
        ]
        details = listed(places)
        if advice.days:
            details += f" on each of {advice.days} {'days' if advice.days > 1 else 'day'}"
        trials = f"{advice.trials:,} {'further ' if self.reference else ''}trials ({details})"
        if advice.looks:
            level = self.axis.text(advice.criteria[0]["sir"])
            trials = f"up to {advice.trials:,} trials at {level}, in {len(advice.looks)} stages"
            trials += f" and {advice.mean_trials:,.0f} on average,"
        if advice.reached:
            return f"{trials} demonstrate it with a chance of {advice.chance:.0%}."
        return f"even {trials} do so with a chance of only {advice.chance:.0%}."

    def _criterion(self, advice: Advice) -> str:
        if advice.looks:
            stops = [f"after {look.trials:,} trials with {_at_most(look.failures)}" for look in advice.looks]
            return f"It passes {', or '.join(stops)}. It has failed at failure number {advice.looks[-1].failures + 1}."
        marks = [
            f"{each['successes']:,} of the {each['trials']:,} at {self.axis.text(each['sir'])}"
            for each in advice.criteria
        ]
        spread = " Fewer may do, if the failures are spread over the days." if advice.days else ""
        return f"It passes if at least {listed(marks)} succeed.{spread}"

    def _options(self) -> str:
        """Of `fuse`, for the same requirements and assumptions."""
        words = [f"--require={level:.12g}:{rate:g}:{sure:g}" for level, rate, sure in self.settings.requirements]
        stated = self.settings.model_dump(include=set(FIXED_BY_A_PLAN) - {"require"}, exclude_defaults=True)
        for key, value in stated.items():
            words.append(f"--{key.replace('_', '-')}")
            if value is not True:
                words.append(str(value))
        return shlex.join(words)

    def _judged_by(self) -> dict[str, Any]:
        fixed = self.settings.model_dump(mode="json", include=set(FIXED_BY_A_PLAN))
        fixed["require"] = [requirement._asdict() for requirement in self.settings.requirements]
        if self.order is None:
            return fixed
        totals = []
        for criterion in self.order.criteria:
            level = criterion["sir"]
            so_far = self.reference.trials[self.reference.levels == level].sum() if self.reference else 0
            totals.append([level, round(so_far) + criterion["trials"]])
        stages = [list(look) for look in self.order.looks]
        total = self.order.trials + (self.reference.size if self.reference else 0)
        return fixed | {"plan": {"unit": self.axis.unit, "trials": totals, "total": total, "stages": stages}}


class PlansByCondition(ByCondition[Plan]):
    """What `plan(by=…)` returns: a plan for each value of the columns named."""


def _at_most(failures: int) -> str:
    if not failures:
        return "no failure"
    return f"at most {failures:,} {'failure' if failures == 1 else 'failures'}"


def _summary(advice: Advice | None) -> AdviceSummary:
    order = advice if advice and advice.reached else Advice([], None, [], None, 0.0, False)
    return {
        "trials": order.trials if order.reached else None,
        "days": order.days,
        "levels": [{"sir": each["sir"], "trials": each["trials"] // (order.days or 1)} for each in order.criteria],
        "criterion": [each.copy() for each in order.criteria],
        "stages": [look._asdict() for look in order.looks],
        "mean_trials": order.mean_trials,
        "chance": advice.chance if advice else None,
        "false_pass": order.false_pass,
    }


def plan_page(plan: Plan) -> Page:
    """The test order on one sheet, and then what it rests on."""
    names = ", ".join(Path(name).name for name in plan.files)
    title = f"Test order, from {names}" if names else "Test order"
    page = Page(f"{title}: {plan.condition}" if plan.condition else title)
    with page.sheet():
        for line in plan.requirement_lines():
            page.paragraph(line)
        page.note(" ".join(plan.advice_lines()), "good" if plan.advice and plan.advice.reached else "bad")
        if plan.order:
            page.add_table(plan.table(plan.order), "trials")
        for line in plan.caution_lines():
            page.paragraph(line)
        if plan.order:
            page.signature("For the trials, the pass criterion and the assumptions above, before the first trial.")
    plain = plan.without_assumption
    if plain and plain.reached and plain.trials:
        page.heading("The trials with no assumption")
        page.add_table(plan.table(plain), "trials-with-no-assumption")
    for warning in plan.warnings:
        page.note(warning, "warning")
    page.heading("Data and settings")
    for name, digest in plan.files.items():
        page.paragraph(f"{Path(name).name}, SHA-256 {digest}")
    changed = plan.settings.model_dump(exclude_defaults=True, exclude={"require"}) | {"seed": plan.settings.seed}
    page.code(to_json({"jamlab": __version__, "settings": changed}, indent=2))
    return page
