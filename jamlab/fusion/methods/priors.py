"""The priors of `robust`, `reference-only` and `pooled`, on levels without unit or origin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from jamlab.fusion.records import Stage, direction_of, level_range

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
