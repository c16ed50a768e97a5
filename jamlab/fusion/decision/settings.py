"""What a user can ask of a fusion."""

from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from jamlab.fusion.reading.settings import ReadSettings
from jamlab.fusion.settings import FitSettings, Probability, Share
from jamlab.settings import Settings

MAX_ASKED = 20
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


class RequirementSettings(Settings):
    """What is required, and what may count as showing it."""

    require: tuple[_Asked, ...] = Field(default=(), max_length=MAX_ASKED)
    rate: Probability = 0.9  # for each requirement that names none
    confidence: Confidence = 0.95
    accept_borrowed: bool = False

    @property
    def requirements(self) -> list[Requirement]:
        filled = (Requirement(r.level, r.rate or self.rate, r.confidence or self.confidence) for r in self.require)
        return list(dict.fromkeys(filled))

    @field_validator("require", mode="before")
    @classmethod
    def _read_requirements(cls, value: Any) -> Any:
        asked = []
        for item in () if value is None else value if isinstance(value, list | tuple) else [value]:
            parts = item.split(":") if isinstance(item, str) else [item]
            if len(parts) > 3:
                raise ValueError(f"write LEVEL, LEVEL:RATE or LEVEL:RATE:CONFIDENCE, not '{item}'")
            asked.append(
                item if isinstance(item, dict | _Asked) else dict(zip(_Asked.model_fields, parts, strict=False))
            )
        return asked

    @field_serializer("require")
    def _as_given(self, require: tuple[_Asked, ...]) -> Any:
        given = [asked.model_dump(exclude_none=True) for asked in require]
        plain = [each if len(each) > 1 else each["level"] for each in given]
        return plain[0] if len(plain) == 1 else plain or None


class FusionSettings(RequirementSettings, FitSettings, ReadSettings):
    """Everything that `fuse` takes."""

    reference: str | None = None
    order: tuple[str, ...] = ()  # least trusted first
    weights: dict[str, Share] = Field(default_factory=dict)
    at: tuple[float, ...] = Field(default=(), max_length=MAX_ASKED)  # levels at which to describe the success rate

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
