"""How much a stage's days, or its repeated rows, differ beyond chance.

Trials of one day share its weather, crew and calibration, and so tell less than as many independent ones. The measure
is the correlation of two trials of one group. Where no column names the groups, rows that repeat a level stand in for
them, if they differ enough. `discounted` turns a stage into the independent trials that it is worth.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from jamlab.fusion.records import Rows, Stage

# Repeated rows count as days gradually, as the test of their scatter goes from the first z score to the second.
_BY_CHANCE = 1.0
_BEYOND_CHANCE = 1.7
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
        # The correlation on the latent scale is σ² / (σ² + π²/3), where π²/3 is the logistic distribution's variance.
        latent = math.sin(math.pi / 2 * self.correlation)
        return math.pi * math.sqrt(latent / (1 - latent) / 3)


def scatter_of(stage: Stage) -> Scatter | None:
    """None where the trials show no sign of depending on each other."""
    rows = stage.rows
    if rows is None or (rows.groups is None and rows.levels.size == stage.levels.size):
        return None
    _, level_of_row = np.unique(rows.levels, return_inverse=True)
    # Each of these has a value for each level.
    row_counts = np.bincount(level_of_row)
    successes = np.bincount(level_of_row, rows.successes)
    trials = np.bincount(level_of_row, rows.trials)
    rate = successes / trials
    variance = rate * (1 - rate) * trials / np.maximum(trials - 1, 1)  # of one trial
    residuals = rows.successes - rows.trials * rate[level_of_row]
    between_rows = np.bincount(level_of_row, residuals**2 / rows.trials)

    # A moment estimate (Kleinman 1973): the sum of squares between rows, beyond what independent trials give.
    excess = np.sum(between_rows - variance * (row_counts - 1))
    squared_sizes = np.bincount(level_of_row, rows.trials**2)
    greatest_excess = variance @ (trials - squared_sizes / trials - (row_counts - 1))  # at a correlation of 1
    correlation = 0.0
    if greatest_excess > 1e-9:
        correlation = float(np.clip(excess / greatest_excess, 0, _MOST_CORRELATION))
    if rows.groups is not None:
        return Scatter(rows, rows.groups, correlation, certainty=1.0, p_value=0.0)
    if correlation == 0:
        return None

    # Pearson's test, in which a level with a single failure or success has no say.
    rarer_outcomes = np.minimum(successes, trials - successes)
    weights = np.where(variance > 0, 1 - 1 / np.maximum(rarer_outcomes, 1), 0)
    freedom = weights @ (row_counts - 1)
    if freedom == 0:
        return None
    statistic = weights @ (between_rows / np.maximum(variance, 1e-300))
    z = -special.ndtri(special.chdtrc(freedom, statistic))
    certainty = float(np.clip((z - _BY_CHANCE) / (_BEYOND_CHANCE - _BY_CHANCE), 0, 1))
    if certainty == 0:
        return None
    return Scatter(rows, _worst_case_days(level_of_row, rows), correlation, certainty, float(special.ndtr(-z)))


def discounted(stage: Stage) -> Stage:
    """The independent trials that would locate the curve as well as the stage's grouped ones.

    Each row is divided by its design effect, 1 + (group size - 1) × correlation (Kish 1965, "Survey Sampling").
    """
    scatter = scatter_of(stage)
    if scatter is None:
        return stage
    rows = scatter.rows
    group_sizes = rows.trials
    if rows.groups is not None:
        # Across levels, only trials on the curve's slope show a group's effect: 4p(1 - p) is 1 there, and 0 far off.
        rate = np.interp(rows.levels, stage.levels, stage.smoothed_rates)
        on_the_slope = np.bincount(rows.groups, rows.trials * 4 * rate * (1 - rate))
        group_sizes = np.maximum(group_sizes, on_the_slope[rows.groups])
    share = 1 / (1 + (group_sizes - 1) * scatter.correlation * scatter.certainty)
    fewer = Stage.from_counts(stage.name, rows.levels, share * rows.successes, share * rows.trials)
    return replace(fewer, weight=stage.weight)


def _worst_case_days(level_of_row: NDArray[np.intp], rows: Rows) -> NDArray[np.intp]:
    """Which rows belong together is unknown, so assume the worst: the poorest rows of all levels are one day's."""
    order = np.lexsort((rows.trials, rows.successes / rows.trials, level_of_row))
    sorted_levels = level_of_row[order]
    first_of_level = np.searchsorted(sorted_levels, sorted_levels)
    days = np.empty_like(order)
    days[order] = np.arange(order.size) - first_of_level
    return days
