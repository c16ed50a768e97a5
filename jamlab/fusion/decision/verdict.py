"""The verdict on a requirement.

"Demonstrated" and "not met" rest on the exact test of the reference's own trials. Borrowing can hide a bias too small
to detect, and a fitted curve can hide a misfit, so the fused curve decides only whether the rest "rests on borrowed
data". This module finds the facts, and `verdict_text` words them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, TypedDict

import numpy as np

from jamlab.fusion.axis import Axis
from jamlab.fusion.decision import exact_test, plan_verdict
from jamlab.fusion.decision.assumptions import SIGNS, Assumption
from jamlab.fusion.decision.curve_answers import probability_of_meeting
from jamlab.fusion.decision.exact_test import Counts, Side
from jamlab.fusion.decision.further_trials import Further, TippingPoint, flawless_trials_needed, tipping_point
from jamlab.fusion.decision.settings import Requirement, VerdictSettings
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.records import Stage, direction_of, pool
from jamlab.fusion.trust_order import is_simulated

Status = Literal["demonstrated", "rests on borrowed data", "not demonstrated", "not met", "withheld"]
DEMONSTRATED: Status = "demonstrated"
BORROWED: Status = "rests on borrowed data"
UNDECIDED: Status = "not demonstrated"
NOT_MET: Status = "not met"
WITHHELD: Status = "withheld"

MOST_LISTED_LEVELS = 100  # of those tried, at which the requirement is judged too


class LevelRow(TypedDict):
    """A level that the test used. `bound` is the highest rate there if the requirement is just missed."""

    sir: float
    successes: int
    trials: int
    bound: float


class Days(TypedDict):
    """How many days a verdict rests on, and the share of bad days that so many good ones cannot rule out."""

    count: int
    bad_share: float


class Verdict(TypedDict):
    """The judgement of one requirement: `rate` at the level `sir`, with `confidence`. `text` says it in words."""

    status: Status
    sir: float
    rate: float
    confidence: float
    lower_bound: float | None  # the highest rate that the exact test demonstrates there
    p_value: float | None  # of the test for at least the rate
    p_value_of_less: float | None  # of the test for less
    reference_probability: float  # 1 - p_value: the confidence that the reference's own trials give
    probability: float | None  # that the fused curve meets the requirement
    borrowed: bool  # whether the status rests on the fused curve
    in_simulation: bool
    demonstrated_at: list[float]  # the tried levels at which the exact test demonstrates the rate
    levels: list[LevelRow]
    days: Days | None
    assumptions: list[str]
    objection: str | None  # how the reference's trials speak against those
    tipping_point: TippingPoint | None
    next_trials: Further
    text: str


class Judge:
    """Judges requirements on one condition's `stages`, which are placed on `axis`, the reference last."""

    def __init__(
        self, stages: Sequence[Stage], fit: Fit | None, axis: Axis, settings: VerdictSettings, named: bool
    ) -> None:
        """`named` says whether the user chose the reference. A simulation is judged only then."""
        self.stages = list(stages)
        self.reference = stages[-1]
        self.fit = fit
        self.axis = axis
        self.settings = settings
        self.simulated = is_simulated(self.reference)
        self.lacks_field_trials = self.simulated and not named

    @cached_property
    def assumption(self) -> Assumption:
        """What the user stated about the curve."""
        return Assumption.of(self.settings, self.stages[-2] if len(self.stages) > 1 else None)

    @cached_property
    def counts(self) -> Counts:
        """The reference's trials, as the exact test takes them."""
        return Counts.of(self.reference)

    @cached_property
    def listed_levels(self) -> list[float]:
        """The tried levels at which the requirement is judged too."""
        levels = self.reference.levels
        chosen = np.linspace(0, levels.size - 1, min(levels.size, MOST_LISTED_LEVELS))
        return levels[chosen.round().astype(int)].tolist()

    def placed(self, requirement: Requirement) -> Requirement:
        """The requirement with a position on the axis for its level."""
        return requirement._replace(level=float(self.axis.position(requirement.level)))

    def status(self, requirement: Requirement) -> Status:
        """The verdict alone, which takes far less work than all its facts."""
        if self.lacks_field_trials:
            return UNDECIDED
        if self.fit and not self.fit.diagnostics.passed:
            return WITHHELD
        required = self.placed(requirement)
        if self.settings.plan:
            return self._status_by_plan(required)
        return self._status_by_test(required)

    def facts(self, requirement: Requirement) -> Verdict:
        """The verdict, with an empty `text`."""
        required = self.placed(requirement)
        verdict: Verdict = {
            "status": self.status(requirement),
            "sir": requirement.level,
            "rate": required.rate,
            "confidence": required.confidence,
            "lower_bound": None,
            "p_value": None,
            "p_value_of_less": None,
            "reference_probability": 0.0,
            "probability": probability_of_meeting(self.fit.curves, *required[:2]) if self.fit else None,
            "borrowed": False,
            "in_simulation": self.simulated and not self.lacks_field_trials,
            "demonstrated_at": [],
            "levels": [],
            "days": None,
            "assumptions": [],
            "objection": None,
            "tipping_point": None,
            "next_trials": {"trials": 0, "days": None},
            "text": "",
        }
        if self.lacks_field_trials:
            verdict["next_trials"] = flawless_trials_needed(Counts.of(None), required, Assumption())
            return verdict
        if self.settings.plan and self.settings.plan.stages:
            self._add_staged_result(verdict, required)
        elif not self.departure:
            self._add_test_result(verdict, required)
        if verdict["p_value"] is not None:
            verdict["reference_probability"] = 1 - verdict["p_value"]
        verdict["assumptions"] = self._assumptions(verdict)
        verdict["objection"] = self.assumption.objection(self.reference, required, self.axis)
        return verdict

    @cached_property
    def departure(self) -> str | None:
        """From a plan without stages."""
        plan = self.settings.plan
        return plan_verdict.departure(plan, self.reference, self.axis) if plan and not plan.stages else None

    def staged_result(self, required: Requirement) -> plan_verdict.StagedResult:
        """Where a campaign stands whose plan has stages."""
        assert self.settings.plan is not None
        return plan_verdict.judge_stages(self.settings.plan, self.reference, required, self.assumption, self.axis)

    def shows(self, required: Requirement) -> bool:
        """Whether the exact test shows at least the rate."""
        return bool(exact_test.passes(self.assumption.sides(self.counts, required), *required[1:]))

    def refutes(self, required: Requirement) -> bool:
        """Whether the exact test shows less than the rate."""
        against = self.assumption.side_against(self.counts, required)
        return bool(exact_test.passes([against], 1 - required.rate, required.confidence))

    def _status_by_test(self, required: Requirement) -> Status:
        shown = self.shows(required)
        refuted = self.refutes(required)
        if shown and refuted:  # which only trials that run against the stated direction can do
            return UNDECIDED
        if shown:
            return DEMONSTRATED
        if refuted:
            return NOT_MET
        if not self.settings.plan and self._borrowed_support(required) >= required.confidence:
            return DEMONSTRATED if self.settings.accept_borrowed else BORROWED
        return UNDECIDED

    def _status_by_plan(self, required: Requirement) -> Status:
        assert self.settings.plan is not None
        if not self.settings.plan.stages:
            return UNDECIDED if self.departure else self._status_by_test(required)
        result = self.staged_result(required)
        # The stages take trials to be independent. Days must pass their allowance too.
        by_days = self.counts.by_days
        if result.passed and (not by_days or self.shows(required)):
            return DEMONSTRATED
        if result.falls_short and (not by_days or self.refutes(required)):
            return NOT_MET
        return UNDECIDED

    def _borrowed_support(self, required: Requirement) -> float:
        """The fused curve speaks only where some stage was tried, in a known direction, and not against the trials."""
        if self.fit is None or self.fit.borrowed_trials == 0 or len(self.stages) == 1:
            return 0.0
        if not direction_of(self.stages, self.settings.direction)[1]:
            return 0.0
        together = pool(self.stages)
        nearest = float(np.clip(required.level, together.levels[0], together.levels[-1]))
        if nearest != required.level and np.sign(required.level - nearest) != SIGNS[self.settings.direction]:
            return 0.0
        for stage in (together, self.reference):
            if np.interp(required.level, stage.levels, stage.successes / stage.trials) < required.rate:
                return 0.0
        return probability_of_meeting(self.fit.curves, nearest, required.rate)

    def _add_test_result(self, verdict: Verdict, required: Requirement) -> None:
        _, rate, confidence = required
        sides = self.assumption.sides(self.counts, required)
        shown = self.shows(required)
        verdict["p_value"] = float(exact_test.p_value(sides, rate))
        verdict["lower_bound"] = _lower_bound(sides, required)
        verdict["borrowed"] = not shown and verdict["status"] in (DEMONSTRATED, BORROWED)
        against = self.assumption.side_against(self.counts, required)
        verdict["p_value_of_less"] = float(exact_test.p_value([against], 1 - rate))
        passing = [level for level in self.listed_levels if self.shows(required._replace(level=level))]
        verdict["demonstrated_at"] = [self.axis.shown(level) for level in passing]
        if verdict["status"] == NOT_MET:
            verdict["days"] = _days([against], 1 - rate, confidence)
        else:
            verdict["days"] = _days(sides, rate, confidence)
            verdict["levels"] = self._level_rows(sides, required)
        if not shown:
            verdict["next_trials"] = flawless_trials_needed(self.counts, required, self.assumption)
        if not shown and verdict["status"] in (UNDECIDED, BORROWED) and not self.settings.plan:
            verdict["tipping_point"] = tipping_point(self.stages, self.counts, required, self.assumption, self.axis)

    def _add_staged_result(self, verdict: Verdict, required: Requirement) -> None:
        result = self.staged_result(required)
        verdict["p_value"] = result.p_value
        verdict["lower_bound"] = result.lower_bound
        verdict["next_trials"] = {"trials": result.further_trials, "days": None}
        if self.counts.by_days:
            sides = self.assumption.sides(self.counts, required)
            verdict["days"] = _days(sides, *required[1:])
            if result.p_value is not None and result.lower_bound is not None:
                verdict["p_value"] = max(result.p_value, float(exact_test.p_value(sides, required.rate)))
                verdict["lower_bound"] = min(result.lower_bound, _lower_bound(sides, required))

    def _level_rows(self, sides: Sequence[Side], required: Requirement) -> list[LevelRow]:
        rows: dict[float, LevelRow] = {}
        for side in sides:
            bounds = side.bounds(required.rate)
            for index in range(min(side.levels_needed(*required[1:]), MOST_LISTED_LEVELS)):
                rows[side.levels[index]] = {
                    "sir": self.axis.shown(side.levels[index]),
                    "successes": round(side.successes[index]),
                    "trials": round(side.trials[index]),
                    "bound": float(bounds[index]),
                }
        return [rows[level] for level in sorted(rows)]

    def _assumptions(self, verdict: Verdict) -> list[str]:
        column = self.reference.rows and self.reference.rows.group_column
        if not self.counts.by_days:
            clauses = ["the trials are independent"]
        elif column:
            clauses = [f"the values of '{column}' are a random sample of all"]
        else:
            clauses = ["the repeated rows, which differ by more than chance, are a random sample of days"]
        if not (self.settings.plan and self.settings.plan.stages):
            clauses.append("the number of trials did not depend on their outcomes")
        clauses += self.assumption.clauses(self.axis)
        if verdict["borrowed"]:
            clauses.append("the curve has the fitted shape")
            clauses.append("the other stages have no bias too small to detect")
        return clauses


def _lower_bound(sides: Sequence[Side], required: Requirement) -> float:
    """The test, inverted in the rate. The search starts at the required rate, so the two always agree."""

    def passes(rate: float) -> bool:
        return bool(exact_test.passes(sides, rate, required.confidence))

    if passes(required.rate):
        return exact_test.highest(passes, required.rate, 1)
    return exact_test.highest(passes, 0, required.rate)


def _days(sides: Sequence[Side], rate: float, confidence: float) -> Days | None:
    """The days with a trial at the levels that the verdict needs, on the side that has the fewest."""
    counts = []
    for side in sides:
        if side.days is None:
            return None
        needed = side.levels_needed(rate, confidence)
        counts.append(int(side.days[needed - 1]) if needed else 0)
    count = min(counts)
    return {"count": count, "bad_share": 1 - (1 - confidence) ** (1 / count) if count else 1.0}
