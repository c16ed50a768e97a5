"""Values that change over training, such as a rate of exploration: a `Schedule` gives one for each update."""

import itertools
import math
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from jamlab.settings import Settings

# An exponential cannot reach its end, so it is rescaled to arrive after this many time constants.
_TIME_CONSTANTS = 5.0


class Schedule(Settings):
    """From `start` to `end` over `updates` updates, then level. `piecewise` joins `points`, each [update, value]."""

    shape: Literal["constant", "linear", "cosine", "exponential", "piecewise"] = "linear"
    start: float = 0.0
    end: float = 0.0
    updates: int = Field(1, ge=1)
    points: list[tuple[int, float]] | None = Field(None, min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if (self.shape == "piecewise") != (self.points is not None):
            raise ValueError("`points` and `shape: piecewise` go together")
        updates = [update for update, _ in self.points or []]
        if any(earlier >= later for earlier, later in itertools.pairwise(updates)):
            raise ValueError("the updates in `points` must rise")
        return self

    @classmethod
    def constant(cls, value: float) -> Self:
        """The schedule that stays at one value."""
        return cls(shape="constant", start=value, end=value)

    def at(self, update: int) -> float:
        """The value after this many updates."""
        if self.points is not None:
            updates, values = zip(*self.points, strict=True)
            return float(np.interp(update, updates, values))
        if self.shape == "constant":
            return self.start
        if update >= self.updates:
            return self.end
        done = update / self.updates
        if self.shape == "cosine":
            done = (1 - math.cos(math.pi * done)) / 2
        elif self.shape == "exponential":
            done = math.expm1(-_TIME_CONSTANTS * done) / math.expm1(-_TIME_CONSTANTS)
        return (1 - done) * self.start + done * self.end

    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        values = [self.start, self.at(self.updates)]
        if self.points:
            values = [value for _, value in self.points]
        return min(values), max(values)
