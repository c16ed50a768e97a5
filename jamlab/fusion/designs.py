"""Synthetic test campaigns: the paper's, and users' own."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from jamlab.errors import InputError
from jamlab.files import require_format
from jamlab.fusion.curves import NORMAL_QUADRATURE, Family
from jamlab.fusion.records import Array, Rows, Stage
from jamlab.fusion.settings import Link, Share
from jamlab.fusion.trust_order import MAX_STAGES, arrange, stage_key
from jamlab.settings import Settings, unknown
from jamlab.yaml_input import read_yaml

DESIGN_FORMAT = 1
MAX_LEVELS, MAX_DAYS, MAX_ROWS = 5000, 1000, 100_000  # a stage


class LevelSweep(Settings):
    start: float
    stop: float
    count: int = Field(ge=1, le=MAX_LEVELS)


class Days(Settings):
    """Each day's curve is shifted along the levels by a normal amount."""

    count: int = Field(ge=1, le=MAX_DAYS)
    sd: float = Field(ge=0)
    named: bool = True  # whether the records say which day a row is from


class StageDesign(Settings):
    """A stage's true curve, and the trials made at each of its levels on each day."""

    name: str = Field(min_length=1)
    inflection: float
    steepness: float  # -β: positive where success rises with level
    levels: LevelSweep | tuple[float, ...]
    trials: int = Field(ge=1, le=10**12)
    floor: Share | None = None  # the design's unless given
    ceiling: Share | None = None
    losses: dict[float, Share] = Field(default_factory=dict)  # the share of successes lost, by level; straight between
    days: Days | None = None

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
        if self.days and self.days.count * self.level_values().size > MAX_ROWS:
            raise ValueError(f"days times levels exceeds the limit of {MAX_ROWS:,}")
        return self


@dataclass(frozen=True)
class TrueCurve:
    stage: StageDesign
    family: Family

    def rates(self, levels: Array) -> Array:
        """Over all days."""
        effects, weights = NORMAL_QUADRATURE if self.stage.days else (np.zeros(1), np.ones(1))
        return weights @ self._shifted(np.atleast_1d(levels), effects[:, None])

    def day_rates(self, levels: Array, campaigns: int, days: int, random: np.random.Generator) -> Array:
        """Shaped (campaign, day, level)."""
        shape = (campaigns, days, 1)
        return self._shifted(levels, random.standard_normal(shape) if self.stage.days else np.zeros(shape))

    def level_where(self, rate: float) -> float:
        """The hardest level at which the rate over all days is `rate`."""
        stage = self.stage
        reach = 20 / (stage.steepness or 1) + np.sign(stage.steepness) * 6 * (stage.days.sd if stage.days else 0)
        levels = stage.inflection + np.linspace(-reach, reach, 20_001)
        rates = self.rates(levels)
        if not (first := int(np.argmax(rates >= rate))):
            raise InputError(f"the curve of stage '{stage.name}' never crosses the rate {rate:g}")
        return float(np.interp(rate, rates[first - 1 : first + 1], levels[first - 1 : first + 1]))

    def _shifted(self, levels: Array, effects: Array) -> Array:
        stage = self.stage
        shifts = effects * (stage.days.sd if stage.days else 0)
        lost = np.interp(levels, *np.transpose(sorted(stage.losses.items()))) if stage.losses else 0
        return (1 - lost) * self.family.rate(stage.steepness * (levels + shifts - stage.inflection))


class Design(Settings):
    """Stages from the least trusted to the reference, whose curve is the truth to recover.

    Its fields are the keys of a design file: `stages`, and the `link`, `floor` and `ceiling` that they share.
    """

    format: int = DESIGN_FORMAT
    stages: tuple[StageDesign, ...]
    link: Link = "logit"
    floor: Share = 0.0
    ceiling: Share = 1.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 1 <= len(self.stages) == len({stage_key(stage.name) for stage in self.stages}) <= MAX_STAGES:
            raise ValueError(f"stages: give 1 to {MAX_STAGES}, each with its own name")
        if any(curve.family.floor >= curve.family.ceiling for curve in map(self.curve, range(len(self.stages)))):
            raise ValueError("the floor must lie below the ceiling")
        return self

    def curve(self, index: int = -1) -> TrueCurve:
        """A stage's true curve; by default the reference's."""
        stage = self.stages[index]
        floor = self.floor if stage.floor is None else stage.floor
        return TrueCurve(stage, Family(self.link, floor, self.ceiling if stage.ceiling is None else stage.ceiling))

    def true_rates(self, levels: Array) -> Array:
        """The reference's success rates at `levels`, over all days."""
        return self.curve().rates(levels).reshape(np.shape(levels))

    def draw(self, random: np.random.Generator) -> list[Stage]:
        """One campaign."""
        stages = []
        for index, stage in enumerate(self.stages):
            levels, days = stage.level_values(), stage.days.count if stage.days else 1
            won = random.binomial(stage.trials, self.curve(index).day_rates(levels, 1, days, random)).ravel()
            rows = Rows(np.tile(levels, days), won.astype(float), np.full(won.size, float(stage.trials)))
            if stage.days and stage.days.named:
                rows = replace(rows, groups=np.repeat(np.arange(days), levels.size), group_column="day")
            stages.append(Stage.from_rows(stage.name, rows))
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
