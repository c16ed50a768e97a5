"""What a verdict assumes about the curve, the bounds that this gives the exact test, and checks of it.

| Assumption | If the requirement is just missed |
|---|---|
| No dip, by default | The rate is no higher at all levels on one side, or at all on the other |
| A direction | It is no higher at harder levels |
| A least steepness, stated or taken from another stage | Its logit falls by at least so much towards harder levels |

No test can gain from a simulation and keep its error whatever the truth (Kopp-Schneider, Calderazzo and Wiesenfarth
2020, Biometrical Journal 62, 361). The last row is that gain, at the price of one statement that an engineer can judge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from jamlab.errors import ChoiceNeeded, InputError
from jamlab.fusion.axis import Axis
from jamlab.fusion.decision.exact_test import CHECK_LEVEL, MOST_LEVELS, Counts, Side
from jamlab.fusion.decision.settings import Requirement, VerdictSettings
from jamlab.fusion.records import Array, Stage, direction_of
from jamlab.fusion.scatter import discounted

SIGNS = {"auto": 0, "rising": 1, "falling": -1}
WAYS = {1: "rising", -1: "falling"}
_CHECKED_LEVELS = 20  # more are merged, since every pair is compared


@dataclass(frozen=True, eq=False)
class Assumption:
    """Levels are positions on the axis, and a steepness is in logits per unit of position."""

    direction: int = 0  # +1 if success never falls as the level rises, and -1 if it never rises
    steepness: float = 0.0
    share: float = 0.0  # of the steepness of `source`
    source: Stage | None = None
    direction_from_source: bool = False  # and not from the user

    @classmethod
    def of(cls, settings: VerdictSettings, other: Stage | None) -> Self:
        """What the settings state. `other` is the most trusted stage besides the one that is judged."""
        stated = cls(SIGNS[settings.direction], settings.least_steepness or 0.0)
        if settings.least_steepness is not None and not stated.direction:
            raise ChoiceNeeded(
                "--least-steepness is towards harder levels; say which those are, with one of:",
                [(["--direction", "rising"], "lower ones"), (["--direction", "falling"], "higher ones")],
            )
        if settings.steepness_share is None:
            return stated
        if other is None:
            asking = "the plan" if settings.plan else "--steepness-share"
            raise InputError(f"{asking} takes the steepness from another stage; give a simulation's trials too")
        return stated.sharing(other, settings.steepness_share)

    def sharing(self, source: Stage, share: float) -> Self:
        """With a share of the source's steepness. A source that has no clear direction, or turns, has none to give."""
        direction, clear = direction_of([source])
        if self.direction:
            return replace(self, share=share, source=source)
        if not clear or _broken_pair(source, Assumption(direction)):
            return replace(self, source=source)
        return replace(self, direction=direction, share=share, source=source, direction_from_source=True)

    @property
    def is_steep(self) -> bool:
        """Whether it states more than a direction."""
        return bool(self.steepness or self.share)

    @property
    def ways(self) -> list[int]:
        """The sides of a level on which a miss may bound the rate."""
        return [-self.direction] if self.direction else [-1, 1]

    def falls(self, easier: ArrayLike, harder: ArrayLike, confidence: float) -> Array:
        """The least fall of the logit from one level to a harder one."""
        if self.share:
            return self.share * self._source_falls(np.asarray(easier), np.asarray(harder), confidence)
        return self.steepness * np.abs(np.subtract(easier, harder))

    def side(self, counts: Counts, required: Requirement, way: int, most_levels: int = MOST_LEVELS) -> Side:
        """The trials on one side of the required level, with the least fall to each."""
        cells = counts.outwards(required.level, way, most_levels)
        confidence = required.confidence
        return Side.of(cells, lambda levels: self.falls(required.level, levels, confidence), confidence)

    def sides(self, counts: Counts, required: Requirement, most_levels: int = MOST_LEVELS) -> list[Side]:
        """What the test of "at least the rate" takes."""
        return [self.side(counts, required, way, most_levels) for way in self.ways]

    def side_against(self, counts: Counts, required: Requirement) -> Side:
        """What the test of "less than the rate" takes: the failures at the level and, with a direction, at easier ones.

        A curve without a dip may peak at the required level alone, so other levels say nothing without a direction.
        """
        way = 0 if self.direction_from_source else self.direction
        return Side.of(counts.failures().outwards(required.level, way), np.zeros_like, required.confidence)

    def clauses(self, axis: Axis) -> list[str]:
        """Each statement, to follow the word "that"."""
        if not self.direction:
            return ["the curve has no dip"]
        clauses = [f"success never {'falls' if self.direction > 0 else 'rises'} as the level rises"]
        if self.steepness:
            clauses.append(f"it falls by at least {self.steepness:g} logits {axis.per_unit} towards harder levels")
        if self.share and self.source:
            clauses.append(
                f"towards harder levels it is at least {self.share:g} as steep as '{self.source.name}' is shown to be"
            )
        return clauses

    def objection(self, stage: Stage, required: Requirement, axis: Axis) -> str | None:
        """How the stage's own trials speak against this assumption, if they do."""

        def named(levels: Sequence[float]) -> list[str]:
            return [axis.text(float(f"{axis.level(level):.4g}")) for level in levels]

        if not self.direction:
            dip = _dip(stage)
            return None if dip is None else "success dips at {}".format(*named([dip]))
        if pair := _broken_pair(stage, Assumption(self.direction)):
            return "success is lower at {} than at {}".format(*named(pair))
        harder = self.direction * (required.level - stage.levels) >= 0
        if self.is_steep and (pair := _broken_pair(stage, self, harder, required.confidence)):
            return "from {} to {} success falls by less than that".format(*named(pair))
        return None

    @cached_property
    def _source_logits(self) -> tuple[Array, Array, Array]:
        """The source's levels from the hardest on, with their empirical logits and those logits' variances."""
        assert self.source is not None
        levels, successes, failures = discounted(self.source).counts()[:, :: self.direction]
        logits = np.log((successes + 0.5) / (failures + 0.5))
        variances = 1 / (successes + 0.5) + 1 / (failures + 0.5)
        return self.direction * levels, logits, variances

    def _source_falls(self, easier: Array, harder: Array, confidence: float) -> Array:
        """Woolf's lower bound on a log odds ratio, with half a trial added to each count (Gart and Zweifel 1967).

        It is taken between the source's outermost levels within the two, so nothing is assumed between its levels.
        """
        levels, logits, variances = self._source_logits
        top = np.searchsorted(levels, self.direction * easier, "right") - 1
        bottom = np.searchsorted(levels, self.direction * harder, "left")
        spanned = bottom < top
        bottom = np.minimum(bottom, levels.size - 1)
        margin = special.ndtri(confidence) * np.sqrt(variances[top] + variances[bottom])
        return np.where(spanned, np.maximum(logits[top] - logits[bottom] - margin, 0), 0.0)


