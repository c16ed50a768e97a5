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
    """The success rate's distribution at the level `sir`, and the probability that it reaches `rate`."""

    sir: float
    rate: float
    probability_of_meeting: float


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """What the summary and the plots are made from. `FusionResult` adds what users call."""

    stages: list[Stage]  # least trusted first; the last is the reference
    placed: list[Stage]  # the same as the fits saw them, with positions on the axis for levels
    settings: FusionSettings
    axis: Axis
    fits: dict[str, Fit]  # the chosen method, then those shown beside it; none if all trials are at one level
    records: Records
    condition: str  # the values of the `by` columns

    @property
    def fit(self) -> Fit:
        """That of the chosen method."""
        if not self.fits:
            under = f" under '{self.condition}'" if self.condition else ""
            level = self.axis.text(self.reference.levels[0])
            raise InputError(f"every trial{under} is at {level}, so there is no curve; a curve needs two levels")
        return self.fits[self.settings.method]

    @property
    def distinct_fits(self) -> dict[str, Fit]:
        """Each fit once, under its first name. With one stage, several methods share a fit."""
        distinct: dict[str, Fit] = {}
        for name, fit in self.fits.items():
            if fit not in distinct.values():
                distinct[name] = fit
        return distinct

    @property
    def curves(self) -> Curves:
        """Draws of the reference's curve, over positions on the axis."""
        return self.fit.curves

    @property
    def reference(self) -> Stage:
        """The stage whose curve is reported."""
        return self.stages[-1]

    @property
    def diagnostics(self) -> Diagnostics:
        """Of the chosen method's sampling."""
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
        if not isinstance(self.curves, BoundedCurves):
            return {}
        return {name: getattr(self.curves, name) for name in self.settings.free_bounds}

    @property
    def group_spread(self) -> Array | None:
        """Draws of the standard deviation of the groups' effects, in scores, if the fit has such effects."""
        if self.fits and isinstance(self.curves, BoundedCurves):
            return self.curves.spread
        return None

    def described_rate(self, level: float, rate: float) -> RateSummary:
        """The success rate's distribution at `level`, and the probability that it reaches `rate`."""
        rates = self.curves.rates(self.axis.position([level]))
        return {"sir": level, **describe(rates), "rate": rate, "probability_of_meeting": float(np.mean(rates >= rate))}

    def level_needed(self, curves: Curves, rate: float, confidence: float, *, if_reached: bool = False) -> float:
        """`curve_answers.required_level`, in the user's unit."""
        position = curve_answers.required_level(curves, rate, confidence, self.direction, if_reached)
        return float(self.axis.level(position))
