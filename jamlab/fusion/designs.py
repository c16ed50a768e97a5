"""Synthetic test campaigns: the paper's, and users' own.

A `Design` states each stage's true curve and the trials made on it. `generate` draws one campaign from it, and `study`
draws many, to see how well the truth is recovered.
"""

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
# Limits for one stage.
MAX_LEVELS = 5000
MAX_DAYS = 1000
MAX_ROWS = 100_000


class LevelSweep(Settings):
    """`count` evenly spaced levels from `start` to `stop`."""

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
        """The levels at which trials are made."""
        if isinstance(self.levels, LevelSweep):
            # Rounded, so that sweeps with different steps share the levels that they should.
            exact = np.linspace(self.levels.start, self.levels.stop, self.levels.count)
            return np.array([float(f"{level:.12g}") for level in exact])
        return np.array(self.levels, dtype=float)

    @property
    def day_sd(self) -> float:
        """The standard deviation of the curve's shift from day to day; 0 if there are no days."""
        return self.days.sd if self.days else 0.0

    @model_validator(mode="after")
    def _has_levels(self) -> Self:
        if isinstance(self.levels, tuple) and not 1 <= len(self.levels) <= MAX_LEVELS:
            raise ValueError(f"levels: give 1 to {MAX_LEVELS:,} of them")
        if self.days and self.days.count * self.level_values().size > MAX_ROWS:
            raise ValueError(f"days times levels exceeds the limit of {MAX_ROWS:,}")
        return self


@dataclass(frozen=True)
class TrueCurve:
    """The success rates that a stage's trials are drawn with."""

    stage: StageDesign
    family: Family

    def rates(self, levels: Array) -> Array:
        """The mean over all days."""
        effects, weights = NORMAL_QUADRATURE if self.stage.days else (np.zeros(1), np.ones(1))
        return weights @ self._shifted(np.atleast_1d(levels), effects[:, None])

    def day_rates(self, levels: Array, campaigns: int, days: int, random: np.random.Generator) -> Array:
        """On days that are drawn at random, shaped (campaign, day, level)."""
        shape = (campaigns, days, 1)
        effects = random.standard_normal(shape) if self.stage.days else np.zeros(shape)
        return self._shifted(levels, effects)

    def level_where(self, rate: float) -> float:
        """The hardest level at which the rate over all days is `rate`."""
        stage = self.stage
        # A fine grid from the hard end to the easy one, which takes in 20 logits and 6 deviations of a day either way.
        reach = 20 / (stage.steepness or 1) + np.sign(stage.steepness) * 6 * stage.day_sd
        levels = stage.inflection + np.linspace(-reach, reach, 20_001)
        rates = self.rates(levels)
        first = int(np.argmax(rates >= rate))
        if first == 0:  # either all of them reach the rate, or none does
            raise InputError(f"the curve of stage '{stage.name}' never crosses the rate {rate:g}")
        crossing = slice(first - 1, first + 1)
        return float(np.interp(rate, rates[crossing], levels[crossing]))

    def _shifted(self, levels: Array, effects: Array) -> Array:
        """The rates on days with these standard normal effects."""
        stage = self.stage
        shifts = effects * stage.day_sd
        rates = self.family.rate(stage.steepness * (levels + shifts - stage.inflection))
        if not stage.losses:
            return rates
        loss_levels, losses = np.transpose(sorted(stage.losses.items()))
        return (1 - np.interp(levels, loss_levels, losses)) * rates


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
        distinct_names = {stage_key(stage.name) for stage in self.stages}
        if not 1 <= len(self.stages) <= MAX_STAGES or len(distinct_names) < len(self.stages):
            raise ValueError(f"stages: give 1 to {MAX_STAGES}, each with its own name")
        for index in range(len(self.stages)):
            family = self.curve(index).family
            if family.floor >= family.ceiling:
                raise ValueError("the floor must lie below the ceiling")
        return self

    def curve(self, index: int = -1) -> TrueCurve:
        """A stage's true curve; by default the reference's."""
        stage = self.stages[index]
        floor = self.floor if stage.floor is None else stage.floor
        ceiling = self.ceiling if stage.ceiling is None else stage.ceiling
        return TrueCurve(stage, Family(self.link, floor, ceiling))

    def true_rates(self, levels: Array) -> Array:
        """The reference's success rates at `levels`, over all days."""
        return self.curve().rates(levels).reshape(np.shape(levels))

    def draw(self, random: np.random.Generator) -> list[Stage]:
        """One campaign."""
        stages = []
        for index, stage in enumerate(self.stages):
            levels = stage.level_values()
            days = stage.days.count if stage.days else 1
            rates = self.curve(index).day_rates(levels, 1, days, random)
            successes = random.binomial(stage.trials, rates).ravel().astype(float)
            rows = Rows(np.tile(levels, days), successes, np.full(successes.size, float(stage.trials)))
            if stage.days and stage.days.named:
                rows = replace(rows, groups=np.repeat(np.arange(days), levels.size), group_column="day")
            stages.append(Stage.from_rows(stage.name, rows))
        return arrange(stages, order=[stage.name for stage in stages])


def _campaign(curves: list[tuple[float, float]], sizes: list[tuple[int, int]]) -> Design:
    """Stages over 0 to 10 dB, from the paper's (α, β) and (levels, trials a level)."""
    stages = []
    for name, (alpha, beta), (level_count, trials) in zip(("MS", "HWIL", "FT"), curves, sizes, strict=False):
        levels = LevelSweep(start=0, stop=10, count=level_count)
        stages.append(StageDesign(name=name, inflection=-alpha / beta, steepness=-beta, levels=levels, trials=trials))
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
