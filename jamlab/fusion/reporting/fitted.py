"""The stages of one condition with their fits, and answers from them in the user's unit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.axis import Axis
from jamlab.fusion.curves import BoundedCurves, Curves, Interval, describe
from jamlab.fusion.decision import curve_answers
from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.input import Records
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.records import Array, Stage, direction_of, level_range
from jamlab.fusion.sampling.diagnostics import Diagnostics


class RateSummary(Interval):
    sir: float
    rate: float
    probability_of_meeting: float


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    stages: list[Stage]  # least trusted first; the last is the reference
    placed: list[Stage]  # the same as the fits saw them, with positions on the axis for levels
    settings: FusionSettings
    axis: Axis
    fits: dict[str, Fit]  # the chosen method, then those shown beside it; none if all trials are at one level
    records: Records
    condition: str  # the values of the `by` columns

    @property
    def fit(self) -> Fit:
        if not self.fits:
            under = f" under '{self.condition}'" if self.condition else ""
            level = self.axis.text(self.reference.levels[0])
            raise InputError(f"every trial{under} is at {level}, so there is no curve; a curve needs two levels")
        return self.fits[self.settings.method]

    @property
    def curves(self) -> Curves:
        return self.fit.curves

    @property
    def reference(self) -> Stage:
        return self.stages[-1]

    @property
    def diagnostics(self) -> Diagnostics:
        return self.fit.diagnostics

    @property
    def trusted(self) -> bool:
        """Whether the sampling diagnostics passed."""
        return not self.fits or self.diagnostics.passed

    @cached_property
    def direction(self) -> int:
        """+1 if success rises with level, -1 if it falls."""
        return direction_of(self.placed, self.settings.direction)[0]

    @cached_property
    def positions(self) -> Array:
        """Where the curve is tabulated."""
        return np.linspace(*level_range(self.placed), curve_answers.CURVE_POINTS)

    @property
    def estimated_bounds(self) -> dict[str, Array]:
        """Draws of the floor and the ceiling, unless they are fixed."""
        names = ("floor", "ceiling") if isinstance(self.curves, BoundedCurves) else ()
        return {name: getattr(self.curves, name) for name in names if getattr(self.settings, name) is None}

    def described_rate(self, level: float, rate: float) -> RateSummary:
        rates = self.curves.rates(self.axis.position([level]))
        return {"sir": level, **describe(rates), "rate": rate, "probability_of_meeting": float(np.mean(rates >= rate))}

    def level_needed(self, curves: Curves, rate: float, confidence: float, *, if_reached: bool = False) -> float:
        return float(
            self.axis.level(curve_answers.required_level(curves, rate, confidence, self.direction, if_reached))
        )
