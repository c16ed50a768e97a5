"""Check a table's rows, and set aside those that hold no trials.

Empty rows and repeated headers are dropped in silence. Totals and rows without an outcome are dropped with a flag that
names them. Every other row must be readable, and becomes an entry: one for each stage, where stages stand side by side.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.input.cells import MISSING, CellError, NumberReader, text_of
from jamlab.fusion.input.column_names import bare, names_remarks, plain
from jamlab.fusion.input.columns import Column, Entries, Mask
from jamlab.fusion.input.counts import RowReader
from jamlab.fusion.input.header import settings_for
from jamlab.fusion.input.layout import Layout, OutcomeColumns, find_layout
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.tables import Table
from jamlab.fusion.records import Flag
from jamlab.pages.spreadsheet import FORMULA_STARTS
from jamlab.simulation_file import LEVEL_UNIT, ORIGIN_START, SIMULATION_COLUMNS, is_simulation_header

MAX_NAME_LENGTH = 100
_ROWS_NAMED = 10
_MAX_LABELS = 1000  # in a column that is searched for totals
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|.+ total):?")  # as spreadsheets and pivot tables label them


@dataclass
class CheckedTable:
    """What one table holds. It has a part for each set of outcome columns."""

    labelled: bool  # whether the table names its own stages
    parts: list[Entries] = field(default_factory=list)
    stages: set[str] = field(default_factory=set)  # also those without a trial, so that none vanishes unnoticed
    units: dict[str, str] = field(default_factory=dict)  # where each was found
    flags: list[Flag] = field(default_factory=list)


def check_table(table: Table, settings: ReadSettings) -> CheckedTable:
    """Read the table's trials, or refuse the first row that cannot be read."""
    no_trials = InputError(f"{table.source}: no row below the header holds an outcome")
    names = [column.name for column in table.columns]
    if not names or not table.columns[0].codes.size:
        raise no_trials
    settings = settings_for(names, settings)
    layout = find_layout(table, settings)
    simulated = is_simulation_header(map(bare, names))
    origin = _origin(layout)
    further = _further_columns(layout, origin, simulated)
    numbers = NumberReader(_number_cells(layout), settings.decimal, table.separator)
    row_numbers = np.arange(layout.level.codes.size) + table.header_row + 1
    sieve = _Sieve(layout, settings)

    checked = CheckedTable(labelled=layout.stage is not None or "" not in layout.outcomes)
    flagged = {"total": row_numbers[sieve.totals].tolist(), "no outcome": [], "rounded": []}
    for name, columns in layout.outcomes.items():
        stage = layout.stage or Column.filled("stage", name or table.default_stage, row_numbers.size)
        kept, empty = sieve.split(columns)
        # Where stages stand side by side, one that leaves all its cells of a row blank was just not tried there.
        missed = empty & ~sieve.all_blank(columns) if name else empty
        flagged["no outcome"] += row_numbers[missed].tolist()

        named = (kept | empty) & ~sieve.blank(stage) & ~sieve.no_level
        name_reader = RowReader(table.source, row_numbers[named], numbers, settings)
        checked.stages.update(name_reader.read(stage.take(named), _stage_name))
        if not kept.any():
            continue

        reader = RowReader(table.source, row_numbers[kept], numbers, settings, checked.units, flagged["rounded"])
        stage = stage.take(kept)
        stage_names = np.array(reader.read(stage, _stage_name), dtype=object)
        levels = reader.levels(layout.level.take(kept), LEVEL_UNIT if simulated else None)
        successes, trials = reader.counts({role: column.take(kept) for role, column in columns.items()})
        part = Entries(
            source=Column.filled("source", table.source, levels.size),
            row_numbers=reader.row_numbers,
            stage=replace(stage, values=stage_names),
            levels=levels,
            successes=successes,
            trials=trials,
            by_outcome=np.full(levels.size, "success" in columns or trials.max() == 1),
            origin=origin.take(kept),
            further={key: column.take(kept) for key, column in further.items()},
        )
        checked.parts.append(part.take(trials > 0))
    if not checked.parts:
        raise no_trials
    checked.flags = [_flag(table.source, kind, sorted(set(rows))) for kind, rows in flagged.items() if rows]
    return checked


def _number_cells(layout: Layout) -> Iterator[object]:
    """The cells that show the table's decimal mark."""
    yield from layout.level.values
    for columns in layout.outcomes.values():
        for column in columns.values():
            yield from column.values


