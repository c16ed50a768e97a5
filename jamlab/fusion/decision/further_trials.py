"""What would demonstrate a requirement that the trials leave open: more of them, or a further assumption."""

import bisect
import math
from dataclasses import replace
from typing import TypedDict

import numpy as np

from jamlab.fusion.axis import Axis
from jamlab.fusion.decision.assumptions import WAYS, Assumption
from jamlab.fusion.decision.exact_test import Counts, passes
from jamlab.fusion.decision.settings import Requirement
from jamlab.fusion.records import Stage, direction_of

TRIALS_A_DAY = 10  # at a level
MOST_TRIALS = 10_000
MOST_DAYS = 200
_GREATEST_FALL = 10.0  # logits, to the nearest harder level: no more can help, and no curve is measured that far


class Further(TypedDict):
    """`trials` is None if it takes too many, and `days` is None where trials are independent."""

    trials: int | None
    days: int | None


class TippingPoint(TypedDict):
    """The least that would have to be stated, as options of `fuse`. Neither steepness is needed if both are None."""

    direction: str
    least_steepness: float | None
    steepness_share: float | None


def flawless_trials_needed(counts: Counts, required: Requirement, assumption: Assumption) -> Further:
    """The fewest further trials at the required level that would demonstrate it, if none failed."""

    def enough(count: int) -> bool:
        successes = np.full((count, 1), float(TRIALS_A_DAY)) if counts.by_days else np.array([[float(count)]])
        more = counts.extended(np.array([required.level]), successes, successes, counts.by_days)
        return _passes(more, required, assumption)

    sizes = range(1, 1 + (MOST_DAYS if counts.by_days else MOST_TRIALS))
    index = bisect.bisect_left(sizes, True, key=enough)
    if index == len(sizes):
        return {"trials": None, "days": None}
    if counts.by_days:
        return {"trials": sizes[index] * TRIALS_A_DAY, "days": sizes[index]}
    return {"trials": sizes[index], "days": None}


def tipping_point(
    stages: list[Stage], counts: Counts, required: Requirement, stated: Assumption, axis: Axis
) -> TippingPoint | None:
    """The weakest assumption that would demonstrate the requirement, unless the reference's trials speak against it."""
    trend, clear = direction_of(stages)
    directions = [stated.direction] if stated.direction else [trend] if clear else [trend, -trend]
    for direction in directions:
        found = _weakest(stages, counts, required, Assumption(direction))
        if found and not found.objection(stages[-1], required, axis):
            return {
                "direction": WAYS[direction],
                "least_steepness": found.steepness or None,
                "steepness_share": found.share or None,
            }
    return None


def _weakest(stages: list[Stage], counts: Counts, required: Requirement, directed: Assumption) -> Assumption | None:
    if _passes(counts, required, directed):
        return directed
    if len(stages) > 1:
        shares = [directed.sharing(stages[-2], hundredths / 100) for hundredths in range(1, 101)]
        if found := _first_to_pass(shares, counts, required):
            return found
    distances = directed.direction * (required.level - counts.levels)
    distances = distances[distances > 0]
    if not distances.size:
        return None
    # Numbers of two digits, so that the one that is printed is the one that passes.
    greatest = _GREATEST_FALL / distances.min()
    decades = range(math.floor(math.log10(1e-3 / distances.max())), math.ceil(math.log10(greatest)))
    numbers = [float(f"{digits}e{decade - 1}") for decade in decades for digits in range(10, 100)]
    slopes = [replace(directed, steepness=number) for number in numbers if number <= greatest]
    return _first_to_pass(slopes, counts, required)


def _first_to_pass(ever_stronger: list[Assumption], counts: Counts, required: Requirement) -> Assumption | None:
    index = bisect.bisect_left(ever_stronger, True, key=lambda each: _passes(counts, required, each))
    return ever_stronger[index] if index < len(ever_stronger) else None


def _passes(counts: Counts, required: Requirement, assumption: Assumption) -> bool:
    return bool(passes(assumption.sides(counts, required), required.rate, required.confidence))
