"""What every method returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jamlab.fusion.curves import Curves
from jamlab.fusion.records import Flag
from jamlab.fusion.sampling.diagnostics import Diagnostics


@dataclass(frozen=True, eq=False)
class Fit:
    """Draws of the reference's curve, how far the sampling can be trusted, and the priors in words for the report."""

    curves: Curves  # the reference stage's curve, as this method sees it
    diagnostics: Diagnostics
    priors: dict[str, Any]
    by_stage: Mapping[str, Curves] = field(default_factory=dict)  # robust: each stage's own; paper: after each stage
    flags: tuple[Flag, ...] = ()
    borrowed_trials: float | None = None  # the reference trials that the other stages are worth, if the method can say
