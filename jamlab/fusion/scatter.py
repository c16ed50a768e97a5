"""How much a stage's days, or its repeated rows, differ beyond chance."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from jamlab.fusion.records import Rows, Stage

# Repeated rows count as days gradually, as the test of their scatter goes from the first z score to the second.
_BY_CHANCE, _BEYOND_CHANCE = 1.0, 1.7
_MOST_CORRELATION = 0.8


@dataclass(frozen=True, eq=False)
class Scatter:
    """A stage's trials by group. Repeated rows stand in for groups where no column names them."""

    rows: Rows
    groups: NDArray[np.intp]
    correlation: float  # of two trials of one group at one level
    certainty: float  # that the trials are grouped: 1 where a column says so
    p_value: float  # of the scatter of repeated rows, if trials were independent; 0 where a column names groups

    @property
    def spread(self) -> float:
        """The standard deviation of the groups' effects, in logits, that gives about this correlation."""
        latent = math.sin(math.pi / 2 * self.correlation)
        return math.pi * math.sqrt(latent / (1 - latent) / 3)


def scatter_of(stage: Stage) -> Scatter | None:
    """None where the trials show no sign of depending on each other."""
    rows = stage.rows
    if rows is None or (rows.groups is None and rows.levels.size == stage.levels.size):
        return None
    _, level = np.unique(rows.levels, return_inverse=True)
    count, won, tried = (np.bincount(level, values) for values in (None, rows.successes, rows.trials))
    rate = won / tried
    between = np.bincount(level, (rows.successes - rows.trials * rate[level]) ** 2 / rows.trials)
    variance = rate * (1 - rate) * tried / np.maximum(tried - 1, 1)
    # A moment estimate (Kleinman 1973): the sum of squares between rows, beyond what independent trials give.
    room = variance @ (tried - np.bincount(level, rows.trials**2) / tried - (count - 1))
    excess = np.sum(between - variance * (count - 1))
    correlation = float(np.clip(excess / room, 0, _MOST_CORRELATION)) if room > 1e-9 else 0.0
    if rows.groups is not None:
        return Scatter(rows, rows.groups, correlation, 1.0, 0.0)
    if not correlation:
        return None
    # Pearson's test, in which a level with a single failure or success has no say.
    say = np.where(variance > 0, 1 - 1 / np.maximum(np.minimum(won, tried - won), 1), 0)
    freedom, statistic = say @ (count - 1), say @ (between / np.maximum(variance, 1e-300))
    z = -special.ndtri(special.chdtrc(freedom, statistic)) if freedom else 0.0
    certainty = float(np.clip((z - _BY_CHANCE) / (_BEYOND_CHANCE - _BY_CHANCE), 0, 1))
    return Scatter(rows, _ranks(level, rows), correlation, certainty, float(special.ndtr(-z))) if certainty else None


def discounted(stage: Stage) -> Stage:
    """The independent trials that would locate the curve as well as the stage's grouped ones (Kish's design effect)."""
    scatter = scatter_of(stage)
    if scatter is None:
        return stage
    rows = scatter.rows
    together = rows.trials
    if rows.groups is not None:  # across levels, only trials on the curve's slope show a group's effect
        rate = np.interp(rows.levels, stage.levels, (stage.successes + 0.5) / (stage.trials + 1))
        together = np.maximum(together, np.bincount(rows.groups, rows.trials * 4 * rate * (1 - rate))[rows.groups])
    share = 1 / (1 + (together - 1) * scatter.correlation * scatter.certainty)
    fewer = Stage.from_counts(stage.name, rows.levels, share * rows.successes, share * rows.trials)
    return replace(fewer, weight=stage.weight)


def _ranks(level: NDArray[np.intp], rows: Rows) -> NDArray[np.intp]:
    """Which rows belong together is unknown, so assume the worst: the poorest rows of all levels are one day's."""
    order = np.lexsort((rows.trials, rows.successes / rows.trials, level))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(order.size) - np.searchsorted(level[order], level[order])
    return ranks
