"""Success curves in the paper's form: P(x) = floor + (ceiling - floor) F(-(βx + α)).

F is the link, and its argument is called the score. So β is negative where success rises with level. A `Family` fixes
the link and the bounds. `Curves` holds many draws of one curve, from which every answer is a mean or a quantile.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from jamlab.fusion.records import Array
from jamlab.fusion.sampling import densities
from jamlab.fusion.settings import FitSettings, Link


class _LinkFunctions(NamedTuple):
    code: int
    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    per_logit: float  # its units per logit at the steepest point, so that one prior fits all links


def _cloglog_share(scores: Array) -> Array:
    return -np.expm1(-np.exp(np.minimum(scores, 50)))  # the limit keeps exp from overflowing


def _cloglog_score(shares: Array) -> Array:
    return np.log(-np.log1p(-shares))


_LINKS = {
    "logit": _LinkFunctions(densities.LOGIT, special.expit, special.logit, 1.0),
    "probit": _LinkFunctions(densities.PROBIT, special.ndtr, special.ndtri, 0.627),
    "cloglog": _LinkFunctions(densities.CLOGLOG, _cloglog_share, _cloglog_score, 0.68),
}
# Points and weights for a mean over a standard normal effect. Even steps cope with a wide spread; Hermite's do not.
_EFFECTS = np.linspace(-4.4, 4.4, 23)
NORMAL_QUADRATURE = _EFFECTS, special.softmax(-(_EFFECTS**2) / 2)
# A mean over normal effects of s logits is flatter by about √(1 + c²s²), with this c (Zeger, Liang and Albert 1988,
# Biometrics 44, 1049).
_FLATTENING = 16 * math.sqrt(3) / (15 * math.pi)


@dataclass(frozen=True)
class Family:
    """Curves of one link, floor and ceiling. A score is the argument of the link F."""

    link: Link = "logit"
    floor: float = 0.0
    ceiling: float = 1.0

    @classmethod
    def of(cls, settings: FitSettings) -> Self:
        """With the stated floor and ceiling, and 0 and 1 for those that are not stated."""
        return cls(settings.link, *settings.bounds)

    @property
    def per_logit(self) -> float:
        """The change of score that moves the curve as much as one logit does, at the steepest point."""
        return _LINKS[self.link].per_logit

    def rate(self, scores: ArrayLike) -> Array:
        """The success rates at these scores."""
        return self.floor + (self.ceiling - self.floor) * _LINKS[self.link].forward(np.asarray(scores))

    def score(self, rates: ArrayLike) -> Array:
        """The scores at these success rates. They are finite even at a bound, or beyond it."""
        share = (np.asarray(rates) - self.floor) / (self.ceiling - self.floor)
        return _LINKS[self.link].inverse(np.clip(share, 1e-9, 1 - 1e-9))

    def constants(self) -> Array:
        """As the compiled densities take it."""
        return np.array([_LINKS[self.link].code, self.floor, self.ceiling], dtype=float)


@dataclass(frozen=True, eq=False)
class Curves:
    """Draws of one curve; `alpha` and `beta` are shaped (chain, draw)."""

    alpha: Array
    beta: Array
    family: Family

    @property
    def inflection(self) -> Array:
        """The level at which each draw is steepest."""
        return -self.alpha / self.beta

    def rates(self, levels: ArrayLike, stride: int = 1) -> Array:
        """Success rates of every `stride`-th draw, shaped (level, draw)."""
        return self.family.rate(self._scores(levels, stride))

    def level_for(self, rate: float) -> Array:
        """Where each draw crosses `rate`."""
        return (-(self.family.score(rate) + self.alpha) / self.beta).ravel()

    def _scores(self, levels: ArrayLike, stride: int) -> Array:
        return -(np.outer(np.asarray(levels), self.beta.ravel()[::stride]) + self.alpha.ravel()[::stride])


@dataclass(frozen=True, eq=False)
class BoundedCurves(Curves):
    """Each draw has a floor and a ceiling of its own. With a `spread`, rates are means over normal group effects."""

    floor: Array
    ceiling: Array
    spread: Array | None = None  # the effects' standard deviation, in scores

    def rates(self, levels: ArrayLike, stride: int = 1) -> Array:
        floor = self.floor.ravel()[::stride]
        ceiling = self.ceiling.ravel()[::stride]
        return floor + (ceiling - floor) * self._shares(self._scores(levels, stride), stride)

    def level_for(self, rate: float) -> Array:
        """Infinitely easy for a draw that levels off below `rate`, and infinitely hard for one that starts above."""
        share = ((rate - self.floor) / (self.ceiling - self.floor)).ravel()
        scores = self._scores_for(share)
        scores[share >= 1] = np.inf
        scores[share <= 0] = -np.inf
        return -(scores + self.alpha.ravel()) / self.beta.ravel()

    def with_group_effects(self, logits: float, level: float) -> "BoundedCurves":
        """Curves with effects of this standard deviation, whose mean over the groups is these curves, which have none.

        The mean is kept exactly at `level`, and nearly so at others.
        """
        shares = self._shares(self._scores([level], 1), 1).ravel()
        grouped = replace(self, spread=np.full(self.alpha.shape, logits * self.family.per_logit))
        scores = grouped._scores_for(shares).reshape(self.alpha.shape)
        beta = self.beta * math.hypot(1, _FLATTENING * logits)
        return replace(grouped, alpha=-scores - beta * level, beta=beta)

    def day_rates(self, levels: Array, campaigns: int, days: int, random: np.random.Generator) -> Array:
        """Success rates shaped (campaign, day, level). Each campaign meets one draw, and each day an effect."""
        met = self.take(random.integers(self.alpha.size, size=(campaigns, 1, 1)))
        spread = 0 if met.spread is None else met.spread
        effects = spread * random.standard_normal((campaigns, days, 1))
        shares = _LINKS[self.family.link].forward(effects - met.alpha - met.beta * levels)
        return met.floor + (met.ceiling - met.floor) * shares

    def take(self, draws: NDArray[np.intp]) -> "BoundedCurves":
        """The draws with these indices, counted through all chains."""
        return BoundedCurves(
            alpha=self.alpha.ravel()[draws],
            beta=self.beta.ravel()[draws],
            family=self.family,
            floor=self.floor.ravel()[draws],
            ceiling=self.ceiling.ravel()[draws],
            spread=None if self.spread is None else self.spread.ravel()[draws],
        )

    def _shares(self, scores: Array, stride: int) -> Array:
        """How far each rate lies from the floor towards the ceiling, as a mean over the groups' effects."""
        link = _LINKS[self.family.link].forward
        if self.spread is None:
            return link(scores)
        spread = self.spread.ravel()[::stride]
        total = np.zeros_like(scores)
        for effect, weight in zip(*NORMAL_QUADRATURE, strict=True):
            total += weight * link(scores + effect * spread)
        return np.minimum(total, 1)

    def _scores_for(self, shares: Array) -> Array:
        """The inverse of `_shares`, with a share for each draw."""
        scores = Family(self.family.link).score(shares)
        if self.spread is not None:
            # The mean over the effects has no inverse in closed form, so bisect.
            step = (np.abs(scores) + 5) * (1 + self.spread.ravel())
            for _ in range(20):
                step /= 2
                scores += np.where(self._shares(scores, 1) < shares, step, -step)
        return scores


class Interval(TypedDict):
    """A distribution's mean, median and central 90% interval."""

    mean: float
    median: float
    low: float
    high: float


def describe(draws: Array) -> Interval:
    """The mean, median and central 90% interval of the draws."""
    low, median, high = np.quantile(draws, [0.05, 0.5, 0.95]).tolist()
    return {"mean": float(np.mean(draws)), "median": median, "low": low, "high": high}
