"""Sort rows by their further columns: into conditions, and into groups.

A condition is a value of the columns that `by` names, and gets an answer of its own. A group is a day, sortie or batch
within one stage and condition. Its trials are not independent, and the one answer allows for that.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.input.column_names import names_days, names_groups
from jamlab.fusion.input.columns import Codes, Column, Entries, Mask, determines, ranks
from jamlab.fusion.input.labels import blanks, holds_dates, holds_times, labels
from jamlab.fusion.records import Flag

MAX_CONDITIONS = 50
SERIAL = "a serial number"
_NEARLY_ALL = 0.9  # a number that was typed twice does not turn serial numbers into groups


def divide(entries: Entries, by: list[Column], flags: list[Flag]) -> dict[str, Mask]:
    """Each condition's rows. A table's stage that has no value in a column serves all its values."""
    if not by:
        return {"": np.ones(entries.size, dtype=bool)}
    columns = [labels(column) for column in by]
    blank_rows = [blanks(column) for column in columns]
    for column, blank in zip(columns, blank_rows, strict=True):
        flags += _shared_flags(entries, column.name, blank)

    titles = " and ".join(f"'{column.name}'" for column in columns)
    complete_rows = np.flatnonzero(~np.any(blank_rows, axis=0))
    combinations = ranks(*(column.codes[complete_rows] for column in columns))
    _, first_of_each = np.unique(combinations, return_index=True)
    if not first_of_each.size:
        raise InputError(f"by: no row has a value in {titles}")
    if first_of_each.size > MAX_CONDITIONS:
        raise InputError(f"by: {titles} gives {first_of_each.size:,} conditions; the limit is {MAX_CONDITIONS}")

    conditions = {}
    for row in complete_rows[first_of_each]:
        name = ", ".join(column.values[column.codes[row]] for column in columns)
        if name in conditions:
            raise InputError(f"by: two conditions would be called '{name}'; take the commas out of {titles}")
        matches = np.ones(entries.size, dtype=bool)
        for column, blank in zip(columns, blank_rows, strict=True):
            matches &= (column.codes == column.codes[row]) | blank
        conditions[name] = matches
    unused = ~np.any(list(conditions.values()), axis=0)
    if unused.any():
        raise InputError(f"{entries.place(unused)}: no row that gives all of {titles} has this row's condition")
    return conditions


def _shared_flags(entries: Entries, name: str, blank: Mask) -> list[Flag]:
    """A flag for each table's stage that leaves the column blank throughout. Any other blank is refused."""
    parts = ranks(entries.source.codes, entries.stage.codes)
    flags = []
    for part in np.unique(parts[blank]):
        rows = parts == part
        if not blank[rows].all():
            raise InputError(
                f"{entries.place(rows & blank)}, column '{name}': is blank; name the condition on every row"
            )
        source = entries.source.first(rows)
        stage = entries.stage.first(rows)
        flags.append(
            Flag("every condition", f"stage '{stage}' in {source} has no '{name}', so it serves every condition")
        )
    return flags


class Groups(NamedTuple):
    """Each row's group, numbered from 0, and the keys of the further columns that make the groups."""

    codes: Codes
    columns: list[str]


def is_group_column(column: Column) -> bool:
    """Whether the column names groups although the user did not say so."""
    return names_groups(column.name) or _is_calendar(column)


def differs_for_every_trial(distinct: int, entries: Entries) -> bool:
    """Whether so many distinct values leave nearly every trial with one of its own."""
    return entries.single and distinct > max(1, _NEARLY_ALL * entries.size)


def find_groups(entries: Entries, keys: list[str], reasons: dict[str, str]) -> Groups | None:
    """Combine the further columns `keys` into one stage's groups. `reasons` gets why any of them plays no part."""
    columns = _filled_columns(entries, keys, reasons)
    for key in reversed(list(columns)):
        # One lot throughout says nothing against the days, whereas one day throughout holds all its sorties.
        if len(columns) > 1 and columns[key].values.size == 1 and not _is_calendar(entries.further[key]):
            reasons[key] = "constant"
            del columns[key]
    # Of nested groups the outer ones count, since all the sorties of a day share its luck.
    for key in reversed(list(columns)):
        outer = _enclosing(columns[key], columns.values())
        if outer:
            reasons[key] = f"lies within '{outer.name}'"
            del columns[key]
    # Columns that cross may together give each trial a group of its own. Then the last of them only numbers trials.
    while columns:
        codes = ranks(*(column.codes for column in columns.values()))
        if not differs_for_every_trial(int(codes.max()) + 1, entries):
            return Groups(codes, list(columns))
        last, _ = columns.popitem()
        reasons[last] = SERIAL
    return None


def _filled_columns(entries: Entries, keys: list[str], reasons: dict[str, str]) -> dict[str, Column]:
    """As labels, those of the columns that name a group on every row and are no serial numbers."""
    columns = {}
    # Days come first, so that where two columns say the same, or number the trials between them, the day is kept.
    for key in sorted(keys, key=lambda key: (not _is_calendar(entries.further[key]), key)):
        column = entries.further[key]
        # Timestamps differ for every trial until they are cut to their dates. Serial numbers need not be read.
        if _is_calendar(column) or not differs_for_every_trial(column.values.size, entries):
            column = labels(column)
        if differs_for_every_trial(column.values.size, entries):
            reasons[key] = SERIAL
            continue
        blank = blanks(column)
        if not blank.any():
            columns[key] = column
        elif not blank.all():
            raise InputError(
                f"{entries.place(blank)}, column '{column.name}': is blank, while other rows of the stage name their "
                "group; fill it in on every row, also under a merged cell, or leave the column out with --ignore"
            )
    return columns


def _enclosing(inner: Column, columns: Iterable[Column]) -> Column | None:
    """The first other column that has one value throughout each of `inner`'s groups."""
    for column in columns:
        if column is not inner and determines(inner.codes, column.codes):
            return column
    return None


def _is_calendar(column: Column) -> bool:
    return names_days(column.name) or holds_dates(column) or holds_times(column)
