"""The model of `robust`, `reference-only` and `pooled`: its priors, its coordinates, and the way back to curves.

Levels are centred, scaled to a span of 1 and turned so that success rises (`Scale`), which makes every result
independent of their unit and origin. `OffsetModel` lays the posterior out as `densities.offset_density` reads it:

- Each stage, the reference first, has a location, a log steepness, and a coordinate for each bound that is estimated.
- The location gives the stage's logit at an anchor level, which its data fix independently of the steepness, on a scale
  that turns logarithmic far out. Where no level fixes a logit, because the outcomes are separated or all alike, the
  anchor is NaN and the location is the inflection.
- If the reference has groups, the log of their effects' spread follows, and then each effect.

The choice of coordinates changes only how well the chains mix, and not the posterior.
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
from jamlab.fusion.records import CLEAR_TREND, Array, Stage, direction_of, level_range, trend
from jamlab.fusion.sampling import densities
from jamlab.fusion.sampling.chains import Target
from jamlab.fusion.scatter import discounted, scatter_of
from jamlab.fusion.settings import FitSettings

USUAL_LOGITS_PER_SWEEP = 8.0  # people choose levels so that a stage sees most of the curve
LOG_STEEPNESS_SD = 1.25
SPREAD_SCALE = 1.5  # of the half-t(4) prior on the standard deviation of group effects, in logits
# More groups show their scatter well enough to discount their trials by it, which costs no coordinates.
MOST_GROUP_EFFECTS = 30


class BoundPrior(NamedTuple):
    """Each stage's floor is 0 and its ceiling 1, but for these chances of a gap, which is then Beta(1, `shape`)."""

    floor: float = 0.05
    ceiling: float = 0.12
    shape: float = 6.0

    def onset(self, bound: str) -> float:
        """The value that a Laplace variable exceeds with this bound's chance of a gap."""
        return -math.log(2 * getattr(self, bound))


class OffsetPrior(NamedTuple):
    """Shares, and scales of Student t(4) densities. A shift in logits is the shift in level times the steepness.

    `densities` reads the fields by their order.
    """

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
        """For these stages, and the direction that the user stated or "auto"."""
        low, high = level_range(stages)
        widest_sweep = max(float(np.ptp(stage.levels)) for stage in stages)
        if widest_sweep == 0:
            widest_sweep = high - low
        sign, _ = direction_of(stages, direction)
        usual_steepness = USUAL_LOGITS_PER_SWEEP * (high - low) / widest_sweep
        return cls(centre=(low + high) / 2, unit=sign * (high - low), usual_log_steepness=math.log(usual_steepness))

    def standardise(self, stage: Stage) -> Stage:
        """The stage's counts on standard levels."""
        levels = (stage.levels - self.centre) / self.unit
        return replace(Stage.from_counts(stage.name, levels, stage.successes, stage.trials), weight=stage.weight)

    def described(self) -> dict[str, Any]:
        """The priors of the inflection and the steepness, in the user's levels."""
        span = abs(self.unit)
        return {
            "inflection": f"Student t(4), centre {self.centre:.6g}, scale {span:.6g}",
            "steepness": f"log-normal, median {math.exp(self.usual_log_steepness) / span:.6g} logits per unit of "
            f"level, sd of the log {LOG_STEEPNESS_SD}",
        }


class _Start(NamedTuple):
    """Where a coordinate starts, and roughly how far from there the chains may."""

    value: float
    spread: float


