"""Find a stage's groups: the days, sorties or batches whose trials are not independent."""

from typing import NamedTuple

from jamlab.errors import InputError
from jamlab.fusion.input.column_names import names_days, names_groups
from jamlab.fusion.input.columns import Codes, Column, determines, ranks
from jamlab.fusion.input.entries import Entries
from jamlab.fusion.input.labels import blanks, holds_dates, holds_times, labels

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