class _Sieve:
    """Tells rows of trials from empty rows, totals and the header again, where tables were joined."""

    def __init__(self, layout: Layout, settings: ReadSettings) -> None:
        self._missing = MISSING | {word.strip().casefold() for word in settings.missing}
        title = layout.level.name.casefold()
        self._headers = layout.level.per_row(lambda cell: text_of(cell).lstrip("\ufeff").casefold() == title)
        self.no_level = self.blank(layout.level)
        self._no_level_or_stage = self.no_level.copy()
        self.totals = layout.level.per_row(_is_total)
        if layout.stage is not None:
            self._no_level_or_stage &= self.blank(layout.stage)
            self.totals |= layout.stage.per_row(_is_total)
        for column in layout.further:
            if column.values.size < _MAX_LABELS and not names_remarks(column.name):
                marked = column.per_row(_is_total)
                if not _sums_the_rest(marked, layout):
                    marked &= self.no_level
                self.totals |= marked

    def blank(self, column: Column) -> Mask:
        return column.per_row(lambda cell: text_of(cell).casefold() in self._missing)

    def all_blank(self, columns: OutcomeColumns) -> Mask:
        return np.all([self.blank(column) for column in columns.values()], axis=0)

    def split(self, columns: OutcomeColumns) -> tuple[Mask, Mask]:
        """The rows with an outcome, and those that lack one."""
        empty_rows = self._no_level_or_stage & self.all_blank(columns)
        listed = ~(self._headers | self.totals | empty_rows)
        outcomes = {role: column for role, column in columns.items() if role not in ("trials", "count")}
        no_outcome = self.all_blank(outcomes)  # a blank beside a count may mean 0, and is refused later
        return listed & ~no_outcome, listed & no_outcome


def _origin(layout: Layout) -> Column:
    """What each row from `jamlab trials` says of itself, also in a table that it was copied to."""
    for column in layout.further:
        if plain(column.name) == "origin":
            return column.converted(lambda cell: text_of(cell) if text_of(cell).startswith(ORIGIN_START) else "")
    return Column.filled("origin", "", layout.level.codes.size)


def _is_total(cell: object) -> bool:
    return isinstance(cell, str) and bool(_TOTAL.fullmatch(cell.strip().casefold()))


def _sums_the_rest(marked: Mask, layout: Layout) -> bool:
    """In a further column "total" may be a condition, unless its rows add the others up."""
    if not marked.any():
        return False
    counts = []
    for columns in layout.outcomes.values():
        counts += [column.per_row(_count_or_zero, float) for role, column in columns.items() if role != "success"]
    if not counts or not counts[-1].any():
        return False
    return all(column[marked].sum() == column[~marked].sum() for column in counts)


def _count_or_zero(cell: object) -> int:
    text = text_of(cell)
    return int(text) if text.isdecimal() else 0


def _further_columns(layout: Layout, origin: Column, simulated: bool) -> dict[str, Column]:
    """By plain name, and without those that `jamlab trials` wrote."""
    jamlab_names: tuple[str, ...] = ()
    if simulated:
        jamlab_names = SIMULATION_COLUMNS
    elif origin.values.any():
        jamlab_names = ("origin",)
    named: dict[str, Column] = {}
    for column in layout.further:
        if bare(column.name) in jamlab_names:
            continue
        while (key := plain(column.name) or column.name) in named:
            column = replace(column, name=f"{column.name} again")
        named[key] = column
    return named


def _stage_name(cell: object) -> str:
    name = " ".join(text_of(cell).split())
    if name.casefold() in ("", "nan", "<na>"):
        raise CellError("is blank; name the stage on every row, also under a merged cell")
    if len(name) > MAX_NAME_LENGTH or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise CellError(f"a stage's name takes at most {MAX_NAME_LENGTH} characters, and no control characters")
    # Our own CSV files guard formulas with an apostrophe.
    return name[1:] if name[0] == "'" and name[1:].startswith(FORMULA_STARTS) else name


def _flag(source: str, kind: str, rows: list[int]) -> Flag:
    named = "row " if len(rows) == 1 else "rows "
    named += ", ".join(map(str, rows[:_ROWS_NAMED]))
    if len(rows) > _ROWS_NAMED:
        named += f" and {len(rows) - _ROWS_NAMED:,} more"
    fate = "the percentage fits several counts; the nearest is used" if kind == "rounded" else "left out, not counted"
    return Flag(kind, f"{source}, {named}: {fate}")
