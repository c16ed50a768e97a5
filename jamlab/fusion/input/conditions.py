"""Divide the rows among the conditions that `by` asks for."""

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.input.columns import Column, Mask, ranks
from jamlab.fusion.input.entries import Entries
from jamlab.fusion.input.labels import blanks, labels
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
