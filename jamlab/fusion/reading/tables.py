"""Open a text file, a workbook or a data frame, and find the table in it."""

import csv
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jamlab.errors import InputError
from jamlab.fusion.reading.header import Header, find_roles, make_header, missing_roles, settings_for
from jamlab.fusion.reading.settings import ReadSettings
from jamlab.settings import unknown

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 500_000_000  # of a file, and of a workbook once unpacked
HEADER_SEARCH_ROWS = 50
SEPARATORS = (",", ";", "\t", "|", " ")

Rows = Iterator[tuple[int, Sequence[Any]]]  # numbered as a spreadsheet shows them


@dataclass(frozen=True)
class Table:
    source: str
    header: Header
    rows: Rows  # those below the header
    separator: str | None = None


class _Candidate(NamedTuple):
    """A row that might be the header. The best one compares greatest."""

    complete: bool
    roles: int
    width: int
    earliness: int
    cells: Sequence[Any]

    @property
    def number(self) -> int:
        return -self.earliness


def frame_table(frame: "pd.DataFrame", settings: ReadSettings) -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()  # as after groupby
    header = make_header(list(frame.columns), settings, "the data frame")
    columns = [frame.iloc[:, index].tolist() for index in range(frame.shape[1])]
    return Table("the data frame", header, enumerate(zip(*columns, strict=True), 1))


@contextmanager
def file_table(path: Path, settings: ReadSettings) -> Iterator[Table]:
    """The table in a file. Its rows are read as they are used, so use them inside the `with` block."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".gz", ".zip", ".parquet"):
        raise InputError(f"{path}: {suffix} files are not read; save the table as .xlsx or .csv")
    try:
        _check_size(path, path.stat().st_size)
        with (_workbook_table if suffix in (".xlsx", ".xlsm") else _text_table)(path, settings) as table:
            yield table
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


@contextmanager
def _text_table(path: Path, settings: ReadSettings) -> Iterator[Table]:
    try:
        stream = path.open(encoding=settings.encoding)
    except LookupError:
        raise InputError(f"encoding: '{settings.encoding}' is not a known text encoding") from None
    with stream:
        try:
            top = list(itertools.islice(stream, HEADER_SEARCH_ROWS))
            # Line by line, so that a stray quote in a title cannot swallow the header.
            found = {
                separator: _best_row((next(_split([line], separator), []) for line in top), settings)
                for separator in SEPARATORS
            }
            # Any title splits at its spaces, so those count as a separator only where nothing else does.
            separator = max(
                SEPARATORS,
                key=lambda mark: (found[mark].complete, mark != " " and found[mark].width > 1, found[mark][1:3]),
            )
            best = found[separator]
            header = _header(best, settings, str(path))
            lines = itertools.chain(top[best.number :], stream)
            yield Table(
                str(path), header, _numbered(_split(lines, separator, strict=True), best.number, path), separator
            )
        except UnicodeError:
            raise InputError(
                f"{path}: is not {settings.encoding.removesuffix('-sig')} text; save it as CSV UTF-8, or name its "
                "encoding with --encoding, such as cp1252 or utf-16"
            ) from None
        except csv.Error as error:
            raise InputError(f"{path}: is not a readable table: {error}") from None


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    elif strict:
        lines = (re.sub(rf'" +(?=[{separator}]|$)', '"', line) if '" ' in line else line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _numbered(reader: Iterable[list[str]], header_row: int, path: Path) -> Rows:
    number = header_row
    try:
        for number, row in enumerate(reader, header_row + 1):
            yield number, row
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: a quotation mark is not closed properly ({error})") from None


@contextmanager
def _workbook_table(path: Path, settings: ReadSettings) -> Iterator[Table]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            sheets = {sheet.title: sheet for sheet in workbook.worksheets}
            for sheet in sheets.values():
                sheet.reset_dimensions()  # some programs store a wrong size, which would cut the table short
            name, best = _choose_sheet(path, sheets, settings)
            source = f"{path}, sheet '{name}'"
            rows = sheets[name].iter_rows(min_row=best.number + 1, values_only=True)
            yield Table(source, _header(best, settings, source), enumerate(rows, best.number + 1))
    except (zipfile.BadZipFile, KeyError, SyntaxError):  # broken XML is a SyntaxError
        raise InputError(f"{path}: is not a readable .xlsx workbook; it may be damaged or have a password") from None


def _choose_sheet(path: Path, sheets: dict[str, Any], settings: ReadSettings) -> tuple[str, _Candidate]:
    names = [name for name in sheets if settings.sheet is None or name.casefold() == settings.sheet.casefold()]
    if not names:
        raise InputError(f"{path}: {unknown('sheet', settings.sheet, sheets)}")
    found = {n: _best_row(sheets[n].iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True), settings) for n in names}
    if len(complete := [f"'{name}'" for name in names if found[name].complete]) > 1:
        raise InputError(f"{path}: the sheets {', '.join(complete)} each hold a table; choose one with --sheet")
    return max(found.items(), key=lambda item: item[1][:3])


def _best_row(rows: Iterable[Sequence[Any]], settings: ReadSettings) -> _Candidate:
    best = _Candidate(False, 0, 0, 0, ())
    for number, cells in enumerate(rows, 1):
        own = settings_for(cells, settings)
        roles = find_roles(cells, own)
        width = sum(cell not in (None, "") for cell in cells)
        candidate = _Candidate(not missing_roles(roles, own), len(roles), width, -number, cells)
        if candidate.complete:
            return candidate
        best = max(best, candidate, key=lambda each: each[:4])
    return best


def _header(best: _Candidate, settings: ReadSettings, source: str) -> Header:
    if not best.width:
        raise InputError(f"{source}: no table begins in its first {HEADER_SEARCH_ROWS} rows")
    if any("\0" in str(cell) for cell in best.cells):
        raise UnicodeError
    return make_header(best.cells, settings, f"{source}, row {best.number}")


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path}: holds more than {MAX_BYTES // 10**6} MB; give counts per level instead of single trials"
        )
