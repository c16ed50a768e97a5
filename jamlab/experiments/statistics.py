"""Scores over seeds, after Agarwal and others (2021), "Deep RL at the edge of the statistical precipice"."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000
ENOUGH_SEEDS = 5  # with fewer, bootstrap intervals are far too narrow to rank settings by


def iqm(values: ArrayLike) -> Any:
    """The mean of the middle half, along the last axis."""
    from scipy import stats  # slow to import, and most commands need none of it

    return stats.trim_mean(values, 0.25, axis=-1)


def probability_better(first: ArrayLike, second: ArrayLike) -> Any:
    """The chance that a run of `first` beats a run of `second`, ties counting half; along the last axis."""
    return (np.sign(np.asarray(first)[..., :, None] - np.asarray(second)[..., None, :]).mean(axis=(-2, -1)) + 1) / 2


def interval(
    statistic: Callable[..., Any],
    *samples: ArrayLike,
    resamples: int = RESAMPLES,
    paired: bool = False,
    vectorized: bool = True,
) -> NDArray[np.float64]:
    """The 95% percentile bootstrap interval of a statistic along the last axis, as (low, high).

    NaN for a single run, which says nothing about the spread. A statistic that is not `vectorized` gets one resample
    at a time.
    """
    from scipy import stats

    arrays = [np.asarray(sample) for sample in samples]
    if min(array.shape[-1] for array in arrays) < 2:
        return np.full((2, *arrays[0].shape[:-1]), np.nan)
    return np.array(
        stats.bootstrap(
            arrays,
            lambda *resampled, axis=-1: statistic(*resampled),
            n_resamples=resamples,
            batch=max(1, 4_000_000 // (arrays[0].size * arrays[-1].shape[-1])),  # bounds memory with many seeds
            vectorized=vectorized,
            paired=paired,
            axis=-1,
            method="percentile",
            rng=0,
        ).confidence_interval
    )


def steps_to_converge(steps: Sequence[int], returns: Sequence[float]) -> int | None:
    """The first scored step at which a run has made 90% of its gain; None if it gained nothing.

    The gain runs from the untrained return to the median of the curve's last fifth. A point counts only
    with the next one, so that a lucky spike does not.
    """
    values = np.asarray(returns, float)
    gain = np.median(values[-max(1, len(values) // 5) :]) - values[0]
    reached = np.minimum(values, np.append(values[1:], values[-1])) >= values[0] + 0.9 * gain
    return int(steps[reached.argmax()]) if gain > 0 and reached.any() else None
