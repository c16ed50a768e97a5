"""Checks of the data that hold whichever method is used.

They compare the counts with maximum-likelihood curves: whether a stage follows one, and whether two stages share one.
A check that fails gives a warning, and changes no result.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import special

from jamlab.fusion.axis import Axis
from jamlab.fusion.maximum_likelihood import BestFit, best_bounded_fit
from jamlab.fusion.records import Array, Flag, Stage, pool
from jamlab.fusion.scatter import discounted
from jamlab.fusion.settings import FitSettings

SIGNIFICANCE = 0.01
_MOST_GROUPS = 10
_LEAST_GROUP_VARIANCE = 1.0  # below this a count is too far from normal for a chi-squared test


def stage_flags(stages: Sequence[Stage], settings: FitSettings) -> Iterator[Flag]:
    """For stages that fix no curve, that fit theirs badly, or that disagree with the reference."""
    stages = [discounted(stage) for stage in stages]  # or the scatter between days would pass for a misfit
    reference = stages[-1]
    best = {stage.name: best_bounded_fit(stage, settings) for stage in stages}
    for stage in stages:
        if message := _pattern_message(stage):
            yield Flag("one level" if stage.pattern == "one level" else "separation", message)
        elif (p_value := fit_p_value(stage, best[stage.name])) < SIGNIFICANCE:
            yield Flag(
                "poor fit",
                f"stage '{stage.name}' does not follow a {settings.link} curve ({_p(p_value)}), so the curve's "
                "intervals may be too narrow; try another --link",
            )
        if stage is not reference and (p_value := conflict_p_value(stage, reference, best, settings)) < SIGNIFICANCE:
            yield Flag("conflict", f"stage '{stage.name}' disagrees with '{reference.name}' ({_p(p_value)})")


def extrapolation_flags(reference: Stage, levels: Sequence[tuple[str, float]], axis: Axis) -> Iterator[Flag]:
    """A flag if any of the named `levels` lies outside those at which the reference was tried."""
    low, high = reference.levels[[0, -1]]
    outside = [f"{name} ({level:.4g}{axis.suffix})" for name, level in levels if not low <= level <= high]
    if outside:
        yield Flag(
            "extrapolation",
            f"'{reference.name}' was tried from {low:.4g} to {high:.4g}{axis.suffix}, which does not cover "
            + " or ".join(outside),
        )


def contradiction_flags(reference: Stage, level: float, rates: Array, axis: Axis) -> Iterator[Flag]:
    """A few trials at a level that was asked about can refute the curve's `rates` there, yet pass the test of fit."""
    reference = discounted(reference)
    here = reference.levels == level
    won, lost = reference.successes[here].sum(), reference.failures[here].sum()
    too_few = special.betaincc(won + 1, lost, rates).mean() if lost else 1.0
    too_many = special.betainc(won, lost + 1, rates).mean() if won else 1.0
    if (p_value := 2 * min(too_few, too_many)) < SIGNIFICANCE:
        yield Flag(
            "poor fit",
            f"the trials of '{reference.name}' at {axis.text(level)} contradict the curve ({_p(p_value)}), so do not "
            "rely on its rate there",
        )


def conflict_p_value(stage: Stage, reference: Stage, best: Mapping[str, BestFit], settings: FitSettings) -> float:
    """A likelihood-ratio test of one curve for both stages against a curve for each."""
    together = pool([stage, reference])
    freedom = sum(min(each.levels.size, 2) for each in (stage, reference)) - min(together.levels.size, 2)
    own = best[stage.name]
    other = best[reference.name]
    joint = best_bounded_fit(together, settings)
    freedom += max(own.bounds_fitted + other.bounds_fitted - joint.bounds_fitted, 0)
    gain = own.log_likelihood + other.log_likelihood - joint.log_likelihood
    return float(special.chdtrc(freedom, max(2 * gain, 0))) if freedom else 1.0


def fit_p_value(stage: Stage, best: BestFit) -> float:
    """Pearson's test on groups of neighbouring levels, which stays valid with one trial a level."""
    variance = stage.trials * best.rates * (1 - best.rates)
    enough = _LEAST_GROUP_VARIANCE
    if variance.size > _MOST_GROUPS:
        enough = max(enough, variance.sum() / (2 * _MOST_GROUPS))
    starts = [0]
    gathered = 0.0
    for index, (own, remaining) in enumerate(zip(variance, variance[::-1].cumsum()[::-1], strict=True)):
        if gathered >= enough and remaining >= enough:
            starts.append(index)
            gathered = 0.0
        gathered += own
    freedom = len(starts) - 2 - best.bounds_fitted
    if freedom < 1:
        return 1.0
    excess = np.add.reduceat(stage.successes - stage.trials * best.rates, starts)
    return float(special.chdtrc(freedom, np.sum(excess**2 / np.add.reduceat(variance, starts))))


def _pattern_message(stage: Stage) -> str | None:
    name = f"stage '{stage.name}'"
    if stage.pattern == "one outcome":
        outcome = "successes" if stage.successes.any() else "failures"
        return f"{name} has only {outcome}, so alone it gives only a bound"
    if stage.pattern == "one level":
        return f"{name} was tried at one level, so alone it gives a rate there and no curve"
    if stage.pattern == "separated":
        return f"successes and failures do not overlap in {name}, so its data allow any steeper curve"
    return None


def _p(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
