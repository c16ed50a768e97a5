"""What a user can choose about reading, fitting and judging."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from jamlab.settings import Settings, normal_key, unknown

MAX_KEPT_DRAWS = 2_000_000

Probability = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Link = Literal["logit", "probit", "cloglog"]
Kernel = Literal["epanechnikov", "gaussian"]


class ReadSettings(Settings):
    """How a table becomes success records."""

    stage_column: str | None = None
    sir_column: str | None = None
    success_column: str | None = None
    successes_column: str | None = None
    trials_column: str | None = None
    linear: bool = False  # the levels are power ratios, to be converted to dB
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    missing: tuple[str, ...] = ()  # further words that mean "no outcome"


class FitSettings(Settings):
    """The model and its sampling."""

    method: str = "robust"
    link: Link = "logit"
    floor: Share = 0.0
    ceiling: Share = 1.0
    direction: Literal["auto", "rising", "falling"] = "auto"
    kernel: Kernel = "epanechnikov"
    seed: int = Field(default=0, ge=0)
    chains: int = Field(default=4, ge=2, le=64)
    draws: int = Field(default=2500, ge=10)  # kept per chain
    burn_in: int = Field(default=400, ge=0, le=1_000_000)
    thin: int = Field(default=1, ge=1, le=1000)
    extensions: int = Field(default=5, ge=0, le=10)  # how often the run may double when its diagnostics fail

    @field_validator("method", "link", "direction", "kernel", mode="before")
    @classmethod
    def _any_letter_case(cls, name: Any) -> str:
        return normal_key(name).replace("_", "-")

    @field_validator("method")
    @classmethod
    def _known_method(cls, name: str) -> str:
        from jamlab.fusion.methods import METHODS

        if name not in METHODS:
            raise ValueError(unknown("method", name, METHODS))
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.floor >= self.ceiling:
            raise ValueError(f"the floor ({self.floor:g}) must lie below the ceiling ({self.ceiling:g})")
        if self.chains * self.draws > MAX_KEPT_DRAWS:
            raise ValueError(f"chains times draws exceeds the limit of {MAX_KEPT_DRAWS:,}; raise thin instead")
        return self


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
