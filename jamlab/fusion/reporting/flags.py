"""The warnings that go with a fusion's result."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from jamlab.fusion.curves import BoundedCurves
from jamlab.fusion.decision import curve_answers, fit_checks
from jamlab.fusion.records import Flag, direction_of
from jamlab.fusion.reporting.fitted import Fitted
from jamlab.fusion.scatter import scatter_of
from jamlab.fusion.trust_order import seed_flags


def input_flags(fitted: Fitted) -> list[Flag]:
    """Those that need no curve."""
    return [*fitted.records.flags, *seed_flags(fitted.stages)]


def flags_of(fitted: Fitted, needed_level: float, asked_levels: Sequence[float]) -> Iterator[Flag]:
    failed = {id(fit): name for name, fit in reversed(fitted.fits.items()) if not fit.diagnostics.passed}
    for name in reversed(failed.values()):
        yield Flag("diagnostics", f"{name} {fitted.fits[name].diagnostics.shortfall}")
    yield from input_flags(fitted)
    yield from _data_flags(fitted)
    yield from fitted.fit.flags
    floor, ceiling = fitted.settings.bounds
    fixed = {} if isinstance(fitted.curves, BoundedCurves) else {"floor": floor, "ceiling": ceiling}
    yield from fit_checks.stage_flags(fitted.placed, fitted.settings.model_copy(update=fixed))
    for level in dict.fromkeys(asked_levels):
        rates = curve_answers.thinned_rates(fitted.curves, fitted.axis.position([level]), 1000)
        yield from fit_checks.contradiction_flags(fitted.reference, level, rates, fitted.axis)
    if not direction_of(fitted.placed, fitted.settings.direction)[1]:
        way = "rise" if fitted.direction > 0 else "fall"
        yield Flag("direction", f"the data show no clear trend; the curve was taken to {way} with level (--direction)")
    inflection = float(fitted.axis.level(np.median(fitted.curves.inflection)))
    named = [("the steepest point", inflection), ("the level needed", needed_level)]
    named += [("the level asked about", level) for level in dict.fromkeys(asked_levels)]
    yield from fit_checks.extrapolation_flags(
        fitted.reference, [each for each in named if math.isfinite(each[1])], fitted.axis
    )


def _data_flags(fitted: Fitted) -> Iterator[Flag]:
    for stage, placed in zip(fitted.stages, fitted.placed, strict=True):
        name, scatter = f"stage '{stage.name}'", scatter_of(stage)
        if placed.levels.size < stage.levels.size:
            yield Flag(
                "merged levels",
                f"{name} has {stage.levels.size:,} distinct levels; neighbours were merged into "
                f"{placed.levels.size:,}, each at its trials' mean level",
            )
        if scatter and scatter.rows.groups is None:
            yield Flag(
                "scatter",
                f"the repeated rows of {name} differ more than chance makes likely, so the curve's band is wider; "
                "a column that names each row's day would say which belong together",
            )
        if scatter and not isinstance(fitted.curves, BoundedCurves):
            yield Flag(
                "groups",
                f"the {fitted.settings.method} method takes the trials of {name} to be independent, as published, "
                "so its intervals are too narrow; the verdict allows for the groups",
            )
