"""A table as columns, whether it came from text, a workbook or a data frame.

Rows are taken in small batches and handed to a builder for each column. No cell is interpreted yet.
"""

import csv
import itertools
import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jamlab.errors import InputError
from jamlab.fusion.input.cells import text_of
from jamlab.fusion.input.column_names import answers_to
from jamlab.fusion.input.columns import Column, ColumnBuilder, column_of
from jamlab.fusion.input.header import SEARCH_ROWS, Candidate
from jamlab.fusion.input.settings import ReadSettings

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 500_000_000  # of a file, and of a workbook once unpacked
MAX_COLUMNS = 1000
MAX_DISTINCT_CELLS = 5_000_000  # in a column
_BATCH = 256  # rows; more would outlive the garbage collector's cheap first generation


@dataclass(frozen=True)
class Table:
    """`source` names the table in messages. `default_stage` is its stage if it names none."""

    source: str
    default_stage: str
    columns: list[Column]
    header_row: int = 0  # numbered as a spreadsheet shows it
    separator: str | None = None

    @property
    def place(self) -> str:
        """Where the header stands."""
        return f"{self.source}, row {self.header_row}" if self.header_row else self.source


def frame_table(frame: "pd.DataFrame") -> Table:
    """The table in a data frame. A named index counts as columns."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()  # as after groupby
    titles = [" ".join(map(str, name)) if isinstance(name, tuple) else text_of(name) for name in frame.columns]
    columns = [column_of(name, _cells(frame.iloc[:, index])) for index, name in enumerate(_named(titles))]
    return Table("the data frame", "data", columns)


def _cells(series: "pd.Series") -> list[object]:
    """With None for each of pandas's missing values, and text for a value such as a list, which has no hash."""
    if series.hasnans:
        series = series.astype(object).where(series.notna(), None)
    cells = series.tolist()
    if series.dtype == object:
        return [cell if isinstance(cell, Hashable) else str(cell) for cell in cells]
    return cells


def read_table(
    source: str,
    default_stage: str,
    header: Candidate,
    rows: Iterator[Sequence[object]],
    settings: ReadSettings,
    separator: str | None = None,
) -> Table:
    """Gather the rows below `header` into columns."""
    width = len(header.names)
    if not header.width:
        raise InputError(f"{source}: no table begins in its first {SEARCH_ROWS} rows")
    if width > MAX_COLUMNS:
        raise InputError(f"{source}: has more than {MAX_COLUMNS:,} columns")
    builders = [ColumnBuilder(name) for name in _named(header.names)]
    ignored = [any(answers_to(builder.name, name) for name in settings.ignore) for builder in builders]
    widths = _Widths(source, width, separator)
    number = header.number + 1
    while batch := _next_batch(rows, source, number):
        batch = widths.fitted(batch, number)
        for index, builder in enumerate(builders):
            if builder.distinct <= MAX_DISTINCT_CELLS:
                builder.extend(map(operator.itemgetter(index), batch))
            elif ignored[index]:
                builder.extend([None] * len(batch))
            else:
                raise InputError(
                    f"{source}: the column '{builder.name}' has more than {MAX_DISTINCT_CELLS:,} different values; "
                    "round them, or leave it out with --ignore"
                )
        number += len(batch)
    widths.check()
    return Table(source, default_stage, [builder.column() for builder in builders], header.number, separator)


def check_size(source: object, size: int) -> None:
    """Refuse a file of `size` bytes that is too large to read into memory."""
    if size > MAX_BYTES:
        raise InputError(
            f"{source}: holds more than {MAX_BYTES // 10**6} MB; give counts per level instead of single trials"
        )


def _next_batch(rows: Iterator[Sequence[object]], source: str, first_number: int) -> list[Sequence[object]]:
    batch: list[Sequence[object]] = []
    try:
        batch.extend(itertools.islice(rows, _BATCH))
    except csv.Error as error:
        number = first_number + len(batch)
        raise InputError(f"{source}, row {number}: a quotation mark is not closed properly ({error})") from None
    return batch


def _named(titles: Sequence[str]) -> list[str]:
    return [" ".join(title.lstrip("\ufeff").split()) or f"column {number}" for number, title in enumerate(titles, 1)]


class _Widths:
    """Pads short rows, and refuses long ones whose cells may have shifted."""

    def __init__(self, source: str, width: int, separator: str | None) -> None:
        self._source, self._width, self._separator = source, width, separator
        self._first_row_of: dict[int, int] = {}  # each length from the header's up

    def fitted(self, rows: list[Sequence[object]], first_number: int) -> list[Sequence[object]]:
        """The rows, each at least as long as the header."""
        if set(map(len, rows)) == {self._width}:
            self._first_row_of.setdefault(self._width, first_number)
            return rows
        for number, cells in enumerate(rows, first_number):
            if any(map(text_of, cells[self._width :])):
                raise self._too_wide(number, len(cells))
            if len(cells) >= self._width and any(cells):
                self._first_row_of.setdefault(len(cells), number)
        padding = [None] * self._width
        return [cells if len(cells) >= self._width else [*cells, *padding] for cells in rows]

    def check(self) -> None:
        """A comma at the end of every row is harmless. On some rows only, it may come from a decimal comma."""
        if self._separator == "," and len(self._first_row_of) > 1:
            longest = max(self._first_row_of)
            raise self._too_wide(self._first_row_of[longest], longest)

    def _too_wide(self, number: int, cells: int) -> InputError:
        return InputError(
            f"{self._source}, row {number}: has {cells} cells under a header of {self._width}; "
            f"put quotation marks around any cell that holds {self._separator!r}, or write decimals with a point"
        )
