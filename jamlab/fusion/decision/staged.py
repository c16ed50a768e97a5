"""A campaign in stages at one level, which may stop early.

It passes after the first stage at whose end the failures so far are within that stage's allowance, and it has failed
once they exceed the last stage's. Its chance of passing follows exactly from the binomial law, stage by stage (Schultz
and others 1973, Biometrics 29, 293), and rises with the success rate. So if that chance is at most 1 - confidence at
the highest rate that misses the requirement, the whole campaign keeps that error, however often it is looked at.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jamlab.fusion.decision.exact_test import at_least
from jamlab.fusion.records import Array

# By a share t of the campaign, t ** power of the error may be spent (Kim and DeMets 1987, Biometrika 74, 149).
# Each power keeps the error. The plan takes the one that needs the fewest trials on average.
SPENDING_POWERS = (0.15, 0.25, 0.35, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)


class Look(NamedTuple):
    """The end of a stage. Both counts run from the start of the campaign."""

    trials: int
    failures: int  # the most with which it passes here


class Prospect(NamedTuple):
    """What becomes of a campaign at one true success rate."""

    chance: float  # of passing
    mean_trials: float


def prospect(looks: Sequence[Look], rate: float) -> Prospect:
    """What becomes of a campaign whose true success rate is `rate`."""
    going_on = _start(max(look.failures for look in looks))
    chance = mean_trials = 0.0
    done = 0
    for look in looks:
        mean_trials += going_on.sum() * (look.trials - done)
        passed, going_on = _after(going_on, look.trials - done, look.failures, rate)
        chance += passed
        done = look.trials
    return Prospect(chance, mean_trials)


def schedule(
    stages: int, failures: int, power: float, rate: float, error: float, most_trials: int
) -> list[Look] | None:
    """The shortest stages that allow `failures` in the end, and at `rate` pass with a chance of at most `error`."""
    looks: list[Look] = []
    going_on = _start(failures)
    spent = 0.0
    done = 0
    for number in range(1, stages + 1):
        allowed = number * (failures + 1) // stages - 1
        budget = error * ((allowed + 1) / (failures + 1)) ** power - spent
        more = _fewest_trials(going_on, allowed, rate, budget, most_trials - done)
        if more is None:
            return None
        passed, going_on = _after(going_on, more, allowed, rate)
        spent += passed
        done += more
        looks.append(Look(done, allowed))
    return looks


def passing_look(looks: Sequence[Look], trials: int, failures: int) -> int | None:
    """The stage that totals prove to have been passed, in whatever order their trials came."""
    passed = [index for index, look in enumerate(looks) if look.trials <= trials and failures <= look.failures]
    return passed[0] if passed else None


def p_value(looks: Sequence[Look], last: int, failures: int, rate: float) -> float:
    """The chance of passing before stage `last`, or of ending it as well as this (Jennison and Turnbull 1983)."""
    return prospect([*looks[:last], Look(looks[last].trials, failures)], rate).chance


def falls_short(looks: Sequence[Look], trials: int, failures: int, rate: float, confidence: float) -> bool:
    """Whether the failures show less than `rate`. The error is shared equally among the stages (Bonferroni)."""
    end = next((look.trials for look in looks if look.trials >= trials), looks[-1].trials)
    by_then = failures - max(trials - end, 0)  # the fewest that the campaign can have at the end of that stage
    return bool(at_least(by_then, end, 1 - rate) <= (1 - confidence) / len(looks))


def _start(most_failures: int) -> Array:
    """The chance of each number of failures before the first trial."""
    return np.append(1.0, np.zeros(most_failures))


def _after(going_on: Array, trials: int, allowed: int, rate: float) -> tuple[float, Array]:
    """The chance of passing after further `trials`, and that of going on with each number of failures."""
    failures = np.arange(min(going_on.size - 1, trials) + 1)
    ways = -np.log(trials + 1) - special.betaln(failures + 1, trials - failures + 1)
    chances = np.exp(ways + special.xlog1py(failures, -rate) + special.xlogy(trials - failures, rate))
    reached = np.convolve(going_on, chances)[: going_on.size]
    passed = float(reached[: allowed + 1].sum())
    reached[: allowed + 1] = 0
    return passed, reached


def _fewest_trials(going_on: Array, allowed: int, rate: float, budget: float, most: int) -> int | None:
    sizes = range(1, most + 1)
    index = bisect.bisect_left(sizes, True, key=lambda size: _after(going_on, size, allowed, rate)[0] <= budget)
    return sizes[index] if index < len(sizes) else None
