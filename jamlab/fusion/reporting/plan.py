"""A planned campaign, as JSON and in words."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

from jamlab.fusion.axis import Axis
from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.decision.verdict import requirement_text
from jamlab.fusion.records import Array, Stage
from jamlab.simulation_file import Link

PLAN_FORMAT = 1


class Advice(NamedTuple):
    trials_by_level: dict[float, int]  # on each day
    days: int | None  # None where trials are independent
    chance: float
    reached: bool  # whether that is the chance wanted; if not, this is the largest campaign tried

    @property
    def trials(self) -> int:
        return (self.days or 1) * sum(self.trials_by_level.values())


class AdviceSummary(TypedDict):
    """`trials` is None if no campaign has the chance wanted. Each of `levels` has `sir` and its `trials` a day."""

    trials: int | None
    days: int | None
    levels: list[dict[str, float]]
    chance: float | None


class PlanSummary(AdviceSummary):
    format: int
    unit: str | None
    requirements: list[dict[str, float]]
    probability_of_meeting: float
    if_as_estimated: AdviceSummary | None
    warnings: list[str]
    settings: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """What `plan` advises. It prints as sentences."""

    settings: FusionSettings
    axis: Axis
    reference: Stage | None  # the trials so far
    expected_rates: Array  # at each requirement's level
    probability_of_meeting: float  # all requirements, in truth
    advice: Advice | None
    as_estimated: Advice | None  # for the median curve, where no campaign serves all the curves that fit
    files: dict[str, str]
    warnings: list[str]  # of reading the trials so far
    links: set[Link]  # to the runs behind simulated rows

    def to_dict(self) -> PlanSummary:
        """The plan as JSON values: the further `trials` in all, the `days`, the `levels` and the `chance`."""
        pairs = zip(self.settings.requirements, self.expected_rates.tolist(), strict=True)
        return {
            "format": PLAN_FORMAT,
            **_summary(self.advice),
            "unit": self.axis.unit,
            "requirements": [
                {"sir": level, "rate": rate, "confidence": confidence, "expected_rate": expected}
                for (level, rate, confidence), expected in pairs
            ],
            "probability_of_meeting": self.probability_of_meeting,
            "if_as_estimated": self.as_estimated and _summary(self.as_estimated),
            "warnings": self.warnings,
            "settings": self.settings.model_dump(mode="json"),
        }

    def __str__(self) -> str:
        return "\n".join(self.requirement_lines() + self.advice_lines())

    __repr__ = __str__

    def requirement_lines(self) -> list[str]:
        """What is required, in sentences."""
        return [
            f"{requirement_text(requirement, self.axis)}. The rate expected there is {expected:.1%}."
            for requirement, expected in zip(self.settings.requirements, self.expected_rates, strict=True)
        ]

    def advice_lines(self) -> list[str]:
        """What to do, in sentences."""
        lines = []
        if self.advice is None:
            odds = f" with probability {1 - self.probability_of_meeting:.0%}" if self.probability_of_meeting else ""
            lines.append(f"No number of trials has the chance wanted: the true rate falls short{odds}.")
        elif not self.advice.trials:
            lines.append("The trials so far demonstrate it already.")
        else:
            lines.append(f"{'Plan' if self.advice.reached else 'Out of reach'}: {self._sentence(self.advice)}")
        if self.as_estimated:
            lines.append(f"If the curve is as estimated: {self._sentence(self.as_estimated)}")
        if any(each and each.trials and not each.days for each in (self.advice, self.as_estimated)):
            lines.append("This takes trials to be independent. If they will be made on several days, give --days.")
        return lines

    def _sentence(self, advice: Advice) -> str:
        places = " and ".join(f"{n:,} at {self.axis.text(level)}" for level, n in advice.trials_by_level.items())
        days = f" on each of {advice.days} {'days' if advice.days > 1 else 'day'}" if advice.days else ""
        trials = f"{advice.trials:,} {'further ' if self.reference else ''}trials ({places}{days})"
        odds = f"{advice.chance:.0%} of simulated campaigns"
        return f"{trials} demonstrate it in {odds}." if advice.reached else f"even {trials} do so in only {odds}."


def _summary(advice: Advice | None) -> AdviceSummary:
    if advice is None or not advice.reached:
        return {"trials": None, "days": None, "levels": [], "chance": None if advice is None else advice.chance}
    levels: list[dict[str, float]] = [{"sir": level, "trials": n} for level, n in advice.trials_by_level.items()]
    return {"trials": advice.trials, "days": advice.days, "levels": levels, "chance": advice.chance}