class OffsetModel:
    """The posterior for `stages`, which come with the reference last. Its own lists have the reference first."""

    def __init__(self, stages: Sequence[Stage], scale: Scale, settings: FitSettings) -> None:
        self.scale = scale
        self.settings = settings
        self.family = Family.of(settings)
        self.free = settings.free_bounds
        self.width = 2 + len(self.free)  # coordinates a stage
        self.groups = [scale.standardise(group) for group in _groups(stages[-1])]
        self.stages = [scale.standardise(discounted(stage)) for stage in reversed(stages)]
        self.target = self._target()

    def described(self) -> dict[str, Any]:
        """The priors, as the report shows them."""
        priors = self.scale.described()
        for bound in self.free:
            chance = getattr(BOUND_PRIOR, bound)
            priors[bound] = f"none, or with probability {chance:g} a gap of Beta(1, {BOUND_PRIOR.shape:g})"
        if self.groups:
            priors["spread"] = f"half Student t(4), scale {SPREAD_SCALE:g} logits"
        if len(self.stages) > 1:
            priors["offsets"] = OFFSET_PRIOR._asdict()
        return priors

    def reported(self, positions: Array) -> Array:
        """Inflections in place of locations, and no group effects: what the diagnostics judge and `curves` takes."""
        curve_coordinates = self.width * len(self.stages)
        kept = curve_coordinates + 1 if self.groups else curve_coordinates  # with the spread
        draws = positions[..., :kept].copy()
        locations = draws[..., : curve_coordinates : self.width]  # a view, so that writing to it changes `draws`
        log_steepness = draws[..., 1 : curve_coordinates : self.width]
        anchors = self.target.table[: len(self.stages), densities.ANCHOR]
        inflections = anchors - _logit(locations) * np.exp(-log_steepness)
        locations[:] = np.where(np.isnan(anchors), locations, inflections)
        return draws

    def by_stage(self, draws: Array) -> Array:
        """The curves' coordinates among reported draws, shaped (chain, draw, stage, coordinate)."""
        count = len(self.stages)
        return draws[..., : count * self.width].reshape(*draws.shape[:-1], count, self.width)

    def curves(self, draws: Array) -> dict[str, BoundedCurves]:
        """Each stage's curves on the user's levels, from reported draws. This mirrors `densities._place_curve`."""
        family = self.family
        coordinates = self.by_stage(draws)
        curves = {}
        for index, stage in enumerate(self.stages):
            inflection, log_steepness, *bound_coordinates = np.moveaxis(coordinates[:, :, index], 2, 0)
            gaps = {"floor": np.zeros_like(inflection), "ceiling": np.zeros_like(inflection)}
            for bound, coordinate in zip(self.free, bound_coordinates, strict=True):
                beyond_onset = np.maximum(coordinate - BOUND_PRIOR.onset(bound), 0)
                gaps[bound] = -np.expm1(-beyond_onset / BOUND_PRIOR.shape)
            floor = family.floor + family.ceiling * gaps["floor"]
            ceiling = family.ceiling - (1 - floor) * gaps["ceiling"]
            beta = -family.per_logit * np.exp(log_steepness) / self.scale.unit
            alpha = -beta * (self.scale.centre + self.scale.unit * inflection)
            spread = None
            if self.groups and index == 0:
                spread = family.per_logit * np.exp(draws[..., -1])
            curves[stage.name] = BoundedCurves(alpha, beta, family, floor, ceiling, spread)
        return curves

    def _target(self) -> Target:
        counts = [part.counts() for part in (*self.stages, *self.groups)]
        if self.groups:
            counts[0] = counts[0][:, :0]  # the groups hold the reference's trials
        table = np.full((len(counts), densities.STAGE_COLUMNS), np.nan)
        stops = np.cumsum([part.shape[1] for part in counts])
        table[:, densities.START] = [0, *stops[:-1]]
        table[:, densities.STOP] = stops

        starts: list[_Start] = []
        for index, stage in enumerate(self.stages):
            anchor, stage_starts = self._curve_start(stage)
            table[index, densities.ANCHOR] = anchor
            starts += stage_starts
        if self.groups:
            location, log_steepness = starts[:2]  # of the reference
            steepness = math.exp(log_steepness.value)
            anchor = table[0, densities.ANCHOR]
            inflection = location.value if math.isnan(anchor) else anchor - float(_logit(location.value)) / steepness
            columns = [densities.ANCHOR, densities.GROUP_LOGIT, densities.GROUP_PRECISION]
            for index, group in enumerate(self.groups, len(self.stages)):
                table[index, columns] = _group_logit(group, inflection, steepness)
            starts.append(_Start(0.0, 0.5))  # the log of the spread
            starts += [_Start(0.0, 1.0)] * len(self.groups)

        values, spreads = np.array(starts).T
        density = f"{densities.__name__}:offset_density"
        return Target(density, np.hstack(counts), table, self._constants(), values, np.diag(spreads), tempering=True)

    def _constants(self) -> Array:
        constants = np.empty(densities.OFFSET_PRIOR)
        constants[: densities.PER_LOGIT] = self.family.constants()
        if "floor" in self.free:
            constants[densities.FLOOR] = np.nan
        if "ceiling" in self.free:
            constants[densities.CEILING] = np.nan
        constants[densities.PER_LOGIT] = self.family.per_logit
        constants[densities.USUAL_LOG_STEEPNESS] = self.scale.usual_log_steepness
        constants[densities.LOG_STEEPNESS_SD] = LOG_STEEPNESS_SD
        constants[densities.STAGES] = len(self.stages)
        constants[densities.SPREAD_SCALE] = SPREAD_SCALE
        constants[densities.FLOOR_ONSET] = BOUND_PRIOR.onset("floor")
        constants[densities.CEILING_ONSET] = BOUND_PRIOR.onset("ceiling")
        constants[densities.GAP_SHAPE] = BOUND_PRIOR.shape
        constants[densities.SHARED_ERROR] = OFFSET_PRIOR.shared_error
        return np.append(constants, OFFSET_PRIOR[1:])

    def _curve_start(self, stage: Stage) -> tuple[float, list[_Start]]:
        """A stage's anchor, and the start of each of its coordinates."""
        anchor = math.nan
        log_steepness = self.scale.usual_log_steepness
        bounds = self.family
        plateau = self._plateau(stage)
        has_mixed_level = np.any((stage.successes > 0) & (stage.failures > 0))
        if plateau == "ceiling":  # the curve has risen a whole span before the first level
            bounds = replace(bounds, ceiling=stage.overall_rate)
            location = _Start(stage.levels[0] - 1, 0.1)
        elif plateau == "floor":
            bounds = replace(bounds, floor=stage.overall_rate)
            location = _Start(stage.levels[-1] + 1, 0.1)
        elif stage.pattern == "overlapping" or has_mixed_level:
            best = best_bounded_fit(stage, self.settings)
            if stage.pattern == "overlapping" and best.beta < 0:
                log_steepness += np.clip(math.log(-best.beta) - log_steepness, -4, 4)
            anchor = best.pivot
            bounds = best.family
            logit = np.clip(-(best.alpha + best.beta * anchor) / self.family.per_logit, -5, 5)
            location = _Start(math.asinh(logit / 2), 0.4)  # the inverse of `_logit`
        else:
            first_success = min(int(np.count_nonzero(stage.failures)), stage.levels.size - 1)
            location = _Start(stage.levels[first_success], 0.1)
        gaps = {"floor": bounds.floor / self.family.ceiling, "ceiling": (1 - bounds.ceiling) / (1 - bounds.floor)}
        bound_starts = [_bound_start(bound, gaps[bound]) for bound in self.free]
        return anchor, [location, _Start(log_steepness, 0.5), *bound_starts]

    def _plateau(self, stage: Stage) -> str | None:
        """The bound that a stage's trials all lie at, if they show no rise. No level then fixes a logit."""
        if stage.pattern != "overlapping" or trend([stage]) >= CLEAR_TREND:
            return None
        rate = stage.overall_rate
        bound = "ceiling" if rate > 0.5 else "floor"
        low, high = self.settings.bounds
        return bound if bound in self.free and low < rate < high else None


