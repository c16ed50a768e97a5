"""The smallest campaign that is likely enough to demonstrate the requirements.

For independent trials nothing is simulated. Each level's pass mark comes from the exact test, and the chance of
reaching it from the binomial law, as a mean over the curves that are expected. A campaign in stages is worked out
likewise. With days the verdict depends on how the failures fall, so campaigns are drawn and judged.

All levels here are positions on the axis.
"""

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from jamlab.errors import InputError
from jamlab.fusion.axis import Axis
from jamlab.fusion.curves import BoundedCurves
from jamlab.fusion.decision import staged
from jamlab.fusion.decision.assumptions import Assumption
from jamlab.fusion.decision.exact_test import Counts, at_least, passes
from jamlab.fusion.decision.further_trials import MOST_TRIALS
from jamlab.fusion.decision.settings import Requirement
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import Array
from jamlab.progress import counted

TOLERANCE = 0.01  # a chance this close counts as reached: the next size that does better may be a third larger

_SEARCHED_FALL = 6.0  # logits: harder levels than this are not offered, since almost all trials there fail
_SEARCHED_LEVELS = 24  # at least, within that fall
_QUANTILES = (np.arange(200) + 0.5) / 200  # stand in for all the draws of a rate while sizes are compared
_NEAREST_LEVELS = 50  # of the trials so far, that a plan counts on. The verdict counts more, which can only help
_CAMPAIGNS = 10_000  # that are drawn for each size of a campaign with days
_CELLS_AT_ONCE = 2_000_000
_SIZES_AT_ONCE = 64
_SECONDS_A_CELL = 1e-7


class Block(NamedTuple):
    """The new trials at one level, over all days."""

    level: float
    trials: int
    successes: int  # that are sure to pass


class Campaign(NamedTuple):
    """The trials to make, and the chance that they demonstrate every requirement."""

    blocks: list[Block]
    chance: float
    days: int | None = None  # None where trials are independent
    looks: Sequence[staged.Look] = ()
    mean_trials: float | None = None  # of a campaign in stages


class _Part(NamedTuple):
    """The sides of requirements that share one block of trials, and the levels that it may go to."""

    claims: list[tuple[Requirement, int]]
    so_far: Counts
    levels: Array


