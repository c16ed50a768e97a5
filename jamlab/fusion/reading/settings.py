"""What a user can say about their tables."""

from typing import Any, Literal

from pydantic import field_validator

from jamlab.settings import Settings


class ReadSettings(Settings):
    """How a table becomes success records."""

    stage_column: str | None = None
    sir_column: str | None = None
    success_column: str | None = None
    successes_column: str | None = None
    trials_column: str | None = None
    group: tuple[str, ...] = ()  # columns whose trials are not independent, such as the day
    by: tuple[str, ...] = ()  # columns whose values each get an answer
    ignore: tuple[str, ...] = ()  # columns to leave out, whatever they show
    unit: str | None = None  # of the levels
    log: bool = False  # the curve is fitted to the levels' logarithms, so they must be positive
    linear: bool = False  # the levels are power ratios, to be converted to dB
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    missing: tuple[str, ...] = ()  # further words that mean "no outcome"

    @field_validator("group", "by", "ignore", "missing", mode="before")
    @classmethod
    def _one_word_or_several(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value
