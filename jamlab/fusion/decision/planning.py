"""Find the smallest campaign that is likely enough to demonstrate the requirements, by judging simulated ones."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jamlab.fusion.decision.evidence import demonstrates
from jamlab.fusion.decision.further_trials import extended
from jamlab.fusion.decision.settings import Requirement
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import Array, Stage
from jamlab.progress import counted

# Given levels, a number of campaigns, of days and a generator: true success rates shaped (campaign, day, level).
Truth = Callable[[Array, int, int, np.random.Generator], Array]

TOLERANCE = 0.01  # a chance this close counts as reached: the next size that does better may be a third larger
_BLOCK = 8  # sizes that are tried side by side


class _Effort(NamedTuple):
    pilot: int  # campaigns that show whether a size is worth measuring
    margin: float  # by which the pilot may fall short
    tasks: int
    campaigns: int  # in each task


# By whether trials are grouped. Independent ones have few distinct outcomes, and most of those need no judging.
_EFFORT = {False: _Effort(1500, 0.025, 1, 20_000), True: _Effort(100, 0.07, 8, 200)}


class Campaign(NamedTuple):
    days: int
    trials: tuple[int, ...]  # on each day, at each level


@dataclass(frozen=True, eq=False)
class Simulation:
    """Further trials at `levels`, judged together with those of `reference`. All levels are positions on the axis."""

    reference: Stage | None
    requirements: Sequence[Requirement]
    direction: int
    truth: Truth
    levels: Array
    grouped: bool
    seed: int

    def chance(self, campaign: Campaign, repetitions: int, stream: int) -> float:
        """The share of campaigns of this size in which every requirement is demonstrated."""
        random = np.random.default_rng([self.seed, stream, campaign.days, *campaign.trials])
        drawn = random.binomial(campaign.trials, self.truth(self.levels, repetitions, campaign.days, random))
        outcomes, counts = np.unique(drawn, axis=0, return_counts=True)
        flat, passed, undecided = outcomes.reshape(len(outcomes), -1), 0, np.arange(len(outcomes))
        # One more success never harms a verdict, so each settles all that are better, or all that are worse.
        while undecided.size:
            judged = random.choice(undecided)
            stage = extended(self.reference, self.levels, outcomes[judged], campaign.trials, self.grouped)
            sign = 1 if self.demonstrates(stage) else -1
            settled = (sign * (flat[undecided] - flat[judged]) >= 0).all(axis=1)
            passed += (sign > 0) * counts[undecided[settled]].sum()
            undecided = undecided[~settled]
        return float(passed / repetitions)

    def demonstrates(self, stage: Stage) -> bool:
        return all(demonstrates(stage, *requirement, self.direction) for requirement in self.requirements)


def smallest(
    simulation: Simulation, campaigns: Sequence[Campaign], chance: float, executor: Executor
) -> tuple[Campaign, float]:
    """The first of `campaigns` that reaches `chance`, or else the last, with the chance that it has.

    Each is tried in turn, since the chance falls as a campaign grows, until one more failure becomes allowed.
    """
    effort = _EFFORT[simulation.grouped]
    simulation.chance(campaigns[0], 1, 0)  # so that loading compiled code is not timed
    started = time.process_time()
    within_reach = simulation.chance(campaigns[-1], effort.pilot, 0) >= chance - effort.margin
    pilot_seconds = time.process_time() - started

    def chances(jobs: list[tuple[Campaign, int, int]], searched: int) -> list[float]:
        """The longer a search has run, the longer it is likely to run."""
        return executor.map(simulation.chance, jobs, pilot_seconds * (searched + 2 * _BLOCK))

    def measured(campaign: Campaign) -> float:
        jobs = [(campaign, effort.campaigns, 1 + task) for task in range(effort.tasks)]
        return float(np.mean(chances(jobs, campaigns.index(campaign) if within_reach else 0)))

    for first in counted(range(0, len(campaigns) if within_reach else 0, _BLOCK), "ranges of sizes"):
        block = campaigns[first : first + _BLOCK]
        pilots = chances([(campaign, effort.pilot, 0) for campaign in block], first)
        for campaign, pilot in zip(block, pilots, strict=True):
            if pilot >= chance - effort.margin and (found := measured(campaign)) >= chance - TOLERANCE:
                return campaign, found
    return campaigns[-1], measured(campaigns[-1])


def growing(most: int, step: float) -> list[int]:
    """Every number from 1, until neighbours differ by less than the share `step`; then numbers that far apart."""
    sizes = [1]
    while sizes[-1] < most:
        sizes.append(min(max(sizes[-1] + 1, int(sizes[-1] * (1 + step))), most))
    return sizes
