"""Success curves in the paper's form: P(x) = floor + (ceiling - floor) F(-(βx + α))."""

from collections.abc import Callable
from dataclasses import dataclass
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


_LINKS = {
    "logit": _LinkFunctions(densities.LOGIT, special.expit, special.logit, 1.0),
    "probit": _LinkFunctions(densities.PROBIT, special.ndtr, special.ndtri, 0.627),
    "cloglog": _LinkFunctions(
        densities.CLOGLOG, lambda z: -np.expm1(-np.exp(np.minimum(z, 50))), lambda p: np.log(-np.log1p(-p)), 0.68
    ),
}
# Points and weights for a mean over a standard normal effect. Even steps cope with a wide spread; Hermite's do not.
_EFFECTS = np.linspace(-4.4, 4.4, 23)
NORMAL_QUADRATURE = _EFFECTS, special.softmax(-(_EFFECTS**2) / 2)


@dataclass(frozen=True)
class Family:
    """Curves of one link, floor and ceiling. A score is the argument of the link F."""

    link: Link = "logit"
    floor: float = 0.0
    ceiling: float = 1.0

    @classmethod
    def of(cls, settings: FitSettings) -> Self:
        return cls(settings.link, *settings.bounds)

    @property
    def per_logit(self) -> float:
        return _LINKS[self.link].per_logit

    def rate(self, scores: ArrayLike) -> Array:
        return self.floor + (self.ceiling - self.floor) * _LINKS[self.link].forward(np.asarray(scores))

    def score(self, rates: ArrayLike) -> Array:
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
        floor, ceiling = self.floor.ravel()[::stride], self.ceiling.ravel()[::stride]
        return floor + (ceiling - floor) * self._shares(self._scores(levels, stride), stride)

    def level_for(self, rate: float) -> Array:
        """Infinitely easy for a draw that levels off below `rate`, and infinitely hard for one that starts above."""
        share = ((rate - self.floor) / (self.ceiling - self.floor)).ravel()
        scores = Family(self.family.link).score(share)
        if self.spread is not None:
            step = (np.abs(scores) + 5) * (1 + self.spread.ravel())
            for _ in range(20):
                step /= 2
                scores += np.where(self._shares(scores, 1) < share, step, -step)
        scores = np.where(share >= 1, np.inf, np.where(share <= 0, -np.inf, scores))
        return -(scores + self.alpha.ravel()) / self.beta.ravel()

    def day_rates(self, levels: Array, campaigns: int, days: int, random: np.random.Generator) -> Array:
        """Success rates shaped (campaign, day, level). Each campaign meets one draw, and each day an effect."""
        met = self.take(random.integers(self.alpha.size, size=(campaigns, 1, 1)))
        effects = (0 if met.spread is None else met.spread) * random.standard_normal((campaigns, days, 1))
        shares = _LINKS[self.family.link].forward(effects - met.alpha - met.beta * levels)
        return met.floor + (met.ceiling - met.floor) * shares

    def take(self, draws: NDArray[np.intp]) -> "BoundedCurves":
        """The draws with these indices, counted through all chains."""
        alpha, beta, floor, ceiling = (
            each.ravel()[draws] for each in (self.alpha, self.beta, self.floor, self.ceiling)
        )
        spread = None if self.spread is None else self.spread.ravel()[draws]
        return BoundedCurves(alpha, beta, self.family, floor, ceiling, spread)

    def _shares(self, scores: Array, stride: int) -> Array:
        link = _LINKS[self.family.link].forward
        if self.spread is None:
            return link(scores)
        spread, total = self.spread.ravel()[::stride], np.zeros_like(scores)
        for effect, weight in zip(*NORMAL_QUADRATURE, strict=True):
            total += weight * link(scores + effect * spread)
        return np.minimum(total, 1)


class Interval(TypedDict):
    """A distribution's mean, median and central 90% interval."""

    mean: float
    median: float
    low: float
    high: float


def describe(draws: Array) -> Interval:
    low, median, high = np.quantile(draws, [0.05, 0.5, 0.95]).tolist()
    return {"mean": float(np.mean(draws)), "median": median, "low": low, "high": high}