def _bound_start(bound: str, gap: float) -> _Start:
    if gap == 0:
        return _Start(-0.5, 0.3)  # well short of the onset
    return _Start(BOUND_PRIOR.onset(bound) - BOUND_PRIOR.shape * math.log1p(-gap), 0.05)


def _logit(location: ArrayLike) -> Array:
    """The logit at a stage's anchor, from its location."""
    return 2 * np.sinh(np.clip(location, -300, 300))


def _groups(stage: Stage) -> list[Stage]:
    """Those that get an effect each. Where no column names them, rows that scatter are groups of their own."""
    scatter = scatter_of(stage)
    if scatter is None:
        return []
    rows = scatter.rows
    numbers = np.arange(rows.levels.size) if rows.groups is None else rows.groups
    if numbers.max() >= MOST_GROUP_EFFECTS:
        return []
    groups = []
    for number in np.unique(numbers):
        members = numbers == number
        group = Stage.from_counts("", rows.levels[members], rows.successes[members], rows.trials[members])
        groups.append(replace(group, weight=stage.weight))
    return groups


def _group_logit(group: Stage, inflection: float, steepness: float) -> tuple[float, float, float]:
    """Roughly, a level at which a group fixes its logit, that logit, and its precision. Only mixing depends on them."""
    scores = steepness * (group.levels - inflection)
    prior_variance = 9  # holds the effect back, for a group that has only successes
    effect = 0.0
    for _ in range(30):  # Newton's method
        rates = special.expit(scores + effect)
        information = group.trials * rates * (1 - rates) + 1e-12
        gradient = np.sum(group.successes - group.trials * rates) - effect / prior_variance
        effect += np.clip(gradient / (information.sum() + 1 / prior_variance), -1, 1)
    level = float(np.average(group.levels, weights=information))
    return level, steepness * (level - inflection) + effect, float(information.sum())