def _broken_pair(
    stage: Stage, assumption: Assumption, among: NDArray[np.bool_] | None = None, confidence: float = 0.95
) -> tuple[float, float] | None:
    """The easier and the harder level between which success most clearly falls by less than is assumed."""
    stage = _for_checking(stage, among)
    first, second = np.triu_indices(stage.levels.size, 1)
    harder, easier = (first, second) if assumption.direction > 0 else (second, first)
    falls = assumption.falls(stage.levels[easier], stage.levels[harder], confidence)
    p_values = _p_values_of_falls(stage, easier, harder, falls)
    if not p_values.size or p_values.min() > CHECK_LEVEL / p_values.size:
        return None
    return stage.levels[easier[p_values.argmin()]], stage.levels[harder[p_values.argmin()]]


def _dip(stage: Stage) -> float | None:
    """A level at which success is clearly lower than at some level on each side."""
    stage = _for_checking(stage)
    count = stage.levels.size
    if count < 3:
        return None
    own, other = np.indices((count, count))
    lower = _p_values_of_falls(stage, own, other, np.zeros(own.shape)) <= CHECK_LEVEL / (count * (count - 1) / 2)
    dips = np.tril(lower, -1).any(axis=1) & np.triu(lower, 1).any(axis=1)
    return float(stage.levels[dips.argmax()]) if dips.any() else None


def _for_checking(stage: Stage, among: NDArray[np.bool_] | None = None) -> Stage:
    stage = discounted(stage)
    kept = slice(None) if among is None else among
    return Stage(stage.name, stage.levels[kept], stage.successes[kept], stage.trials[kept]).coarsened(_CHECKED_LEVELS)


def _p_values_of_falls(stage: Stage, easier: NDArray[np.intp], harder: NDArray[np.intp], falls: Array) -> Array:
    """One-sided likelihood-ratio tests that the logit falls by at least `falls` between each pair of levels."""
    successes = stage.successes[[easier, harder]]
    trials = stage.trials[[easier, harder]]
    failures = trials - successes
    offsets = np.array([np.zeros_like(falls), -falls])

    # The best fit with just that fall has the pair's own number of successes.
    low = np.full(falls.shape, -40.0)
    high = 40 + falls
    for _ in range(60):
        middle = (low + high) / 2
        too_high = np.sum(trials * special.expit(middle + offsets) - successes, axis=0) > 0
        low = np.where(too_high, low, middle)
        high = np.where(too_high, middle, high)
    logits = low + offsets

    assumed = successes * special.log_expit(logits) + failures * special.log_expit(-logits)
    free = special.xlogy(successes, successes / trials) + special.xlogy(failures, failures / trials)
    deviance = np.maximum(2 * np.sum(free - assumed, axis=0), 0)
    too_flat = successes[0] < trials[0] * special.expit(logits[0])
    return np.where(too_flat, special.ndtr(-np.sqrt(deviance)), 1.0)
