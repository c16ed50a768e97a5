"""What a user can ask of a fusion."""

import itertools
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.settings import FitSettings, Probability, Share
from jamlab.settings import Settings

MAX_ASKED = 20
MAX_STAGES = 10  # of a plan
MOST_STAGED_TRIALS = 10_000
Count = Annotated[int, Field(ge=0)]
Confidence = Annotated[float, Field(ge=0.5, le=0.999)]


class Requirement(NamedTuple):
    """At least `rate` success at `level`, with `confidence`."""

    level: float
    rate: float
    confidence: float


class _Asked(Settings):
    """A requirement as it is given: a level, `LEVEL:RATE`, `LEVEL:RATE:CONFIDENCE` or a mapping."""

    level: float
    rate: Probability | None = None
    confidence: Confidence | None = None


class Order(Settings):
    """What a plan holds the reference's trials to."""

    unit: str | None = None
    trials: tuple[tuple[float, Count], ...] = Field(min_length=1, max_length=2 * MAX_ASKED)  # each level, and its total
    total: Count | None = None  # of the trials at all levels, earlier ones included
    stages: tuple[tuple[Count, Count], ...] = Field(default=(), max_length=MAX_STAGES)  # trials, and failures allowed

    @model_validator(mode="after")
    def _stages_grow(self) -> Self:
        for earlier, later in itertools.pairwise([(0, -1), *self.stages]):
            if later[0] <= earlier[0] or not earlier[1] < later[1] < later[0] <= MOST_STAGED_TRIALS:
                raise ValueError("stages: each needs more trials than the one before, and allows more failures")
        return self


class VerdictSettings(FitSettings):
    """What is required, and what may count as showing it."""

    require: tuple[_Asked, ...] = Field(default=(), max_length=MAX_ASKED)
    rate: Probability = 0.9  # for each requirement that names none
    confidence: Confidence = 0.95
    least_steepness: float | None = Field(default=None, ge=0)  # in logits per unit of level, towards harder levels
    steepness_share: float | None = Field(default=None, gt=0, le=1)  # of that of the most trusted other stage
    accept_borrowed: bool = False
    plan: Order | None = None

    @property
    def requirements(self) -> list[Requirement]:
        """Each once, with the usual rate and confidence where it names none."""
        filled = (Requirement(r.level, r.rate or self.rate, r.confidence or self.confidence) for r in self.require)
        return list(dict.fromkeys(filled))

    @field_validator("require", mode="before")
    @classmethod
    def _read_requirements(cls, value: Any) -> Any:
        if value is None:
            return []
        asked = []
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, dict | _Asked):
                asked.append(item)
                continue
            parts = item.split(":") if isinstance(item, str) else [item]
            if len(parts) > 3:
                raise ValueError(f"write LEVEL, LEVEL:RATE or LEVEL:RATE:CONFIDENCE, not '{item}'")
            asked.append(dict(zip(_Asked.model_fields, parts, strict=False)))
        return asked

    @model_validator(mode="after")
    def _assumptions_agree(self) -> Self:
        if self.least_steepness is not None and self.steepness_share is not None:
            raise ValueError("give --least-steepness or --steepness-share, not both")
        if not self.require and (self.least_steepness is not None or self.steepness_share is not None):
            raise ValueError("a steepness is an assumption of a verdict; give a requirement with --require")
        if self.plan and self.plan.stages and len(self.requirements) * len(self.plan.trials) != 1:
            raise ValueError("a plan in stages has one requirement and one level")
        return self

    @field_serializer("require")
    def _as_given(self, require: tuple[_Asked, ...]) -> Any:
        given = [asked.model_dump(exclude_none=True) for asked in require]
        if not given:
            return None
        plain = [fields if len(fields) > 1 else fields["level"] for fields in given]
        return plain[0] if len(plain) == 1 else plain


class FusionSettings(VerdictSettings, ReadSettings):
    """Everything that `fuse` takes."""

    reference: str | None = None
    order: tuple[str, ...] = ()  # least trusted first
    weights: dict[str, Share] = Field(default_factory=dict)
    at: tuple[float, ...] = Field(default=(), max_length=MAX_ASKED)  # levels at which to describe the success rate

    @property
    def names_reference(self) -> bool:
        """Whether the user chose the reference."""
        return self.reference is not None or bool(self.order)

    @field_validator("at", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str | int | float) else value

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        floor, ceiling = self.bounds
        for rate in (self.rate, *(each.rate for each in self.requirements)):
            if not floor < rate < ceiling:
                raise ValueError(
                    f"a curve between {floor:g} and {ceiling:g} never crosses the rate {rate:g}; "
                    "choose another with --rate"
                )
        if self.log and min((*self.at, *(each.level for each in self.require)), default=1) <= 0:
            raise ValueError("on a log axis, the levels of --require and --at must be positive")
        return self
