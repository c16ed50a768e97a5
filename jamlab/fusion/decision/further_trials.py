"""The reference with further trials, and how many would demonstrate a requirement if none failed."""

import bisect
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jamlab.fusion.decision.evidence import demonstrates
from jamlab.fusion.records import Array, Rows, Stage
from jamlab.fusion.scatter import scatter_of

TRIALS_A_DAY = 10  # at a level
MOST_TRIALS, MOST_DAYS = 10_000, 200


class Further(NamedTuple):
    trials: int
    days: int | None  # None where trials are independent


def extended(stage: Stage | None, levels: Array, successes: Array, trials: ArrayLike, grouped: bool) -> Stage:
    """`stage` and the trials of further days. `successes` is shaped (day, level).

    If `grouped`, each is a new group, and earlier trials that have no groups are one.
    """
    days = len(successes)
    new = [np.tile(levels, days), successes.ravel(), np.broadcast_to(trials, successes.shape).ravel()]
    groups = np.repeat(np.arange(days), levels.size)
    if stage is not None:
        scatter = scatter_of(stage) if grouped else None
        rows = scatter.rows if scatter else stage
        new = [np.append(old, part) for old, part in zip((rows.levels, rows.successes, rows.trials), new, strict=True)]
        groups = np.append(days + (scatter.groups if scatter else np.zeros(stage.levels.size, np.intp)), groups)
    all_levels, won, tried = (np.asarray(part, dtype=float) for part in new)
    if grouped:
        return Stage.from_rows("", Rows(all_levels, won, tried, groups, "day"))
    return Stage.from_counts("", all_levels, won, tried)


def flawless_trials_needed(
    stage: Stage, level: float, rate: float, confidence: float, direction: int
) -> Further | None:
    """The fewest further trials at `level` that would demonstrate the requirement; None if it takes too many."""
    grouped = scatter_of(stage) is not None

    def enough(count: int) -> bool:
        successes = np.full((count, 1), TRIALS_A_DAY) if grouped else np.array([[count]])
        more = extended(stage, np.array([level]), successes, successes, grouped)
        return demonstrates(more, level, rate, confidence, direction)

    counts = range(1, 1 + (MOST_DAYS if grouped else MOST_TRIALS))
    count = bisect.bisect_left(counts, True, key=enough) + 1
    if count not in counts:
        return None
    return Further(count * TRIALS_A_DAY, count) if grouped else Further(count, None)
