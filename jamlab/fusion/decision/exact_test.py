"""The exact test behind every verdict. It fits no curve and samples nothing.

Suppose that a requirement, a rate r at level L, is just missed. An assumption then bounds the rate at each level i on
one side of L by some rᵢ. Outcomes are ordered by their successes at the level nearest L, then at the next, and so on
(Morris 1988, Biometrics 44, 1083). The p-value is the chance, with every rate at its bound, of an outcome at least as
good as the one seen. The order rises with every count, so lower rates can only lower that chance: the test is exact for
every curve under the bounds. With one level it is the binomial test.

Where trials come in days, that test still holds for the mean rate over the days tried (Hoeffding 1956, Annals of
Mathematical Statistics 27, 713). To speak of other days it must pass a second time, with each count shrunk to its
effective size (Korn and Graubard 1998, Survey Methodology 24, 193). That allowance is approximate, and can only
withhold a verdict.

Counts may have leading axes, so that a plan judges many campaigns at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from jamlab.fusion.records import Array, Stage
from jamlab.fusion.scatter import scatter_of

# Leaving out the farthest levels can only raise a p-value, so these limits on the work keep the test exact.
MOST_LEVELS = 5000
_MOST_CELLS = 250_000  # levels times days

# Of the checks on an assumption. They add a hurdle or a sentence, so the test's error does not depend on it.
CHECK_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Counts:
    """Trials in cells, each with a level and a day, sorted by level. Independent trials all have day 0."""

    levels: Array
    days: NDArray[np.intp]
    successes: Array
    trials: Array
    by_days: bool = False

    @classmethod
    def of(cls, stage: Stage | None) -> Self:
        """Repeated rows that no column groups count as days if they differ by more than chance."""
        if stage is None:
            return cls(np.zeros(0), np.zeros(0, np.intp), np.zeros(0), np.zeros(0))
        scatter = scatter_of(stage)
        if scatter is None or scatter.p_value > CHECK_LEVEL:
            return cls(stage.levels, np.zeros(stage.levels.size, np.intp), stage.successes, stage.trials)
        rows = scatter.rows
        unsorted = cls(rows.levels, scatter.groups, rows.successes, rows.trials, by_days=True)
        return unsorted.take(np.argsort(rows.levels, kind="stable"))

    def take(self, cells: NDArray[np.intp] | NDArray[np.bool_] | slice) -> Self:
        """Only these cells."""
        return replace(
            self,
            levels=self.levels[cells],
            days=self.days[cells],
            successes=self.successes[..., cells],
            trials=self.trials[..., cells],
        )

    def failures(self) -> Self:
        """The same trials, with each failure as a success."""
        return replace(self, successes=self.trials - self.successes)

    def independent(self) -> Self:
        """The same trials, without their days."""
        return replace(self, days=np.zeros_like(self.days), by_days=False)

    def extended(self, levels: Array, successes: NDArray[Any], trials: ArrayLike, by_days: bool) -> Self:
        """With further trials, whose counts are shaped (..., day, level). Earlier trials without days are one day's."""
        *campaigns, day_count, _ = successes.shape
        new_days = np.repeat(np.arange(day_count), levels.size) + self.days.max(initial=-1) + 1

        def joined(old: Array, new: ArrayLike) -> Array:
            old = np.broadcast_to(old, (*campaigns, self.levels.size))
            return np.concatenate([old, np.broadcast_to(new, successes.shape).reshape(*campaigns, -1)], axis=-1)

        whole = replace(
            self,
            levels=np.append(self.levels, np.tile(levels, day_count)),
            days=np.append(self.days, new_days),
            successes=joined(self.successes, successes),
            trials=joined(self.trials, trials),
            by_days=True,
        )
        whole = whole.take(np.argsort(whole.levels, kind="stable"))
        return whole if by_days else whole.independent()

    def outwards(self, position: float, way: int, most_levels: int = MOST_LEVELS) -> Self:
        """The cells at `position` and beyond it, nearest first: upwards for a `way` of +1, downwards for -1."""
        first = np.searchsorted(self.levels, position, "left")
        after = np.searchsorted(self.levels, position, "right")
        cells = self.take(slice(None if way < 0 else first, None if way > 0 else after))
        if way < 0:
            cells = cells.take(slice(None, None, -1))
        ranks = np.cumsum(np.diff(cells.levels, prepend=np.nan) != 0)
        cells = cells.take(slice(np.searchsorted(ranks, most_levels, "right")))
        return cells._within_limit(ranks[: cells.levels.size]) if self.by_days else cells

    def _within_limit(self, ranks: NDArray[np.intp]) -> Self:
        """The nearest whole levels that fit a table of days by levels, with their days numbered afresh."""
        new_day = np.zeros(ranks.size, dtype=int)
        new_day[np.unique(self.days, return_index=True)[1]] = 1
        too_many = ranks[ranks * np.cumsum(new_day) > _MOST_CELLS]
        kept = self.take(ranks < max(too_many[0], 2)) if too_many.size else self
        return replace(kept, days=np.unique(kept.days, return_inverse=True)[1])


