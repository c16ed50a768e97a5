"""Success curves in the paper's form: P(x) = floor + (ceiling - floor) F(-(βx + α))."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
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


@dataclass(frozen=True)
class Family:
    """The shape that all of a fit's curves share. A score is the argument of the link F."""

    link: Link = "logit"
    floor: float = 0.0
    ceiling: float = 1.0

    @classmethod
    def of(cls, settings: FitSettings) -> Self:
        return cls(settings.link, settings.floor, settings.ceiling)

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
        return self.family.rate(
            -(np.outer(np.asarray(levels), self.beta.ravel()[::stride]) + self.alpha.ravel()[::stride])
        )

    def level_for(self, rate: float) -> Array:
        """Where each draw crosses `rate`."""
        return (-(self.family.score(rate) + self.alpha) / self.beta).ravel()


def describe(draws: Array) -> dict[str, float]:
    """Mean, median and the central 90% interval."""
    low, median, high = np.quantile(draws, [0.05, 0.5, 0.95]).tolist()
    return {"mean": float(np.mean(draws)), "median": median, "low": low, "high": high}
