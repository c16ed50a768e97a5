"""`robust`: each stage has its own curve, tied to the reference's by a prior that mixes "nearly equal" with "far off".

`reference-only` and `pooled` are the same model with a single curve. Levels are centred, scaled to a span of 1 and
turned so that success rises, which makes every result independent of their unit and origin.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from jamlab.fusion.best_fit import best_fit
from jamlab.fusion.curves import Curves, Family
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import Array, Stage, direction_of, level_range, pool
from jamlab.fusion.sampling import densities
from jamlab.fusion.sampling.chains import Target, sample
from jamlab.fusion.settings import FitSettings

USUAL_LOGITS_PER_SWEEP = 8.0  # people choose levels so that a stage sees most of the curve
LOG_STEEPNESS_SD = 1.25


class OffsetPrior(NamedTuple):
    """Shares, and scales of Student t(4) densities. A shift in logits is the shift in level times the steepness."""

    shared_error: float = 0.75  # that the earlier stages err together, so that their agreement counts once
    equal: float = 0.3  # that two stages nearly agree
    near_logits: float = 0.15
    near_log_steepness: float = 0.08
    far_logits: float = 2.0
    far_spans: float = 0.15
    far_log_steepness: float = 0.3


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


def robust(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    return fit_offsets(stages, Scale.of(stages, settings.direction), settings, executor)


def reference_only(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    """The other stages give only the prior's scale and, if the reference leaves it open, the direction."""
    return fit_offsets(stages[-1:], Scale.of(stages, settings.direction), settings, executor)


def pooled(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    return fit_offsets([pool(stages)], Scale.of(stages, settings.direction), settings, executor)


def fit_offsets(stages: Sequence[Stage], scale: Scale, settings: FitSettings, executor: Executor) -> Fit:
    family = Family.of(settings)
    target = offset_target(stages, scale, family)
    anchors = target.table[:, densities.ANCHOR]

    def inflections_and_log_steepness(positions: Array) -> Array:
        location, log_steepness = positions[..., 0::2], positions[..., 1::2]
        inflection = np.where(np.isnan(anchors), location, anchors - location * np.exp(-log_steepness))
        return np.concatenate([inflection, log_steepness], axis=-1)

    draws, diagnostics = sample(target, settings, executor, reported=inflections_and_log_steepness)
    by_stage = {}
    for index, stage in enumerate(reversed(stages)):
        beta = -family.per_logit * np.exp(draws[..., len(stages) + index]) / scale.unit
        by_stage[stage.name] = Curves(-beta * (scale.centre + scale.unit * draws[..., index]), beta, family)
    span = abs(scale.unit)
    priors = {
        "inflection": f"Student t(4), centre {scale.centre:.6g}, scale {span:.6g}",
        "steepness": f"log-normal, median {math.exp(scale.usual_log_steepness) / span:.6g} logits per unit of level, "
        f"sd of the log {LOG_STEEPNESS_SD}",
        **({"offsets": OFFSET_PRIOR._asdict()} if len(stages) > 1 else {}),
    }
    return Fit(by_stage[stages[-1].name], diagnostics, priors, by_stage)


def offset_target(stages: Sequence[Stage], scale: Scale, family: Family) -> Target:
    """The posterior over (location, log steepness) of each stage, the reference first.

    The location is the stage's logit at an anchor level, which its data fix independently of the steepness. Where no
    level fixes a logit, because the outcomes are completely separated or all alike, it is the inflection.
    """
    standard = [scale.standardise(stage) for stage in reversed(stages)]
    table = np.full((len(stages), densities.STAGE_COLUMNS), np.nan)
    table[:, densities.STOP] = np.cumsum([stage.levels.size for stage in standard])
    table[:, densities.START] = [0, *table[:-1, densities.STOP]]
    start, spread = [], []
    for row, stage in zip(table, standard, strict=True):
        log_steepness = scale.usual_log_steepness
        if stage.pattern == "overlapping" or np.any(stage.successes * stage.failures):
            best = best_fit(stage, family)
            row[densities.ANCHOR] = best.pivot
            if stage.pattern == "overlapping" and best.beta < 0:
                log_steepness += np.clip(math.log(-best.beta) - log_steepness, -4, 4)
            start += [np.clip(-(best.alpha + best.beta * best.pivot) / family.per_logit, -5, 5), log_steepness]
            spread += [1.0, 0.5]
        else:
            start += [stage.levels[min(int(np.count_nonzero(stage.failures)), stage.levels.size - 1)], log_steepness]
            spread += [0.1, 0.5]
    return Target(
        density=f"{densities.__name__}:offset_density",
        counts=np.hstack([stage.counts() for stage in standard]),
        table=table,
        constants=np.r_[
            family.constants(), family.per_logit, scale.usual_log_steepness, LOG_STEEPNESS_SD, OFFSET_PRIOR
        ],
        start=np.array(start),
        directions=np.diag(spread),
    )
