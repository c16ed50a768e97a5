"""The gain of one success curve over another."""

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.curves import describe
from jamlab.fusion.reporting.result import FusionResult


def gain(candidate: FusionResult, baseline: FusionResult, rate: float = 0.5) -> dict[str, float | bool]:
    """How much harder a level `candidate` tolerates than `baseline` at the same success rate; in dB if the levels are.

    Returns `mean`, `median`, the 90% interval `low` and `high`, the `probability` that the gain is positive, and
    whether either curve reaches `rate` only outside its tried levels (`extrapolated`). The results must come from
    different trials: they are treated as independent.
    """
    if candidate.direction != baseline.direction:
        raise InputError("one curve rises with level and the other falls, so neither has a gain over the other")
    crossings, extrapolated = [], False
    for result in (candidate, baseline):
        family = result.curves.family
        if not family.floor < rate < family.ceiling:
            raise InputError(f"a curve between {family.floor:g} and {family.ceiling:g} never crosses the rate {rate:g}")
        crossings.append(result.curves.level_for(rate))
        extrapolated |= not result.reference.levels[0] <= np.median(crossings[-1]) <= result.reference.levels[-1]
    # Two fits with one seed have correlated draws. Pairing them in order would make the interval too narrow.
    random = np.random.default_rng(candidate.settings.seed)
    count = max(each.size for each in crossings)
    new, old = (random.permutation(np.resize(each, count)) for each in crossings)
    gains = candidate.direction * (old - new)
    return {"rate": rate, **describe(gains), "probability": float(np.mean(gains > 0)), "extrapolated": extrapolated}
