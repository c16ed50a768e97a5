"""Rank-normalised split R-hat and effective sample size (Vehtari and others 2021, Bayesian Analysis 16, 667).

The tests hold these to ArviZ's values. Importing ArviZ would take longer than a whole fusion.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, special

from jamlab.fusion.records import Array

MAX_R_HAT = 1.01
MIN_ESS = 400


@dataclass(frozen=True)
class Diagnostics:
    """The worst values over all parameters. `ess` is the smaller of the bulk and the tail figure."""

    r_hat: float
    ess: float
    extensions: int = 0
    workers: frozenset[str] = frozenset()  # the processes that ran the chains

    @property
    def passed(self) -> bool:
        """Whether the draws can be trusted, by the limits that Vehtari and others advise."""
        return self.r_hat <= MAX_R_HAT and self.ess >= MIN_ESS

    @property
    def shortfall(self) -> str:
        """What is wrong and what to do, to follow the name of a fit."""
        return (
            f"has R-hat {self.r_hat:.3f} and {self.ess:.0f} effective draws, against at most {MAX_R_HAT} and at least "
            f"{MIN_ESS}; raise --draws, --burn-in or --extensions"
        )

    @classmethod
    def worst(cls, parts: Iterable["Diagnostics"]) -> "Diagnostics":
        """Of several parameters, or of several runs."""
        parts = list(parts)
        return cls(
            max(part.r_hat for part in parts),
            min(part.ess for part in parts),
            max(part.extensions for part in parts),
            frozenset().union(*(part.workers for part in parts)),
        )


def diagnose(draws: Array) -> Diagnostics:
    """Judge draws shaped (chain, draw, parameter)."""
    return Diagnostics.worst(_diagnose_one(draws[..., index]) for index in range(draws.shape[-1]))


def autocovariance(chains: Array) -> Array:
    """Averaged over chains, at every lag."""
    length = chains.shape[1]
    size = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(chains - chains.mean(axis=1, keepdims=True), size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    return fft.irfft(power, size)[:length] / length


def _diagnose_one(chains: Array) -> Diagnostics:
    half = chains.shape[1] // 2
    split = np.vstack([chains[:, :half], chains[:, -half:]])
    if not np.isfinite(split).all() or not np.ptp(split, axis=1).all():
        return Diagnostics(math.inf, 0.0)  # a chain never moved
    low, median, high = np.quantile(split, [0.05, 0.5, 0.95])
    bulk = _normal_scores(split)
    folded = _normal_scores(np.abs(split - median))  # shows chains that differ in spread
    lower_tail = (split <= low).astype(float)
    upper_tail = (split <= high).astype(float)
    return Diagnostics(max(_r_hat(bulk), _r_hat(folded)), min(_ess(bulk), _ess(lower_tail), _ess(upper_tail)))


@lru_cache(maxsize=2)
def _normal_quantiles(count: int) -> Array:
    return special.ndtri((np.arange(1, count + 1) - 3 / 8) / (count + 1 / 4))


def _normal_scores(chains: Array) -> Array:
    """Each draw replaced by the normal quantile of its rank among all draws."""
    scores = np.empty(chains.size)
    scores[np.argsort(chains, axis=None)] = _normal_quantiles(chains.size)
    return scores.reshape(chains.shape)


def _r_hat(chains: Array) -> float:
    length = chains.shape[1]
    between = chains.mean(axis=1).var(ddof=1)
    within = chains.var(axis=1, ddof=1).mean()
    return math.sqrt((length - 1) / length + between / within)


def _ess(chains: Array) -> float:
    length = chains.shape[1]
    covariance = autocovariance(chains)
    variance = covariance[0] + chains.mean(axis=1).var(ddof=1)
    if variance <= 0:
        return 0.0
    correlation = 1 - (covariance[0] * length / (length - 1) - covariance) / variance
    correlation[0] = 1
    # Geyer's (1992) estimate: sums of neighbouring lags, forced to fall, up to the first that is negative.
    pairs = correlation[: length - length % 2].reshape(-1, 2).sum(axis=1)
    pairs = np.minimum.accumulate(pairs)
    autocorrelation_time = 2 * pairs[pairs > 0].sum() - 1
    shortest_time = 1 / math.log10(chains.size)  # limits the figure for chains that alternate
    return float(chains.size / max(autocorrelation_time, shortest_time))
