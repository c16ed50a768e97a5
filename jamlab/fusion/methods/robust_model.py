"""The posterior of `robust` in the coordinates that `densities.offset_density` reads, and the way back to curves.

Each stage, the reference first, has a location, a log steepness, and a coordinate for each bound that is estimated.
The location gives the stage's logit at an anchor level, which its data fix independently of the steepness, on a scale
that turns logarithmic far out. Where no level fixes a logit, because the outcomes are separated or all alike, it is
the inflection. If the reference has groups, the log of their effects' spread follows, then each effect.

The priors of `robust`, `reference-only` and `pooled`, on levels without unit or origin.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jamlab.fusion.curves import BoundedCurves, Family
from jamlab.fusion.maximum_likelihood import best_bounded_fit
from jamlab.fusion.records import Array, Stage, direction_of, level_range, trend
from jamlab.fusion.sampling import densities
from jamlab.fusion.sampling.chains import Target
from jamlab.fusion.scatter import discounted, scatter_of
from jamlab.fusion.settings import FitSettings

USUAL_LOGITS_PER_SWEEP = 8.0  # people choose levels so that a stage sees most of the curve
LOG_STEEPNESS_SD = 1.25
SPREAD_SCALE = 1.5  # of the half-t(4) prior on the standard deviation of group effects, in logits


class BoundPrior(NamedTuple):
    """Each stage's floor is 0 and its ceiling 1, but for these chances of a gap, which is then Beta(1, `shape`)."""

    floor: float = 0.05
    ceiling: float = 0.12
    shape: float = 6.0

    def onset(self, bound: str) -> float:
        """The value that a Laplace variable exceeds with this bound's chance of a gap."""
        return -math.log(2 * getattr(self, bound))


class OffsetPrior(NamedTuple):
    """Shares, and scales of Student t(4) densities. A shift in logits is the shift in level times the steepness."""

    shared_error: float = 0.75  # that the earlier stages err together, so that their agreement counts once
    equal: float = 0.27  # that two stages nearly agree
    near_logits: float = 0.15
    near_log_steepness: float = 0.08
    far_logits: float = 1.5
    far_spans: float = 0.15
    far_centre: float = 0.2  # of the log steepness ratio: a less trusted stage tends to leave out some noise
    far_log_steepness: float = 0.25
    flatter: float = 0.48  # that a stage which is far off is much flatter instead
    flatter_centre: float = -1.3
    flatter_log_steepness: float = 0.5


BOUND_PRIOR = BoundPrior()
OFFSET_PRIOR = OffsetPrior()


@dataclass(frozen=True)
class Scale:
    """Standard level = (level - centre) / unit. The unit is negative where success falls with level."""

    centre: float
    unit: float
    usual_log_steepness: float

    @classmethod
    def of(cls, stages: Sequence[Stage], direction: str) -> Self:
        low, high = level_range(stages)
        widest = max(float(np.ptp(stage.levels)) for stage in stages) or high - low
        sign, _ = direction_of(stages, direction)
        return cls((low + high) / 2, sign * (high - low), math.log(USUAL_LOGITS_PER_SWEEP * (high - low) / widest))

    def standardise(self, stage: Stage) -> Stage:
        levels = (stage.levels - self.centre) / self.unit
        return replace(Stage.from_counts(stage.name, levels, stage.successes, stage.trials), weight=stage.weight)

    def described(self) -> dict[str, Any]:
        span = abs(self.unit)
        return {
            "inflection": f"Student t(4), centre {self.centre:.6g}, scale {span:.6g}",
            "steepness": f"log-normal, median {math.exp(self.usual_log_steepness) / span:.6g} logits per unit of "
            f"level, sd of the log {LOG_STEEPNESS_SD}",
        }


# More groups show their scatter well enough to discount their trials by it, which costs no coordinates.
MOST_GROUP_EFFECTS = 30
_NO_RISE = 2.5  # a z score