@dataclass(frozen=True, eq=False)
class Planner:
    """Plans trials that are judged together with those `so_far`, if the truth is one of the `expected` curves."""

    so_far: Counts
    requirements: Sequence[Requirement]
    assumption: Assumption
    expected: BoundedCurves
    possible: Array  # the levels that can be tried; any if this is empty
    axis: Axis
    chance: float  # that is wanted
    seed: int

    def reaches(self, chance: float) -> bool:
        """Whether `chance` counts as the one that is wanted."""
        return chance >= self.chance - TOLERANCE

    def demonstrates(self, counts: Counts) -> NDArray[np.bool_]:
        """Whether each campaign among `counts` demonstrates every requirement."""
        passed = [
            passes(self.assumption.sides(counts, required, _NEAREST_LEVELS), *required[1:])
            for required in self.requirements
        ]
        return np.all(passed, axis=0)

    def independent(self) -> Campaign:
        """Each part grows in turn, the least likely first, until all are likely enough together."""
        if self._parts is None:
            return Campaign([], 0.0)
        largest = self._campaign([next(self._ever_likelier(part, [MOST_TRIALS])) for part in self._parts])
        if not self.reaches(largest.chance):
            return largest
        searches = [self._ever_likelier(part, [0, *growing(MOST_TRIALS, 0.005)]) for part in self._parts]
        steps = [next(search) for search in searches]
        while True:
            weakest = min(range(len(steps)), key=lambda index: steps[index][1])
            if self.reaches(steps[weakest][1]):
                campaign = self._campaign(steps)
                if self.reaches(campaign.chance):
                    return campaign
            step = next(searches[weakest], None)
            if step is None:
                return largest
            steps[weakest] = step

    def in_stages(self, count: int) -> Campaign:
        """At the level of the plan without stages, the schedule that takes the fewest trials on average."""
        if self._parts is not None and len(self._parts) > 1:
            raise InputError("a plan in stages has one level; allow the required one with --level, or give --direction")
        fixed = self.independent()
        if not self.reaches(fixed.chance):
            return fixed
        [required], [block] = self.requirements, fixed.blocks
        fall = self.assumption.falls(required.level, block.level, required.confidence)
        missed = float(special.expit(special.logit(required.rate) - fall))
        least = max(block.trials - block.successes, count - 1)
        best = None
        for extra in [0, *growing(MOST_TRIALS, 0.2)]:
            schedules = [
                staged.schedule(count, least + extra, power, missed, 1 - required.confidence, MOST_TRIALS)
                for power in staged.SPENDING_POWERS
            ]
            campaigns = [self._staged(block.level, looks, self.expected) for looks in schedules if looks]
            likely = [each for each in campaigns if self.reaches(each.chance)]
            shortest = min(likely, key=lambda each: each.mean_trials or 0, default=None)
            if best and (not shortest or (shortest.mean_trials or 0) >= (best.mean_trials or 0)):
                return best
            if not campaigns:
                break
            best = shortest
        raise InputError(f"no campaign in {count} stages has that chance within {MOST_TRIALS:,} trials; use fewer")

    def over_days(self, sizes: Sequence[tuple[int, int]], executor: Executor) -> Campaign:
        """The smallest of `sizes`, as days and trials a day at each level, that is likely enough, or else the last.

        Days scatter most where the curve is steep. So the levels that suit independent trials compete with the
        nearest ones, and with those halfway between.
        """
        blocks = self.independent().blocks
        if not blocks or self._parts is None:
            return Campaign([], 0.0)
        choices = []
        for share in (0, 0.5, 1):
            levels = []
            for part, block in zip(self._parts, blocks, strict=True):
                aim = part.levels[0] + share * (block.level - part.levels[0])
                levels.append(part.levels[np.abs(part.levels - aim).argmin()])
            choices.append(tuple(levels))
        campaigns = [self._first_likely(np.array(levels), sizes, executor) for levels in dict.fromkeys(choices)]
        return min(campaigns, key=lambda each: (not self.reaches(each.chance), each.blocks[0].trials, -each.chance))

    def _first_likely(self, levels: Array, sizes: Sequence[tuple[int, int]], executor: Executor) -> Campaign:
        """Each size is tried in turn, since the chance falls as a campaign grows, until one more failure is allowed."""
        largest = self._drawn_chance(levels, *sizes[-1], self.expected)
        if self.reaches(largest):
            for first in counted(range(0, len(sizes), 4), "ranges of sizes"):
                jobs = [(levels, *size, self.expected) for size in sizes[first : first + 4]]
                cells = sum(self.so_far.levels.size + days * levels.size for _, days, _, _ in jobs)
                chances = executor.map(self._drawn_chance, jobs, _CAMPAIGNS * cells * _SECONDS_A_CELL)
                for (_, days, trials, _), chance in zip(jobs, chances, strict=True):
                    if self.reaches(chance):
                        return Campaign(self._sure_blocks(levels, days, trials), chance, days)
        days, trials = sizes[-1]
        return Campaign([Block(level, days * trials, days * trials) for level in levels], largest, days)

    def chance_under(self, campaign: Campaign, curves: BoundedCurves) -> float:
        """Of passing, if the truth is one of `curves`."""
        levels = np.array([block.level for block in campaign.blocks])
        if campaign.days:
            return self._drawn_chance(levels, campaign.days, campaign.blocks[0].trials // campaign.days, curves)
        if campaign.looks:
            return self._staged(levels[0], campaign.looks, curves).chance
        chances = [
            at_least(block.successes, block.trials, rates)
            for block, rates in zip(campaign.blocks, curves.rates(levels), strict=True)
        ]
        return float(np.prod(chances, axis=0).mean())

    @cached_property
    def _parts(self) -> list[_Part] | None:
        """Each side of each requirement belongs to the nearest level that can be tried there; None if one has none."""
        so_far = self.so_far.independent()
        claims: dict[float, list[tuple[Requirement, int]]] = {}
        for required in self.requirements:
            for way in self.assumption.ways:
                possible = self.possible if self.possible.size else np.array([required.level])
                possible = possible[way * (possible - required.level) >= 0]
                if possible.size:
                    nearest = possible[np.abs(possible - required.level).argmin()]
                    claims.setdefault(nearest, []).append((required, way))
                elif not passes([self.assumption.side(self.so_far, required, way)], *required[1:]):
                    return None
        # Each part keeps to the stretch between its neighbours, so that no part's trials can undo another's pass.
        ends = [-np.inf, *sorted(claims), np.inf]
        parts = []
        for below, nearest, above in zip(ends, ends[1:], ends[2:], strict=False):
            levels = self._levels_to_try(nearest, claims[nearest])
            own = so_far.take((below < so_far.levels) & (so_far.levels < above))
            parts.append(_Part(claims[nearest], own, levels[(below < levels) & (levels < above)]))
        return parts

    def _levels_to_try(self, nearest: float, claims: list[tuple[Requirement, int]]) -> Array:
        """With a steepness a harder level may tell more, if the expected curve is itself that steep down to it."""
        assumption = self.assumption
        if not assumption.is_steep:
            return np.array([nearest])
        if self.possible.size:
            levels = self.possible
        elif assumption.source:
            levels = assumption.source.levels  # its steepness is known only between those
        else:
            step = _round_step(_SEARCHED_FALL / assumption.steepness / _SEARCHED_LEVELS)
            steps = round(nearest / step) - assumption.direction * np.arange(2 * _SEARCHED_LEVELS)
            levels = self.axis.position([self.axis.rounded(step * each) for each in steps])
        levels = np.unique(levels)[:: -assumption.direction]
        levels = levels[assumption.direction * (nearest - levels) > 0]
        for required, _ in claims:
            falls = assumption.falls(required.level, levels, required.confidence)
            rates = np.median(self.expected.rates(np.append(levels, required.level)), axis=1)
            logits = special.logit(np.clip(rates, 1e-12, 1 - 1e-12))
            levels = levels[(falls <= _SEARCHED_FALL) & (falls <= logits[-1] - logits[:-1] + 1e-6)]
        stride = math.ceil(levels.size / (2 * _SEARCHED_LEVELS)) or 1
        return np.append(nearest, levels[::stride])

    def _ever_likelier(self, part: _Part, sizes: Sequence[int]) -> Iterator[tuple[Block, float]]:
        """The best block of each size, with its chance, where that beats all smaller ones."""
        rates = np.quantile(self.expected.rates(part.levels), _QUANTILES, axis=1)
        if self.expected.alpha.size == 1:
            rates = rates[:1]
        best = -1.0
        for first in range(0, len(sizes), _SIZES_AT_ONCE):
            some = np.array(sizes[first : first + _SIZES_AT_ONCE])
            marks = np.transpose([self._pass_marks(part, level, some) for level in part.levels])
            for size, own_marks in zip(some.tolist(), marks, strict=True):
                chances = at_least(own_marks, size, rates).mean(axis=0)
                index = chances.argmax()
                if chances[index] > best:
                    best = float(chances[index])
                    yield Block(float(part.levels[index]), size, int(own_marks[index])), best

    def _pass_marks(self, part: _Part, level: float, sizes: NDArray[np.int64]) -> NDArray[np.int64]:
        """The fewest successes that pass, for each number of trials; one more than that number if none do."""
        failing = np.full(sizes.size, -1)
        passing = sizes + 1
        while (passing - failing > 1).any():
            middle = np.maximum((failing + passing) // 2, 0)
            counts = part.so_far.extended(np.array([level]), middle[:, None, None], sizes[:, None, None], False)
            passed = np.ones(sizes.size, dtype=bool)
            for required, way in part.claims:
                passed &= passes([self.assumption.side(counts, required, way, _NEAREST_LEVELS)], *required[1:])
            passing = np.where(passed, middle, passing)
            failing = np.where(passed, failing, middle)
        return passing

    def _campaign(self, steps: Sequence[tuple[Block, float]]) -> Campaign:
        campaign = Campaign([block for block, _ in steps], 0.0)
        return campaign._replace(chance=self.chance_under(campaign, self.expected))

    def _staged(self, level: float, looks: Sequence[staged.Look], curves: BoundedCurves) -> Campaign:
        rates, weights = np.unique(np.quantile(curves.rates([level]), _QUANTILES), return_counts=True)
        chance, mean_trials = np.average([staged.prospect(looks, rate) for rate in rates], axis=0, weights=weights)
        block = Block(level, looks[-1].trials, looks[-1].trials - looks[-1].failures)
        return Campaign([block], float(chance), None, looks, float(mean_trials))

    def _drawn_chance(self, levels: Array, days: int, trials: int, curves: BoundedCurves) -> float:
        """The share of drawn campaigns, with `trials` a day at each level, that demonstrate every requirement."""
        random = np.random.default_rng([self.seed, days, trials])
        all_days = days + self.so_far.days.max(initial=0) + 1
        cells = self.so_far.levels.size + all_days * min(self.so_far.levels.size + levels.size, _NEAREST_LEVELS)
        at_once = max(_CELLS_AT_ONCE // cells, 1)
        passed = 0
        for done in range(0, _CAMPAIGNS, at_once):
            rates = curves.day_rates(levels, min(at_once, _CAMPAIGNS - done), days, random)
            counts = self.so_far.extended(levels, random.binomial(trials, rates).astype(float), trials, True)
            passed += int(self.demonstrates(counts).sum())
        return passed / _CAMPAIGNS

    def _sure_blocks(self, levels: Array, days: int, trials: int) -> list[Block]:
        """Pass marks that hold even if the failures fall on as few days as can be."""
        allowed = np.zeros(levels.size, dtype=int)

        def fails(index: int, count: int) -> bool:
            failures = np.where(np.arange(levels.size) == index, count, allowed)
            by_day = np.clip(failures - trials * np.arange(days)[:, None], 0, trials)
            return not self.demonstrates(self.so_far.extended(levels, trials - by_day, trials, True))

        for index in range(levels.size):
            # Fewer failures always leave more successes, but they may look more scattered, so each count is tried.
            while allowed[index] < days * trials and not fails(index, allowed[index] + 1):
                allowed[index] += 1
        size = days * trials
        return [Block(level, size, size - most) for level, most in zip(levels.tolist(), allowed.tolist(), strict=True)]


def with_ceiling(curves: BoundedCurves, rate: float) -> BoundedCurves:
    """The same curves, but levelling off at `rate`."""
    return replace(curves, floor=np.minimum(curves.floor, rate), ceiling=np.minimum(curves.ceiling, rate))


def flat_at(curves: BoundedCurves, rate: float) -> BoundedCurves:
    """As many curves, each with `rate` at every level."""
    level = np.full(curves.alpha.shape, rate)
    return replace(curves, floor=level, ceiling=level)


def growing(most: int, step: float) -> list[int]:
    """Every number from 1, until neighbours differ by less than the share `step`; then numbers that far apart."""
    sizes = [1]
    while sizes[-1] < most:
        sizes.append(min(max(sizes[-1] + 1, int(sizes[-1] * (1 + step))), most))
    return sizes


def _round_step(largest: float) -> float:
    """The largest of 1, 2, 2.5 and 5 times a power of ten that is no larger."""
    decade = 10.0 ** math.floor(math.log10(largest))
    factors = (1, 2, 2.5, 5)
    return decade * factors[max(bisect.bisect_right(factors, largest / decade) - 1, 0)]
