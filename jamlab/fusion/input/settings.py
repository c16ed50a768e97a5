"""What a user can say about their tables: which column holds what, the levels' unit, and how a file is written."""

from typing import Literal, Self

from pydantic import field_validator, model_validator

from jamlab.fusion.input.column_names import plain
from jamlab.fusion.input.units import MAX_LENGTH, in_decibels, spelled
from jamlab.settings import Settings


class ReadSettings(Settings):
    """How a table becomes success records."""

    stage_column: str | None = None
    sir_column: str | None = None
    success_column: str | None = None
    successes_column: str | None = None
    failures_column: str | None = None
    trials_column: str | None = None
    count_column: str | None = None  # how many trials had the row's outcome
    group: tuple[str, ...] = ()  # columns whose trials are not independent, such as the day
    by: tuple[str, ...] = ()  # columns whose values each get an answer
    ignore: tuple[str, ...] = ()  # columns to leave out, whatever they show
    unit: str | None = None  # of the levels
    log: bool = False  # the curve is fitted to the levels' logarithms, so they must be positive
    linear: bool = False  # the levels are power ratios, to be converted to dB
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()  # further words that mean "no outcome"

    def column_choices(self) -> list[tuple[str, str]]:
        """Each option that says what a further column means, with the column's name."""
        return [(option, name) for option in ("by", "group", "ignore") for name in getattr(self, option)]

    @field_validator("group", "by", "ignore", "missing", mode="before")
    @classmethod
    def _one_word_or_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("unit")
    @classmethod
    def _one_spelling(cls, unit: str | None) -> str | None:
        if unit is None:
            return None
        if not (0 < len(unit.strip()) <= MAX_LENGTH and unit.isprintable()):
            raise ValueError(f"takes 1 to {MAX_LENGTH} printable characters")
        return spelled(unit)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"'{encoding}' is not a known text encoding") from None
        return encoding

    @model_validator(mode="after")
    def _choices_agree(self) -> Self:
        if self.log and (self.linear or in_decibels(self.unit)):
            cause = "--linear converts the levels to dB" if self.linear else f"the levels are in {self.unit}"
            raise ValueError(f"{cause}, which is logarithmic already; leave out --log")
        if self.linear and self.unit not in (None, "dB"):
            raise ValueError(f"--linear converts the levels to dB, so their unit cannot be '{self.unit}'")
        chosen: dict[str, str] = {}
        for option, name in self.column_choices():
            if chosen.setdefault(plain(name), option) != option:
                raise ValueError(f"the column '{name}' is given to both --{chosen[plain(name)]} and --{option}")
        return self
