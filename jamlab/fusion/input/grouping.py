"""Find a stage's groups: the days, sorties or batches whose trials are not independent.

Divide the rows among the conditions that `by` asks for.
"""

from typing import NamedTuple

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.input.column_names import names_days, names_groups
from jamlab.fusion.input.columns import Codes, Column, Entries, Mask, determines, ranks
from jamlab.fusion.input.labels import blanks, holds_dates, holds_times, labels
from jamlab.fusion.records import Flag

MAX_CONDITIONS = 50


def divide(entries: Entries, by: list[Column], flags: list[Flag]) -> dict[str, Mask]:
    """Each condition's rows. A table's stage that has no value in a column serves all its values."""
    if not by:
        return {"": np.ones(entries.size, dtype=bool)}
    columns = [labels(column) for column in by]
    open_ = [blanks(column) for column in columns]
    for column, blank in zip(columns, open_, strict=True):
        flags += _shared_flags(entries, column.name, blank)
    titles = " and ".join(f"'{column.name}'" for column in columns)
    complete = np.flatnonzero(~np.any(open_, axis=0))
    _, first = np.unique(ranks(*(column.codes[complete] for column in columns)), return_index=True)
    if not first.size:
        raise InputError(f"by: no row has a value in {titles}")
    if first.size > MAX_CONDITIONS:
        raise InputError(f"by: {titles} gives {first.size:,} conditions; the limit is {MAX_CONDITIONS}")
    conditions = {}
    for row in complete[first]:
        key = ", ".join(column.values[column.codes[row]] for column in columns)
        if key in conditions:
            raise InputError(f"by: two conditions would be called '{key}'; take the commas out of {titles}")
        matches = [(column.codes == column.codes[row]) | blank for column, blank in zip(columns, open_, strict=True)]
        conditions[key] = np.all(matches, axis=0)
    if (unused := ~np.any(list(conditions.values()), axis=0)).any():
        raise InputError(f"{entries.place(unused)}: no row that gives all of {titles} has this row's condition")
    return conditions


def _shared_flags(entries: Entries, name: str, blank: Mask) -> list[Flag]:
    parts = ranks(entries.source.codes, entries.stage.codes)
    flags = []
    for part in np.unique(parts[blank]):
        rows = parts == part
        if not blank[rows].all():
            raise InputError(
                f"{entries.place(rows & blank)}, column '{name}': is blank; name the condition on every row"
            )
        source, stage = (column.values[column.codes[rows.argmax()]] for column in (entries.source, entries.stage))
        flags.append(
            Flag("every condition", f"stage '{stage}' in {source} has no '{name}', so it serves every condition")
        )
    return flags


SERIAL = "a serial number"
_NEARLY_ALL = 0.9  # a number that was typed twice does not turn serial numbers into groups


class Groups(NamedTuple):
    codes: Codes
    columns: list[str]


def is_group_column(column: Column) -> bool:
    return names_groups(column.name) or _is_calendar(column)


def differs_for_every_trial(distinct: int, entries: Entries) -> bool:
    return entries.single and distinct > max(1, _NEARLY_ALL * entries.size)


def find_groups(entries: Entries, keys: list[str], reasons: dict[str, str]) -> Groups | None:
    """Combine the columns `keys`. `reasons` gets why any of them plays no part."""
    columns = {}
    # Days come first, so that where two columns say the same, or number the trials between them, the day is kept.
    for key in sorted(keys, key=lambda key: (not _is_calendar(entries.further[key]), key)):
        column = entries.further[key]
        if _is_calendar(column) or not differs_for_every_trial(column.values.size, entries):
            column = labels(column)
        if differs_for_every_trial(column.values.size, entries):
            reasons[key] = SERIAL
        elif not (blank := blanks(column)).any():
            columns[key] = column
        elif not blank.all():
            raise InputError(
                f"{entries.place(blank)}, column '{column.name}': is blank, while other rows of the stage name their "
                "group; fill it in on every row, also under a merged cell, or leave the column out with --ignore"
            )
    for key in reversed(list(columns)):
        # One lot throughout says nothing against the days, whereas one day throughout holds all its sorties.
        if len(columns) > 1 and columns[key].values.size == 1 and not _is_calendar(entries.further[key]):
            reasons[key] = "constant"
            del columns[key]
    for key in reversed(list(columns)):
        others = [column for other, column in columns.items() if other != key]
        if outer := next((other for other in others if determines(columns[key].codes, other.codes)), None):
            reasons[key] = f"lies within '{outer.name}'"
            del columns[key]
    while columns:
        codes = ranks(*(column.codes for column in columns.values()))
        if not differs_for_every_trial(int(codes.max()) + 1, entries):
            return Groups(codes, list(columns))
        reasons[columns.popitem()[0]] = SERIAL
    return None


def _is_calendar(column: Column) -> bool:
    return names_days(column.name) or holds_dates(column) or holds_times(column)
