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
        """The positions of these levels."""
        return np.log10(levels) if self.log else np.asarray(levels, dtype=float)

    def level(self, positions: ArrayLike) -> Array:
        """The levels at these positions. A difference of positions gives one of levels or, on a log axis, a ratio."""
        values = np.asarray(positions, dtype=float)
        if not self.log:
            return values
        levels = 10 ** np.clip(values, -300, 300)  # clipped, since a far-out draw would overflow
        return np.where(np.isfinite(values), levels, values)

    def placed(self, stage: Stage) -> Stage:
        """The stage with positions for its levels."""
        if not self.log:
            return stage
        rows = stage.rows
        if rows is not None:
            rows = replace(rows, levels=self.position(rows.levels))
        return replace(stage, levels=self.position(stage.levels), rows=rows)

    def shown(self, position: float) -> float:
        """The level as the user gave it, without the rounding error of a logarithm."""
        return float(f"{self.level(position):.12g}") if self.log else float(position)

    def rounded(self, position: float) -> float:
        """A level near `position` that a test order can state."""
        digits = 3 if self.log else 12
        return float(f"{self.level(position):.{digits}g}")

    def may_be_in(self, unit: str | None) -> bool:
        """False only if both units are known, and differ."""
        return unit is None or self.unit is None or unit == self.unit

    def text(self, level: float) -> str:
        """A level as a sentence names it."""
        return f"{level:.6g} {self.unit}" if self.unit else f"level {level:.6g}"

    @property
    def suffix(self) -> str:
        """The unit, to follow a number."""
        return f" {self.unit}" if self.unit else ""

    @property
    def per_unit(self) -> str:
        """What a steepness is measured by."""
        return "per decade" if self.log else f"per {self.unit or 'unit of level'}"

    @property
    def label(self) -> str:
        """The heading of a plot's axis or of a table's column."""
        return f"Level ({self.unit})" if self.unit else "Level"
