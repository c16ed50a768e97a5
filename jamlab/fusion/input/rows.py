"""Check a table's rows, and set aside those that hold no trials."""

import re
from collections.abc import Iterable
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
    labelled: bool  # whether the table names its own stages
    parts: list[Entries] = field(default_factory=list)
    stages: set[str] = field(default_factory=set)  # also those without a trial, so that none vanishes unnoticed
    units: dict[str, str] = field(default_factory=dict)  # where each was found
    flags: list[Flag] = field(default_factory=list)


def check_table(table: Table, settings: ReadSettings) -> CheckedTable:
    names = [column.name for column in table.columns]
    if not (names and table.columns[0].codes.size):
        raise InputError(f"{table.source}: no row below the header holds an outcome")
    settings = settings_for(names, settings)
    layout = find_layout(table, settings)
    simulated = is_simulation_header(map(bare, names))
    origin = _origin(layout)
    own_names = SIMULATION_COLUMNS if simulated else ("origin",) if origin.values.any() else ()
    further = _by_name(column for column in layout.further if bare(column.name) not in own_names)
    used = [layout.level, *(column for own in layout.outcomes.values() for column in own.values())]
    numbers = NumberReader((cell for column in used for cell in column.values), settings.decimal, table.separator)
    row_numbers = np.arange(layout.level.codes.size) + table.header_row + 1
    sieve = _Sieve(layout, settings)
    checked = CheckedTable(layout.stage is not None or "" not in layout.outcomes)
    set_aside = {"total": row_numbers[sieve.totals].tolist(), "no outcome": [], "rounded": []}
    for name, columns in layout.outcomes.items():
        stage = layout.stage or Column.filled("stage", name or table.default_stage, row_numbers.size)
        kept, empty = sieve.split(columns)
        untried = np.all([sieve.blank(column) for column in columns.values()], axis=0) & bool(name)
        set_aside["no outcome"] += row_numbers[empty & ~untried].tolist()
        named = (kept | empty) & ~sieve.blank(stage) & ~sieve.no_level
        checked.stages.update(
            RowReader(table.source, row_numbers[named], numbers, settings).read(stage.take(named), _stage_name)
        )
        if not kept.any():
            continue
        reader = RowReader(table.source, row_numbers[kept], numbers, settings, checked.units, set_aside["rounded"])
        stage = stage.take(kept)
        stage = replace(stage, values=np.array(reader.read(stage, _stage_name), dtype=object))
        levels = reader.levels(layout.level.take(kept), LEVEL_UNIT if simulated else None)
        won, tried = reader.counts({role: column.take(kept) for role, column in columns.items()})
        source = Column.filled("source", table.source, levels.size)
        by_outcome = np.full(levels.size, "success" in columns or tried.max() == 1)
        others = {key: column.take(kept) for key, column in further.items()}
        part = Entries(source, reader.row_numbers, stage, levels, won, tried, by_outcome, origin.take(kept), others)
        checked.parts.append(part.take(tried > 0))
    if not checked.parts:
        raise InputError(f"{table.source}: no row below the header holds an outcome")
    checked.flags = [_flag(table.source, kind, sorted(set(rows))) for kind, rows in set_aside.items() if rows]
    return checked


class _Sieve:
    """Tells rows of trials from empty rows, totals and the header again, where tables were joined."""

    def __init__(self, layout: Layout, settings: ReadSettings) -> None:
        self._missing = MISSING | {word.strip().casefold() for word in settings.missing}
        level, stage = layout.level, layout.stage
        self.no_level = self.blank(level)
        self._no_place = self.no_level if stage is None else self.no_level & self.blank(stage)
        title = level.name.casefold()
        self._headers = level.each(lambda cell: text_of(cell).lstrip("\ufeff").casefold() == title)
        self.totals = level.each(_is_total) if stage is None else level.each(_is_total) | stage.each(_is_total)
        for column in layout.further:
            if column.values.size < _MAX_LABELS and not names_remarks(column.name):
                marked = column.each(_is_total)
                self.totals |= marked if _sums_the_rest(marked, layout) else marked & self.no_level

    def blank(self, column: Column) -> Mask:
        return column.each(lambda cell: text_of(cell).casefold() in self._missing)

    def split(self, columns: OutcomeColumns) -> tuple[Mask, Mask]:
        """The rows with an outcome, and those that lack one."""
        blanks = [self.blank(column) for column in columns.values()]
        listed = ~(self._headers | self.totals | (self._no_place & np.all(blanks, axis=0)))
        outcomes = [blank for role, blank in zip(columns, blanks, strict=True) if role not in ("trials", "count")]
        empty = np.all(outcomes, axis=0)  # a blank beside a count may mean 0, and is refused later
        return listed & ~empty, listed & empty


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
    counted = [column for own in layout.outcomes.values() for role, column in own.items() if role != "success"]
    counts = [
        column.each(lambda cell: int(text) if (text := text_of(cell)).isdecimal() else 0, float) for column in counted
    ]
    return any(each[marked].sum() == each[~marked].sum() > 0 for each in counts[-1:]) and all(
        each[marked].sum() == each[~marked].sum() for each in counts
    )


def _by_name(columns: Iterable[Column]) -> dict[str, Column]:
    named: dict[str, Column] = {}
    for column in columns:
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
    named = ", ".join(map(str, rows[:_ROWS_NAMED]))
    more = f" and {len(rows) - _ROWS_NAMED:,} more" if len(rows) > _ROWS_NAMED else ""
    fate = "the percentage fits several counts; the nearest is used" if kind == "rounded" else "left out, not counted"
    return Flag(kind, f"{source}, {'rows' if rows[1:] else 'row'} {named}{more}: {fate}")
