"""Synthetic test campaigns: the paper's, and users' own."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from jamlab.errors import InputError
from jamlab.files import require_format
from jamlab.fusion.curves import Family
from jamlab.fusion.ordering import MAX_STAGES, arrange, stage_key
from jamlab.fusion.records import Array, Stage
from jamlab.fusion.settings import Link, Share
from jamlab.settings import Settings, unknown
from jamlab.yaml_input import read_yaml

DESIGN_FORMAT = 1
MAX_LEVELS = 5000  # a stage


class LevelSweep(Settings):
    start: float
    stop: float
    count: int = Field(ge=1, le=MAX_LEVELS)


class StageDesign(Settings):
    """A stage's true curve, and the trials made at each of its levels."""

    name: str = Field(min_length=1)
    inflection: float
    steepness: float  # -β: positive where success rises with level
    levels: LevelSweep | tuple[float, ...]
    trials: int = Field(ge=1, le=10**12)

    def level_values(self) -> Array:
        if isinstance(self.levels, LevelSweep):
            # Rounded, so that sweeps with different steps share the levels that they should.
            exact = np.linspace(self.levels.start, self.levels.stop, self.levels.count)
            return np.array([float(f"{level:.12g}") for level in exact])
        return np.array(self.levels, dtype=float)

    @model_validator(mode="after")
    def _has_levels(self) -> Self:
        if isinstance(self.levels, tuple) and not 1 <= len(self.levels) <= MAX_LEVELS:
            raise ValueError(f"levels: give 1 to {MAX_LEVELS:,} of them")
        return self


class Design(Settings):
    """Stages from the least trusted to the reference, whose curve is the truth to recover."""

    format: int = DESIGN_FORMAT
    stages: tuple[StageDesign, ...]
    link: Link = "logit"
    floor: Share = 0.0
    ceiling: Share = 1.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 1 <= len(self.stages) == len({stage_key(stage.name) for stage in self.stages}) <= MAX_STAGES:
            raise ValueError(f"stages: give 1 to {MAX_STAGES}, each with its own name")
        if self.floor >= self.ceiling:
            raise ValueError("the floor must lie below the ceiling")
        return self

    def true_rates(self, levels: Array, stage: int = -1) -> Array:
        truth = self.stages[stage]
        return Family(self.link, self.floor, self.ceiling).rate(truth.steepness * (levels - truth.inflection))

    def draw(self, random: np.random.Generator) -> list[Stage]:
        stages = []
        for index, stage in enumerate(self.stages):
            levels = stage.level_values()
            successes = random.binomial(stage.trials, self.true_rates(levels, index))
            stages.append(Stage.from_counts(stage.name, levels, successes, np.full(levels.size, stage.trials)))
        return arrange(stages, order=[stage.name for stage in stages])


def _campaign(curves: list[tuple[float, float]], sizes: list[tuple[int, int]]) -> Design:
    """Stages over 0 to 10 dB, from the paper's (α, β) and (levels, trials a level)."""
    stages = [
        StageDesign(
            name=name, inflection=-alpha / beta, steepness=-beta, levels=LevelSweep(start=0, stop=10, count=n), trials=k
        )
        for name, (alpha, beta), (n, k) in zip(("MS", "HWIL", "FT"), curves, sizes, strict=False)
    ]
    return Design(stages=tuple(stages))


_SECTION_3_2 = [(101, 3), (21, 3), (11, 3)]
_EXAMPLE_2: list[tuple[float, float]] = [(7, -1.75), (7, -1.5), (7, -1)]
DESIGNS = {
    "single-stage": _campaign(_EXAMPLE_2[:1], _SECTION_3_2),
    "example-1": _campaign([(4, -1), (6, -1), (7, -1)], _SECTION_3_2),
    "example-2": _campaign(_EXAMPLE_2, _SECTION_3_2),
    # Section 3.3 prints its counts in reverse; its figures come from these.
    "rmse-study": _campaign(_EXAMPLE_2, [(21, 25), (21, 15), (21, 5)]),
    "no-bias": _campaign([(7, -1)] * 3, _SECTION_3_2),
    "small-bias": _campaign([(6, -1), (6, -1), (7, -1)], _SECTION_3_2),
}

DesignSource = Design | dict[str, Any] | Path | str


def load_design(source: DesignSource) -> Design:
    """A shipped design by name, a YAML file, or its content."""
    if isinstance(source, Design | dict):
        return Design.parse(source, "design")
    if str(source).lower() in DESIGNS:
        return DESIGNS[str(source).lower()]
    path = Path(source)
    if not path.suffix and not path.exists():
        raise InputError(unknown("design", source, DESIGNS))
    content = read_yaml(path)
    if isinstance(content, dict):
        require_format(content.get("format", DESIGN_FORMAT), DESIGN_FORMAT, path)
    return Design.parse(content, str(path))