class OffsetModel:
    def __init__(self, stages: Sequence[Stage], scale: Scale, settings: FitSettings) -> None:
        self.names = [stage.name for stage in reversed(stages)]
        self.scale, self.settings, self.family = scale, settings, Family.of(settings)
        self.free = [bound for bound in ("floor", "ceiling") if getattr(settings, bound) is None]
        self.width = 2 + len(self.free)  # coordinates a stage
        self.groups = [scale.standardise(group) for group in _groups(stages[-1])]
        self.stages = [scale.standardise(discounted(stage)) for stage in reversed(stages)]
        self.target = self._target()

    def reported(self, positions: Array) -> Array:
        """Inflections in place of locations, and no group effects: what the diagnostics judge and `curves` takes."""
        width, count = self.width, len(self.stages)
        draws = positions[..., : width * count + bool(self.groups)].copy()
        anchors = self.target.table[:count, densities.ANCHOR]
        location, log_steepness = draws[..., : width * count : width], draws[..., 1 : width * count : width]
        location[:] = np.where(np.isnan(anchors), location, anchors - _logit(location) * np.exp(-log_steepness))
        return draws

    def curves(self, draws: Array) -> dict[str, BoundedCurves]:
        """By stage, the reference first."""
        width, prior, by_stage = self.width, BOUND_PRIOR, {}
        for index, name in enumerate(self.names):
            inflection, log_steepness, *coordinates = np.moveaxis(draws[..., width * index : width * (index + 1)], 2, 0)
            gaps = {"floor": np.zeros_like(inflection), "ceiling": np.zeros_like(inflection)}
            for bound, coordinate in zip(self.free, coordinates, strict=True):
                gaps[bound] = -np.expm1(-np.maximum(coordinate - prior.onset(bound), 0) / prior.shape)
            floor = self.family.floor + self.family.ceiling * gaps["floor"]
            ceiling = self.family.ceiling - (1 - floor) * gaps["ceiling"]
            beta = -self.family.per_logit * np.exp(log_steepness) / self.scale.unit
            alpha = -beta * (self.scale.centre + self.scale.unit * inflection)
            spread = self.family.per_logit * np.exp(draws[..., -1]) if self.groups and not index else None
            by_stage[name] = BoundedCurves(alpha, beta, self.family, floor, ceiling, spread)
        return by_stage

    def _target(self) -> Target:
        counts = [part.counts() for part in (*self.stages, *self.groups)]
        if self.groups:
            counts[0] = counts[0][:, :0]  # the groups hold the reference's trials
        table = np.full((len(counts), densities.STAGE_COLUMNS), np.nan)
        table[:, densities.STOP] = np.cumsum([part.shape[1] for part in counts])
        table[:, densities.START] = [0, *table[:-1, densities.STOP]]
        starts: list[tuple[float, float]] = []  # each coordinate's value and rough spread
        for row, stage in zip(table, self.stages, strict=False):
            row[densities.ANCHOR], own = self._curve_start(stage)
            starts += own
        if self.groups:
            (location, _), (log_steepness, _) = starts[:2]
            steepness, anchor = math.exp(log_steepness), table[0, densities.ANCHOR]
            inflection = location if math.isnan(anchor) else anchor - float(_logit(location)) / steepness
            for row, group in zip(table[len(self.stages) :], self.groups, strict=True):
                row[densities.ANCHOR : densities.GROUP_PRECISION + 1] = _own_logit(group, inflection, steepness)
            starts += [(0.0, 0.5), *[(0.0, 1.0)] * len(self.groups)]
        family, prior = self.family, BOUND_PRIOR
        constants = [
            *np.where([False, "floor" in self.free, "ceiling" in self.free], np.nan, family.constants()),
            *(family.per_logit, self.scale.usual_log_steepness, LOG_STEEPNESS_SD, len(self.stages)),
            *(SPREAD_SCALE, prior.onset("floor"), prior.onset("ceiling"), prior.shape, *OFFSET_PRIOR),
        ]
        start, spread = np.array(starts).T
        density = f"{densities.__name__}:offset_density"
        return Target(density, np.hstack(counts), table, np.array(constants), start, np.diag(spread), tempering=True)

    def _curve_start(self, stage: Stage) -> tuple[float, list[tuple[float, float]]]:
        """A stage's anchor, then where each of its coordinates starts and how far from there the chains may."""
        log_steepness, bounds = self.scale.usual_log_steepness, self.family
        if plateau := self._plateau(stage):
            bounds = replace(bounds, **{plateau: stage.successes.sum() / stage.trials.sum()})
            anchor = math.nan
            location = (stage.levels[0] - 1 if plateau == "ceiling" else stage.levels[-1] + 1, 0.1)
        elif stage.pattern == "overlapping" or np.any(stage.successes * stage.failures):
            best = best_bounded_fit(stage, self.settings)
            if stage.pattern == "overlapping" and best.beta < 0:
                log_steepness += np.clip(math.log(-best.beta) - log_steepness, -4, 4)
            logit = np.clip(-(best.alpha + best.beta * best.pivot) / self.family.per_logit, -5, 5)
            anchor, location, bounds = best.pivot, (math.asinh(logit / 2), 0.4), best.family
        else:
            first_success = min(int(np.count_nonzero(stage.failures)), stage.levels.size - 1)
            anchor, location = math.nan, (stage.levels[first_success], 0.1)
        gaps = {"floor": bounds.floor / self.family.ceiling, "ceiling": (1 - bounds.ceiling) / (1 - bounds.floor)}
        prior = BOUND_PRIOR
        coordinates = [
            (prior.onset(bound) - prior.shape * math.log1p(-gaps[bound]), 0.05) if gaps[bound] else (-0.5, 0.3)
            for bound in self.free
        ]
        return anchor, [location, (log_steepness, 0.5), *coordinates]

    def _plateau(self, stage: Stage) -> str | None:
        """The bound that a stage's trials all lie at, if they show no rise. No level then fixes a logit."""
        rate = stage.successes.sum() / stage.trials.sum()
        bound, (low, high) = "ceiling" if rate > 0.5 else "floor", self.settings.bounds
        flat = stage.pattern == "overlapping" and trend([stage]) < _NO_RISE
        return bound if flat and bound in self.free and low < rate < high else None


