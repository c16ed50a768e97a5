"""What a user can ask of a fusion."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from jamlab.fusion.reading.settings import ReadSettings
from jamlab.fusion.settings import FitSettings, Probability, Share


class FusionSettings(FitSettings, ReadSettings):
    """Everything that `fuse` takes."""

    reference: str | None = None
    order: tuple[str, ...] = ()  # least trusted first
    weights: dict[str, Share] = Field(default_factory=dict)
    rate: Probability = 0.9
    confidence: float = Field(default=0.95, ge=0.5, le=0.999)
    at: tuple[float, ...] = Field(default=(), max_length=20)  # levels at which to describe the success rate
    require: float | None = None  # the level at which `rate` is required
    accept_borrowed: bool = False

    @field_validator("at", "missing", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str | int | float) else value

    @model_validator(mode="after")
    def _rate_is_reachable(self) -> Self:
        if not self.floor < self.rate < self.ceiling:
            raise ValueError(
                f"a curve between {self.floor:g} and {self.ceiling:g} never crosses the rate {self.rate:g}; "
                "choose another with --rate"
            )
        return self
