"""Scores over seeds, after Agarwal and others (2021), "Deep RL at the edge of the statistical precipice"."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000
ENOUGH_SEEDS = 5  # with fewer, bootstrap intervals are far too narrow to rank settings by


def iqm(values: ArrayLike) -> Any:
    """The mean of the middle half, along the last axis."""
    ordered = np.sort(values, axis=-1)
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def probability_better(first: ArrayLike, second: ArrayLike) -> Any:
    """The chance that a run of `first` beats a run of `second`, ties counting half; along the last axis."""
    return (np.sign(np.asarray(first)[..., :, None] - np.asarray(second)[..., None, :]).mean(axis=(-2, -1)) + 1) / 2


def interval(statistic: Callable[..., Any], *samples: ArrayLike, resamples: int = RESAMPLES) -> NDArray[np.float64]:
    """The 95% percentile bootstrap interval of a statistic that works along the last axis, as (low, high).

    NaN for a single run, which says nothing about the spread.
    """
    arrays, rng = [np.asarray(sample, float) for sample in samples], np.random.default_rng(0)
    counts = [array.shape[-1] for array in arrays]
    if min(counts) < 2:
        return np.full((2, *arrays[0].shape[:-1]), np.nan)
    block = max(1, 4_000_000 // (arrays[0].size * counts[-1]))  # bounds memory when there are many seeds
    estimates = [
        statistic(
            *(array[..., rng.integers(count, size=(size, count))] for array, count in zip(arrays, counts, strict=True))
        )
        for size in np.diff([*range(0, resamples, block), resamples])
    ]
    return np.quantile(np.concatenate(estimates, axis=-1), [0.025, 0.975], axis=-1)


def steps_to_converge(steps: Sequence[int], returns: Sequence[float]) -> int | None:
    """The first scored step at which a run has made 90% of its gain; None if it gained nothing.

    The gain runs from the untrained return to the median of the curve's last fifth. A point counts only
    with the next one, so that a lucky spike does not.
    """
    values = np.asarray(returns, float)
    gain = np.median(values[-max(1, len(values) // 5) :]) - values[0]
    reached = np.minimum(values, np.append(values[1:], values[-1])) >= values[0] + 0.9 * gain
    return int(steps[reached.argmax()]) if gain > 0 and reached.any() else None
