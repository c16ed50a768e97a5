"""Success records, reduced to counts per distinct level. Nothing after this depends on the number of trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
MAX_FITTED_LEVELS = 5000  # a stage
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
    """One source of trials. `weight` multiplies its log likelihood."""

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
        distinct, index = np.unique(np.asarray(levels, dtype=float) + 0.0, return_inverse=True)
        won, tried = (np.bincount(index, np.asarray(n, dtype=float)).astype(float) for n in (successes, trials))
        return cls(name, distinct[tried > 0], won[tried > 0], tried[tried > 0])

    @classmethod
    def from_rows(cls, name: str, rows: Rows) -> Self:
        return replace(cls.from_counts(name, rows.levels, rows.successes, rows.trials), rows=rows)

    @property
    def failures(self) -> Array:
        return self.trials - self.successes

    @property
    def size(self) -> int:
        return round(self.trials.sum())

    @property
    def pattern(self) -> Pattern:
        """How far the outcomes pin a curve down. Only "overlapping" has a maximum-likelihood curve."""
        won, lost = self.levels[self.successes > 0], self.levels[self.failures > 0]
        if not (won.size and lost.size):
            return "one outcome"
        if self.levels.size == 1:
            return "one level"
        return "separated" if lost[-1] <= won[0] or won[-1] <= lost[0] else "overlapping"

    def counts(self) -> Array:
        """Rows of levels, weighted successes and weighted failures: what the compiled densities read."""
        return np.array([self.levels, self.weight * self.successes, self.weight * self.failures])

    def grouped(self, groups: NDArray[np.intp]) -> Self:
        """Merge the levels that share a rising group number, at their mean."""
        _, groups = np.unique(groups, return_inverse=True)
        successes, trials = (np.bincount(groups, n).astype(float) for n in (self.successes, self.trials))
        levels = np.bincount(groups, self.trials * self.levels) / trials
        rows = self.rows and replace(self.rows, levels=levels[groups[np.searchsorted(self.levels, self.rows.levels)]])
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
    return float(min(stage.levels[0] for stage in stages)), float(max(stage.levels[-1] for stage in stages))


def trend(stages: Sequence[Stage]) -> float:
    """Cochran and Armitage's z for success rising with level, within stages."""
    score = variance = 0.0
    for stage in stages:
        if stage.levels.size > 1:
            centred = stage.levels - np.average(stage.levels, weights=stage.trials)
            rate = stage.successes.sum() / stage.trials.sum()
            score += stage.weight * float(centred @ stage.successes)
            variance += stage.weight * rate * (1 - rate) * (stage.trials @ centred**2)
    return float(score / np.sqrt(variance)) if variance > 0 else 0.0


def direction_of(stages: Sequence[Stage], stated: str = "auto") -> tuple[int, bool]:
    """+1 if success rises with level and -1 if it falls, and whether that is clear. The last stage speaks first."""
    if stated != "auto":
        return (1 if stated == "rising" else -1), True
    for evidence in (stages[-1:], stages):
        z = trend(evidence)
        if abs(z) > 2.5:
            return (1 if z > 0 else -1), True
    return (1 if (z or trend([pool(stages)])) >= 0 else -1), False
