"""The axis of levels: its unit, and whether curves are fitted to the levels or to their logarithms."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from jamlab.fusion.records import Array, Stage


@dataclass(frozen=True)
class Axis:
    """Users give and get levels in `unit`. Models work on positions, which on a log axis are the levels' log10."""

    unit: str | None = None
    log: bool = False

    def position(self, levels: ArrayLike) -> Array:
        return np.log10(levels) if self.log else np.asarray(levels, dtype=float)

    def level(self, positions: ArrayLike) -> Array:
        """Also turns a difference of positions into a difference of levels or, on a log axis, their ratio."""
        values = np.asarray(positions, dtype=float)
        return np.where(np.isfinite(values), 10 ** np.clip(values, -300, 300), values) if self.log else values

    def placed(self, stage: Stage) -> Stage:
        """The stage with positions for its levels."""
        if not self.log:
            return stage
        rows = stage.rows and replace(stage.rows, levels=self.position(stage.rows.levels))
        return replace(stage, levels=self.position(stage.levels), rows=rows)

    def text(self, level: float) -> str:
        return f"{level:.6g} {self.unit}" if self.unit else f"level {level:.6g}"

    @property
    def suffix(self) -> str:
        return f" {self.unit}" if self.unit else ""

    @property
    def label(self) -> str:
        return f"Level ({self.unit})" if self.unit else "Level"
