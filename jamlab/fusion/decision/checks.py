"""Checks of the data that hold whichever method is used."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import special

from jamlab.fusion.best_fit import BestFit, best_fit
from jamlab.fusion.curves import Family
from jamlab.fusion.records import Flag, Stage, pool

SIGNIFICANCE = 0.01
_MOST_GROUPS = 10
_LEAST_GROUP_VARIANCE = 1.0  # below this a count is too far from normal for a chi-squared test


def stage_flags(stages: Sequence[Stage], best: Mapping[str, BestFit], family: Family) -> Iterator[Flag]:
    reference = stages[-1]
    for stage in stages:
        if message := _pattern_message(stage):
            yield Flag("one level" if stage.pattern == "one level" else "separation", message)
        elif (p_value := fit_p_value(stage, best[stage.name])) < SIGNIFICANCE:
            yield Flag(
                "poor fit",
                f"stage '{stage.name}' does not follow a {family.link} curve ({_p(p_value)}), so intervals may be too "
                "narrow; try another --link, or a --floor or --ceiling",
            )
        if stage is not reference and (p_value := conflict_p_value(stage, reference, best, family)) < SIGNIFICANCE:
            yield Flag("conflict", f"stage '{stage.name}' disagrees with '{reference.name}' ({_p(p_value)})")


def extrapolation_flags(reference: Stage, levels: Sequence[tuple[str, float]]) -> Iterator[Flag]:
    low, high = reference.levels[[0, -1]]
    outside = [f"{name} ({level:.4g})" for name, level in levels if not low <= level <= high]
    if outside:
        yield Flag(
            "extrapolation",
            f"'{reference.name}' was tried from {low:.4g} to {high:.4g}, which does not cover {' or '.join(outside)}",
        )


def conflict_p_value(stage: Stage, reference: Stage, best: Mapping[str, BestFit], family: Family) -> float:
    """A likelihood-ratio test of one curve for both stages against a curve for each."""
    together = pool([stage, reference])
    freedom = sum(min(each.levels.size, 2) for each in (stage, reference)) - min(together.levels.size, 2)
    gain = best[stage.name].log_likelihood + best[reference.name].log_likelihood
    gain -= best_fit(together, family).log_likelihood
    return float(special.chdtrc(freedom, max(2 * gain, 0))) if freedom else 1.0


def fit_p_value(stage: Stage, best: BestFit) -> float:
    """Pearson's test on groups of neighbouring levels, which stays valid with one trial a level."""
    variance = stage.trials * best.rates * (1 - best.rates)
    enough = max(_LEAST_GROUP_VARIANCE, variance.sum() / (2 * _MOST_GROUPS) if variance.size > _MOST_GROUPS else 0)
    starts, gathered = [0], 0.0
    for index, (own, remaining) in enumerate(zip(variance, variance[::-1].cumsum()[::-1], strict=True)):
        if gathered >= enough and remaining >= enough:
            starts.append(index)
            gathered = 0.0
        gathered += own
    if len(starts) < 3:
        return 1.0
    excess = np.add.reduceat(stage.successes - stage.trials * best.rates, starts)
    return float(special.chdtrc(len(starts) - 2, np.sum(excess**2 / np.add.reduceat(variance, starts))))


def _pattern_message(stage: Stage) -> str | None:
    name = f"stage '{stage.name}'"
    return {
        "one outcome": f"{name} has only {'successes' if stage.successes.any() else 'failures'}, so alone it gives "
        "only a bound",
        "one level": f"{name} was tried at one level, so alone it gives a rate there and no curve",
        "separated": f"successes and failures do not overlap in {name}, so its data allow any steeper curve",
    }.get(stage.pattern)


def _p(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
