"""What a user can say about their tables."""

from typing import Literal

from jamlab.settings import Settings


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
