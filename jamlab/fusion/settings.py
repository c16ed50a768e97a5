"""What a user can choose about the model and its sampling.

`input.settings` has the choices about tables, and `decision.settings` adds those about verdicts and joins all three.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from jamlab.settings import Settings, normal_key

MAX_KEPT_DRAWS = 2_000_000

Probability = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Link = Literal["logit", "probit", "cloglog"]
Kernel = Literal["epanechnikov", "gaussian"]


class FitSettings(Settings):
    """The model and its sampling."""

    method: str = "robust"
    link: Link = "logit"
    floor: Share | None = None  # estimated unless given
    ceiling: Share | None = None
    direction: Literal["auto", "rising", "falling"] = "auto"
    kernel: Kernel = "epanechnikov"
    seed: int = Field(default=0, ge=0)
    chains: int = Field(default=4, ge=2, le=64)
    draws: int = Field(default=2500, ge=10)  # kept per chain
    burn_in: int = Field(default=400, ge=0, le=1_000_000)
    thin: int = Field(default=1, ge=1, le=1000)
    extensions: int = Field(default=5, ge=0, le=10)  # how often the run may double when its diagnostics fail

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest success rate that a curve may have."""
        floor = self.floor or 0.0
        ceiling = 1.0 if self.ceiling is None else self.ceiling
        return floor, ceiling

    @property
    def free_bounds(self) -> list[str]:
        """Those of "floor" and "ceiling" that are to be estimated."""
        return [bound for bound in ("floor", "ceiling") if getattr(self, bound) is None]

    @field_validator("method", "link", "direction", "kernel", mode="before")
    @classmethod
    def _any_letter_case(cls, name: object) -> str:
        return normal_key(name).replace("_", "-")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        floor, ceiling = self.bounds
        if floor >= ceiling:
            raise ValueError(f"the floor ({floor:g}) must lie below the ceiling ({ceiling:g})")
        if self.chains * self.draws > MAX_KEPT_DRAWS:
            raise ValueError(f"chains times draws exceeds the limit of {MAX_KEPT_DRAWS:,}; raise thin instead")
        return self