@dataclass(frozen=True, eq=False)
class Side:
    """The trials on one side of a required level, nearest level first."""

    levels: Array
    successes: Array
    trials: Array
    falls: Array  # by which the assumption puts each level's logit below that of the required level
    days: NDArray[np.intp] | None  # with a trial at each level or a nearer one; None where trials are independent
    effective: Array | None  # the share of each level's trials that the allowance for days counts

    @classmethod
    def of(cls, cells: Counts, falls_to: Callable[[Array], Array], confidence: float) -> Self:
        """From what `Counts.outwards` gives."""
        new_level = np.diff(cells.levels, prepend=np.nan) != 0
        levels = cells.levels[new_level]
        place: Any = (..., cells.days, np.cumsum(new_level) - 1)
        shape = (*cells.successes.shape[:-1], cells.days.max(initial=0) + 1, levels.size)
        successes = np.zeros(shape)
        trials = np.zeros(shape)
        np.add.at(successes, place, cells.successes)
        np.add.at(trials, place, cells.trials)
        days = effective = None
        if cells.by_days:
            days, effective = _effective_shares(successes, trials, confidence)
        return cls(levels, successes.sum(axis=-2), trials.sum(axis=-2), falls_to(levels), days, effective)

    def bounds(self, rate: float) -> Array:
        """The highest success rate that each level can have if `rate` is just missed."""
        return special.expit(special.logit(rate) - self.falls)

    def p_values(self, rate: float) -> Array:
        """From no level, from the nearest, from the nearest two, and so on. The last is the side's."""
        bounds = self.bounds(rate)
        exact = _running_p_values(self.successes, self.trials, bounds)
        if self.effective is None:
            return exact
        allowed = _running_p_values(self.effective * self.successes, self.effective * self.trials, bounds)
        return np.maximum(exact, allowed)

    def levels_needed(self, rate: float, confidence: float) -> int:
        """How many of the nearest levels it takes to pass; all of them if the side does not pass."""
        passed = self.p_values(rate) <= 1 - confidence
        return int(passed.argmax()) if passed.any() else self.levels.size


def p_value(sides: Sequence[Side], rate: float) -> Array:
    """The bounds hold on at least one of `sides`, so the trials must refute them on each."""
    return np.max([side.p_values(rate)[..., -1] for side in sides], axis=0)


def passes(sides: Sequence[Side], rate: float, confidence: float) -> NDArray[np.bool_]:
    """Whether the trials show at least `rate` with this confidence."""
    return p_value(sides, rate) <= 1 - confidence


def highest(holds: Callable[[float], object], low: float, high: float) -> float:
    """The highest value between `low` and `high` for which `holds` is true, by bisection; `low` if there is none."""
    for _ in range(40):
        middle = (low + high) / 2
        if holds(middle):
            low = middle
        else:
            high = middle
    return low


def at_least(successes: ArrayLike, trials: ArrayLike, rates: ArrayLike) -> Array:
    """P(X ≥ successes) for a binomial X. The beta function also takes counts that are not whole."""
    successes = np.asarray(successes, dtype=float)
    room = np.asarray(trials) - successes + 1
    return np.where(successes <= 0, 1.0, np.where(room <= 0, 0.0, special.betainc(successes, room, rates)))


def _running_p_values(successes: Array, trials: Array, bounds: Array) -> Array:
    # An outcome is at least as good if it ties at the nearer levels and then does better, or if it ties at all of them.
    better = np.where(successes < trials, at_least(successes + 1, trials, bounds), 0.0)
    tie = np.maximum(at_least(successes, trials, bounds) - better, 0)
    start = np.ones((*tie.shape[:-1], 1))
    ties_so_far = np.cumprod(np.concatenate([start, tie], axis=-1), axis=-1)
    first_better = np.concatenate([np.zeros_like(start), ties_so_far[..., :-1] * better], axis=-1)
    return np.minimum(np.cumsum(first_better, axis=-1) + ties_so_far, 1)


def _effective_shares(successes: Array, trials: Array, confidence: float) -> tuple[NDArray[np.intp], Array]:
    """Korn and Graubard's effective sample size over the real one, from counts shaped (..., day, level).

    A day's luck spans its levels, so each level gets the figure for the trials at that level and all nearer ones.
    """
    day_successes = np.cumsum(successes, axis=-1)
    day_trials = np.cumsum(trials, axis=-1)
    days = np.count_nonzero(day_trials, axis=-2)
    size = day_trials.sum(axis=-2)
    rate = day_successes.sum(axis=-2) / size
    freedom = np.maximum(days - 1, 1)

    residuals = day_successes - day_trials * rate[..., None, :]
    among_days = days / freedom * np.sum(residuals**2, axis=-2)
    binomial = size * rate * (1 - rate)
    share = np.divide(binomial, among_days, out=np.ones_like(binomial), where=among_days > binomial)

    # A few days tell their own scatter badly, and one day does not tell it at all.
    level = max(confidence, 0.501)  # at a half, both quantiles are 0
    share *= (special.stdtrit(np.maximum(size - 1, 1), level) / special.stdtrit(freedom, level)) ** 2
    return days, np.where(days > 1, share, 0.0)
