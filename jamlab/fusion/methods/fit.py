"""What every method returns."""

from dataclasses import dataclass, field
from typing import Any

from jamlab.fusion.curves import Curves
from jamlab.fusion.records import Flag
from jamlab.fusion.sampling.diagnostics import Diagnostics


@dataclass(frozen=True, eq=False)
class Fit:
    curves: Curves  # the reference stage's curve, as this method sees it
    diagnostics: Diagnostics
    priors: dict[str, Any]
    by_stage: dict[str, Curves] = field(default_factory=dict)  # robust: each stage's own; paper: after each stage
    flags: tuple[Flag, ...] = ()
