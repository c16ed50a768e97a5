"""Success records, reduced to counts per distinct level. Nothing after this depends on the number of trials.

A `Stage` is what every method and the verdict take. It keeps the `Rows` that it was added up from, because only those
show whether its trials are independent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
MAX_FITTED_LEVELS = 5000  # a stage
CLEAR_TREND = 2.5  # the z score beyond which success is taken to change with level
Pattern = Literal["one outcome", "one level", "separated", "overlapping"]


class Flag(NamedTuple):
    """A reason to read a result with care."""

    kind: str
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass(frozen=True, eq=False)
class Rows:
    """A stage's counts before they are added up by level, which shows how much its trials scatter."""

    levels: Array
    successes: Array
    trials: Array
    groups: NDArray[np.intp] | None = None  # each row's day, sortie or batch, numbered from 0
    group_column: str | None = None


@dataclass(frozen=True, eq=False)
class Stage:
    """One source of trials, with its counts at each of its rising `levels`. `weight` multiplies its log likelihood."""

    name: str
    levels: Array
    successes: Array
    trials: Array
    weight: float = 1.0
    rows: Rows | None = None
    origins: tuple[str, ...] = ()  # what its rows from `jamlab trials` say of themselves

    @classmethod
    def from_counts(cls, name: str, levels: ArrayLike, successes: ArrayLike, trials: ArrayLike) -> Self:
        """Sort by level, add up repeated levels, and drop those without trials."""
        levels = np.asarray(levels, dtype=float) + 0.0  # which turns -0 into 0
        distinct, index = np.unique(levels, return_inverse=True)
        total_successes = _sums(index, successes)
        total_trials = _sums(index, trials)
        tried = total_trials > 0
        return cls(name, distinct[tried], total_successes[tried], total_trials[tried])

    @classmethod
    def from_rows(cls, name: str, rows: Rows) -> Self:
        """Add the rows up by level, and keep them."""
        return replace(cls.from_counts(name, rows.levels, rows.successes, rows.trials), rows=rows)

    @property
    def failures(self) -> Array:
        """At each level."""
        return self.trials - self.successes

    @property
    def size(self) -> int:
        """The number of trials."""
        return round(self.trials.sum())

    @property
    def overall_rate(self) -> float:
        """The share of all trials that succeeded."""
        return self.successes.sum() / self.trials.sum()

    @property
    def smoothed_rates(self) -> Array:
        """The rate at each level with half a success and half a failure added, so that none is 0 or 1."""
        return (self.successes + 0.5) / (self.trials + 1)

    @property
    def pattern(self) -> Pattern:
        """How far the outcomes pin a curve down. Only "overlapping" has a maximum-likelihood curve."""
        with_successes = self.levels[self.successes > 0]
        with_failures = self.levels[self.failures > 0]
        if not with_successes.size or not with_failures.size:
            return "one outcome"
        if self.levels.size == 1:
            return "one level"
        if with_failures[-1] <= with_successes[0] or with_successes[-1] <= with_failures[0]:
            return "separated"
        return "overlapping"

    def counts(self) -> Array:
        """Rows of levels, weighted successes and weighted failures: what the compiled densities read."""
        return np.array([self.levels, self.weight * self.successes, self.weight * self.failures])

    def grouped(self, groups: NDArray[np.intp]) -> Self:
        """Merge the levels that share a rising group number, at their mean."""
        _, groups = np.unique(groups, return_inverse=True)
        successes = _sums(groups, self.successes)
        trials = _sums(groups, self.trials)
        levels = np.bincount(groups, self.trials * self.levels) / trials
        rows = self.rows
        if rows is not None:
            old_level = np.searchsorted(self.levels, rows.levels)
            rows = replace(rows, levels=levels[groups[old_level]])
        return replace(self, levels=levels, successes=successes, trials=trials, rows=rows)

    def coarsened(self, most_levels: int) -> Self:
        """The same trials on at most `most_levels` levels."""
        count = self.levels.size
        return self if count <= most_levels else self.grouped(np.arange(count) * most_levels // count)


def pool(stages: Sequence[Stage], name: str = "pooled") -> Stage:
    """All trials as one stage, each counted at its stage's weight."""
    levels, successes, failures = np.hstack([stage.counts() for stage in stages])
    origins = tuple(sorted({origin for stage in stages for origin in stage.origins}))
    return replace(Stage.from_counts(name, levels, successes, successes + failures), origins=origins)


def has_curve(stages: Sequence[Stage]) -> bool:
    """Whether the stages, taken together, were tried at more than one level."""
    low, high = level_range(stages)
    return low < high


def level_range(stages: Sequence[Stage]) -> tuple[float, float]:
    """The lowest and the highest level of any stage."""
    return float(min(stage.levels[0] for stage in stages)), float(max(stage.levels[-1] for stage in stages))


def trend(stages: Sequence[Stage]) -> float:
    """The z score for success rising with level, within stages (Cochran 1954; Armitage 1955; Mantel 1963)."""
    score = 0.0
    variance = 0.0
    for stage in stages:
        if stage.levels.size > 1:
            centred = stage.levels - np.average(stage.levels, weights=stage.trials)
            rate = stage.overall_rate
            score += stage.weight * float(centred @ stage.successes)
            variance += stage.weight * rate * (1 - rate) * float(stage.trials @ centred**2)
    return float(score / np.sqrt(variance)) if variance > 0 else 0.0


def direction_of(stages: Sequence[Stage], stated: str = "auto") -> tuple[int, bool]:
    """+1 if success rises with level and -1 if it falls, and whether that is clear. The last stage speaks first."""
    if stated != "auto":
        return (1 if stated == "rising" else -1), True
    for evidence in (stages[-1:], stages):
        z = trend(evidence)
        if abs(z) > CLEAR_TREND:
            return (1 if z > 0 else -1), True
    if z == 0:  # as where each stage was tried at one level
        z = trend([pool(stages)])
    return (1 if z >= 0 else -1), False


def _sums(index: NDArray[np.intp], counts: ArrayLike) -> Array:
    return np.bincount(index, np.asarray(counts, dtype=float)).astype(float)
