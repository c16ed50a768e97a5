"""Scores over seeds, after Agarwal and others (2021), "Deep RL at the edge of the statistical precipice"."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000
ENOUGH_SEEDS = 5  # with fewer, too little is known of their spread to rank settings by


def iqm(values: ArrayLike) -> Any:
    """The mean of the middle half, along the last axis."""
    ordered = np.sort(values, axis=-1)
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def iqm_error(values: ArrayLike) -> Any:
    """The standard error of `iqm` along the last axis: Yuen's, or that of the plain mean if it is larger.

    Yuen's alone looks only at the middle half, and a few middle seeds often agree by chance.
    """
    ordered = np.sort(values, axis=-1)
    count = ordered.shape[-1]
    cut = count // 4
    kept = count - 2 * cut
    winsorized = ordered.clip(ordered[..., [cut]], ordered[..., [-1 - cut]])
    trimmed = count * winsorized.var(axis=-1) / (kept * (kept - 1))
    return np.sqrt(np.maximum(trimmed, ordered.var(axis=-1, ddof=1) / count))


def iqm_interval(values: ArrayLike, resamples: int = RESAMPLES) -> NDArray[np.float64]:
    """The 95% interval of `iqm` along the last axis, as (low, high). NaN for a single run.

    Each end is the further of the percentile bootstrap's, which follows a skew but is too narrow for few seeds, and
    that of Student's t with `iqm_error`.
    """
    from scipy import special

    low, high = interval(iqm, values, resamples=resamples)
    if (count := np.shape(values)[-1]) < 2:
        return np.array([low, high])
    centre = iqm(values)
    margin = special.stdtrit(count - 1, 0.975) * iqm_error(values)
    return np.array([np.minimum(low, centre - margin), np.maximum(high, centre + margin)])


def at_least_typical(errors: ArrayLike, seeds: ArrayLike) -> NDArray[np.float64]:
    """Standard errors, along the last axis, raised to what the median setting's spread would give.

    Where seeds either learn or collapse, some of many settings have all their seeds agree by luck.
    """
    typical = np.quantile(np.multiply(errors, np.sqrt(seeds)), 0.5, axis=-1, method="lower", keepdims=True)
    return np.maximum(errors, typical / np.sqrt(seeds))


def welch_test(
    differences: ArrayLike, errors: ArrayLike, seeds: ArrayLike, family: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each difference's two-sided p-value and 95% margin, with Bonferroni's correction for a `family` of tests.

    `errors` and `seeds` have a row for each difference, with an entry for each of its two settings.
    """
    from scipy import special

    variances = np.square(errors)
    freedom = variances.sum(axis=-1) ** 2 / (variances**2 / (np.asarray(seeds) - 1)).sum(axis=-1)
    error = np.sqrt(variances.sum(axis=-1))
    p_values = 2 * family * special.stdtr(freedom, -np.abs(differences) / error)
    return np.minimum(p_values, 1), -error * special.stdtrit(freedom, 0.025 / family)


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
    at a time. It is `scipy.stats.bootstrap`, whose import takes a tenth of a short sweep.
    """
    arrays = [np.asarray(sample) for sample in samples]
    if min(array.shape[-1] for array in arrays) < 2:
        return np.full((2, *arrays[0].shape[:-1]), np.nan)
    rng, values = np.random.default_rng(0), []
    batch = max(1, 4_000_000 // (arrays[0].size * arrays[-1].shape[-1]))  # bounds memory with many seeds
    for done in range(0, resamples, batch):
        sizes = [array.shape[-1] for array in arrays[: 1 if paired else None]]
        picks = [rng.integers(size, size=(min(batch, resamples - done), size)) for size in sizes]
        drawn = [array[..., places] for array, places in zip(arrays, itertools.cycle(picks))]
        values += [statistic(*drawn)] if vectorized else [[statistic(*each) for each in zip(*drawn, strict=True)]]
    return np.quantile(np.concatenate(values, axis=-1), [0.025, 0.975], axis=-1)


def steps_to_converge(steps: Sequence[int], returns: Sequence[float]) -> int | None:
    """The first scored step at which a run has made 90% of its gain; None if it gained nothing.

    The gain runs from the untrained return to the median of the curve's last fifth. A point counts only
    with the next one, so that a lucky spike does not.
    """
    values = np.asarray(returns, float)
    gain = np.median(values[-max(1, len(values) // 5) :]) - values[0]
    reached = np.minimum(values, np.append(values[1:], values[-1])) >= values[0] + 0.9 * gain
    return int(steps[reached.argmax()]) if gain > 0 and reached.any() else None