def _logit(location: ArrayLike) -> Array:
    return 2 * np.sinh(np.clip(location, -300, 300))


def _groups(stage: Stage) -> list[Stage]:
    """Those that get an effect each. Where no column names them, rows that scatter are groups of their own."""
    if not (scatter := scatter_of(stage)):
        return []
    rows = scatter.rows
    numbers = np.arange(rows.levels.size) if rows.groups is None else rows.groups
    if numbers.max() >= MOST_GROUP_EFFECTS:
        return []
    members = [numbers == number for number in np.unique(numbers)]
    groups = [Stage.from_counts("", rows.levels[own], rows.successes[own], rows.trials[own]) for own in members]
    return [replace(group, weight=stage.weight) for group in groups]


def _own_logit(group: Stage, inflection: float, steepness: float) -> tuple[float, float, float]:
    """Roughly, a level at which a group fixes its logit, that logit, and its precision. Only mixing depends on them."""
    scores, effect = steepness * (group.levels - inflection), 0.0
    for _ in range(30):
        rates = special.expit(scores + effect)
        information = group.trials * rates * (1 - rates) + 1e-12
        gradient = np.sum(group.successes - group.trials * rates) - effect / 9  # held back, for a group of successes
        effect += np.clip(gradient / (information.sum() + 1 / 9), -1, 1)
    level = float(np.average(group.levels, weights=information))
    return level, steepness * (level - inflection) + effect, float(information.sum())
