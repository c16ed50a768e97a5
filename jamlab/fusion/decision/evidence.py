"""How surely a stage's own trials show that its success rate at a level lies above, or below, a required one.

No curve is fitted and nothing is sampled. The trials must refute every curve that just misses the requirement: steep or
flat, rising or falling. A curve that levels off or falls back lies below one of those, so it is refuted with them.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from jamlab.fusion.decision.likelihood_ratio import least_refutation
from jamlab.fusion.records import Array, Stage
from jamlab.fusion.scatter import Scatter, scatter_of

# How far towards the required rate a null curve's far end may level off. A ceiling just at that rate is ordinary.
FLOOR_SHARE, CEILING_SHARE = 5 / 9, 0.95
LEAST_SPREAD = 1.2  # logits between days: a few days cannot show that they differ less
SPREAD_SHARE = 0.95  # of the measured spread, since a mean over days moves less than the days do
GROUP_CORRELATION = 0.02  # so that one group's trials at a level never count for more than 50
OWN_LEVEL_PROBABILITY = 0.7
_CONTINUITY = 0.45  # successes that failures added at the required level make up for, since counts are whole numbers
_LUCK = np.arange(0, 3.5, 0.1)  # how much better than all days the days tried may have been, in standard errors
_NEAREST = 1e-3  # of the farthest distance: finer steps between levels are not told apart
_MOST_LEVELS = 2000


def confidence_above(stage: Stage, level: float, rate: float, direction: int = 0) -> float:
    """The confidence that the success rate at `level` is at least `rate`; 0 where the trials do not favour it.

    `direction` is +1 if success is stated never to fall with level, -1 if never to rise, and 0 if neither is stated.
    """
    return _confidence(stage, level, rate, direction, FLOOR_SHARE)


def demonstrates(stage: Stage, level: float, rate: float, confidence: float, direction: int = 0) -> bool:
    """Whether `confidence_above` reaches `confidence`, which takes less work than finding by how much."""
    return _confidence(stage, level, rate, direction, FLOOR_SHARE, confidence) >= confidence


def confidence_below(stage: Stage, level: float, rate: float, direction: int = 0) -> float:
    """The confidence that the success rate at `level` is below `rate`: the same question, asked of the failures."""
    rows = stage.rows and replace(stage.rows, successes=stage.rows.trials - stage.rows.successes)
    return _confidence(replace(stage, successes=stage.failures, rows=rows), level, 1 - rate, -direction, CEILING_SHARE)


def covers(stage: Stage, level: float, direction: int) -> bool:
    """Whether `level` lies among those tried, or beyond them on the side where `direction` says that success grows."""
    return bool((level >= stage.levels[0] or direction < 0) and (level <= stage.levels[-1] or direction > 0))


def observed_rate(stage: Stage, level: float) -> float:
    """The share of successes at `level`, on a straight line between the nearest levels tried."""
    return float(np.interp(level, stage.levels, stage.successes / stage.trials))


def _confidence(stage: Stage, level: float, rate: float, direction: int, floor_share: float, bar: float = 0) -> float:
    """Only minima and maxima of figures that a success raises and a failure lowers, so the result does likewise.

    With a `bar`, the result is only sure to lie on the right side of it.
    """
    if not covers(stage, level, direction) or observed_rate(stage, level) < rate - 1e-12:
        return 0.0
    level = float(np.clip(level, *stage.levels[[0, -1]]))
    here = stage.levels == level
    won, lost = stage.successes[here].sum(), stage.failures[here].sum()
    if lost and special.betaincc(won, lost, rate) < OWN_LEVEL_PROBABILITY:
        return 0.0  # good neighbours must not hide a dip
    scatter = scatter_of(stage)
    ratio = _least_ratio(stage, scatter, level, rate, direction, floor_share, bar)
    confidence = float(special.ndtr(math.sqrt(2 * ratio))) if ratio > 1e-9 else 0.0
    if scatter is None and won:
        confidence = max(confidence, special.betaincc(won, lost + 1, rate))
    # As if every success had been at this level. With one level, this and the line above give the exact binomial test.
    return float(min(confidence, special.betaincc(stage.successes.sum(), lost + 1, rate)))


def _least_ratio(
    stage: Stage, scatter: Scatter | None, level: float, rate: float, direction: int, floor_share: float, bar: float
) -> float:
    error = 0.0
    if scatter:
        error = _luck_error(stage, scatter, level)
        rows = scatter.rows
        share = 1 / (1 + (rows.trials - 1) * GROUP_CORRELATION * scatter.certainty)
        stage = Stage.from_counts(stage.name, rows.levels, share * rows.successes, share * rows.trials)
    stage = stage.coarsened(_MOST_LEVELS)
    distances = np.append(stage.levels - level, 0)
    distances /= np.abs(distances).max() or 1
    counts = np.array([distances, np.append(stage.successes, 0), np.append(stage.failures, _CONTINUITY / rate)])
    nearest = max(np.abs(distances[distances != 0]).min(initial=1), _NEAREST)
    slopes, shapes = _slopes(nearest, direction), _shapes(distances, nearest)
    target, floor = (chance / (1 - chance) for chance in (rate, floor_share * rate))
    if not error:
        return least_refutation(target, floor, counts, slopes, shapes)
    # More luck costs its own log likelihood, and leaves less to refute. So each ratio rules out a range of less luck.
    least, ratio = (special.ndtri(bar) ** 2 / 2 + 1e-9 if bar else _LUCK[-1] ** 2 / 2), 0.0
    settled = least - 2e-9 if bar else 0.0
    for luck in _LUCK[::-1]:
        if luck**2 / 2 + ratio < least and least > settled:
            ratio = least_refutation(target * math.exp(luck * error), floor, counts, slopes, shapes)
            least = min(least, luck**2 / 2 + ratio)
    return least


def _luck_error(stage: Stage, scatter: Scatter, level: float) -> float:
    """The standard error, in logits, of the mean effect of the groups that have a success near `level`."""
    after = np.searchsorted(stage.levels, level)
    neighbours = stage.levels[[after - (stage.levels[after] > level), after]]
    reach = max(np.ptp(stage.levels) / 4, *np.abs(neighbours - level))
    near = (np.abs(scatter.rows.levels - level) <= reach * (1 + 1e-9)) & (scatter.rows.successes > 0)
    spread = scatter.certainty * max(LEAST_SPREAD, SPREAD_SHARE * scatter.spread)
    return spread / math.sqrt(max(np.unique(scatter.groups[near]).size, 1))


def _slopes(nearest: float, direction: int) -> Array:
    """From flat to a step between the nearest levels."""
    rising = 1.5 ** np.arange(-4, math.log(30 / nearest, 1.5))
    slopes = np.concatenate([-rising[::-1], [0], rising])
    return slopes[direction * slopes >= 0]


def _shapes(distances: Array, nearest: float) -> Array:
    """Ways to lie above a null curve, a row each: by a ramp, or by a constant from the level outwards on one side."""
    steps = 2.0 ** np.arange(-1, math.log2(8 / nearest))
    reach = np.outer(np.concatenate([[0], steps, -steps]), distances)
    shapes = np.vstack([np.maximum(1 + reach, 0), (reach >= 0) & (reach <= 1 + 1e-9)])
    return shapes / shapes.max(axis=1, keepdims=True)
