"""A setting's learning curve over its seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jamlab.experiments.statistics import iqm, iqm_interval
from jamlab.experiments.store.groups import Group

MOST_POINTS = 400


class Band(NamedTuple):
    """The interquartile mean at each step, with its 95% interval, and how many seeds it rests on."""

    steps: NDArray[np.int64]
    iqm: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    seeds: int


def band(group: Group, name: str = "return") -> Band:
    """Of the seeds that got furthest, at the steps that they share. A long curve is thinned evenly."""
    curves = [
        {row["step"]: row[name] for row in f.record()["curve"] if row.get(name) is not None} for f in group.folders
    ]
    furthest = max(max(curve, default=0) for curve in curves)
    curves = [curve for curve in curves if curve and max(curve) >= 0.9 * furthest]
    if not curves or not (steps := sorted(set.intersection(*map(set, curves)))):
        return Band(np.empty(0, int), np.empty(0), np.empty(0), np.empty(0), 0)
    steps = steps[:: -len(steps) // MOST_POINTS][::-1]
    values = np.array([[curve[step] for curve in curves] for step in steps], float)
    low, high = iqm_interval(values, resamples=400)
    return Band(np.array(steps), iqm(values), low, high, len(curves))
