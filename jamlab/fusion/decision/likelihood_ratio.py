"""The compiled search behind the verdict: which curve that just misses a requirement do the trials refute least?

Such a null curve has the odds `floor + (target - floor) exp(slope × distance)` at a distance from the required level.
It is refuted by the best log likelihood ratio among curves that lie nowhere below it. Each of those ratios rises with
a success and falls with a failure, wherever it happens, and so do their maxima and minima.
"""

import math

import numba
import numpy as np

from jamlab.fusion.records import Array

_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_LOGITS = 60.0
_compiled = numba.njit(cache=True, error_model="numpy")


@_compiled
def _best_lift(rates: Array, shape: Array, counts: Array, bound: float) -> float:
    """The log likelihood ratio of raising the null's logits by the best multiple of `shape`, or any beyond `bound`."""
    lift, low, high, best = 0.0, 0.0, math.inf, 0.0
    for _ in range(60):
        ratio = gradient = curvature = 0.0
        for index in range(shape.size):
            weight = shape[index]
            if weight > 0:
                won, lost = counts[1, index], counts[2, index]
                missed = (1 - rates[index]) * math.exp(-lift * weight) if lift else 1 - rates[index]
                total = rates[index] + missed
                if lift:
                    ratio -= (won + lost) * math.log(total) + lost * lift * weight
                missed /= total
                gradient += weight * ((won + lost) * missed - lost)
                curvature += weight * weight * (won + lost) * missed * (1 - missed)
        best = max(best, ratio)
        if best >= bound or (gradient <= 0 and not lift) or gradient * gradient <= 1e-7 * curvature:
            break
        low, high = (lift, high) if gradient > 0 else (low, lift)
        lift = min(lift + gradient / curvature, 2 * lift + 3)
        if not low < lift < high:
            lift = (low + high) / 2
    return best


@_compiled
def _refutation(slope: float, target: float, floor: float, counts: Array, shapes: Array, bound: float) -> float:
    odds = floor + (target - floor) * np.exp(np.minimum(np.maximum(slope * counts[0], -_MOST_LOGITS), _MOST_LOGITS))
    rates = odds / (1 + odds)
    best = 0.0
    for shape in shapes:
        best = max(best, _best_lift(rates, shape, counts, bound))
        if best >= bound:
            break
    return best


@_compiled
def least_refutation(target: float, floor: float, counts: Array, slopes: Array, shapes: Array) -> float:
    """The least log likelihood ratio against any null curve. `counts` has rows of distances, successes and failures."""
    least, place = math.inf, 0
    for index in np.argsort(np.abs(slopes)):  # gentle slopes first: they are likelier to cut the other searches short
        found = _refutation(slopes[index], target, floor, counts, shapes, least)
        if found < least:
            least, place = found, index
    # With many trials, the slopes that fit them lie in a valley far narrower than the grid.
    low, high = slopes[max(place - 1, 0)], slopes[min(place + 1, slopes.size - 1)]
    middle = slopes[place]
    for _ in range(4 + int(math.log(counts[1:].sum() + 1) * 1.2)):
        other = middle + (1 - _GOLDEN) * (high - middle if high - middle > middle - low else low - middle)
        found = _refutation(other, target, floor, counts, shapes, least)
        if found < least:
            least, middle, other = found, other, middle
        low, high = (other, high) if other < middle else (low, other)
    return least
