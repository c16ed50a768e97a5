"""Find the tables in a file.

A text file holds one. Each separator is tried on its first lines, and the one that gives the best header is taken. A
workbook holds one on each sheet that has a header. A table that names no stages is named after its file or sheet.
"""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from jamlab.errors import InputError
from jamlab.fusion.input.header import SEARCH_ROWS, Candidate, HeaderFit, find_header
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.tables import Table, check_size, read_table
from jamlab.fusion.trust_order import is_known_stage
from jamlab.settings import unknown

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

Cell = TypeVar("Cell")

SEPARATORS = (",", ";", "\t", "|", " ")
# The code pages have one byte a character and agree on digits, signs and separators, so a wrong guess among them can
# misspell a name but cannot change a number.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", *(f"cp125{page}" for page in "0123457"))


def text_table(path: Path, content: bytes, settings: ReadSettings) -> Table:
    """The table in a text file, whose bytes are `content`."""
    import chardet

    encoding = settings.encoding
    if not encoding:
        encoding = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)["encoding"]
    lines = io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8")
    try:
        return _read_lines(path, lines, b'"' in content, settings)
    except UnicodeError:
        raise InputError(
            f"{path}: is not {encoding or 'readable'} text; save it as CSV UTF-8, or name its encoding with --encoding"
        ) from None
    except csv.Error as error:
        raise InputError(f"{path}: is not a readable table: {error}") from None


def _read_lines(path: Path, lines: Iterator[str], has_quotes: bool, settings: ReadSettings) -> Table:
    top = list(itertools.islice(lines, SEARCH_ROWS))
    headers = {}
    for separator in SEPARATORS:
        # Line by line, so that a stray quote in a title cannot swallow the header.
        top_rows = [next(_split([line], separator), []) for line in top]
        headers[separator] = find_header(top_rows, settings)

    def merit(separator: str) -> tuple[int, ...]:
        header = headers[separator]
        # Any title splits at its spaces, so those count as a separator only where nothing else does.
        splits = separator != " " and header.width > 1
        return header.fit, splits, header.roles, header.width

    separator = max(SEPARATORS, key=merit)
    header = headers[separator]
    if any("\0" in name for name in header.names):
        raise UnicodeError  # a binary file, or UTF-16 that was read as something else
    rows = _split(itertools.chain(top[header.number :], lines), separator, strict=has_quotes)
    return read_table(str(path), path.stem, header, rows, settings, separator)


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    """`strict` refuses a quotation mark that is not closed, which would otherwise swallow the rows below."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    elif strict:
        # The strict reader would also refuse spaces after a closing mark, which do no harm.
        padded_quote = re.compile(rf'" +(?=[{separator}]|$)')
        lines = (padded_quote.sub('"', line) if '" ' in line else line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def workbook_tables(path: Path, content: bytes, settings: ReadSettings) -> tuple[list[Table], list[str]]:
    """The tables, and the names of the sheets that hold something else."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as workbook:
            return _read_sheets(path, {sheet.title: sheet for sheet in workbook.worksheets}, settings)
    except (zipfile.BadZipFile, KeyError, SyntaxError):  # broken XML is a SyntaxError
        raise InputError(f"{path}: is not a readable .xlsx workbook; it may be damaged or have a password") from None


def _read_sheets(
    path: Path, sheets: dict[str, "ReadOnlyWorksheet"], settings: ReadSettings
) -> tuple[list[Table], list[str]]:
    names = [name for name in sheets if settings.sheet is None or name.casefold() == settings.sheet.casefold()]
    if not names:
        raise InputError(f"{path}: {unknown('sheet', settings.sheet, sheets)}")
    headers = {name: find_header(_sheet_rows(sheets[name], 1, SEARCH_ROWS), settings) for name in names}
    chosen = []
    for name, header in headers.items():
        # A sheet named for a stage must be read or refused: without it another stage might become the reference.
        if header.fit != HeaderFit.NONE or (header.width and is_known_stage(name.casefold())):
            chosen.append(name)
    if not chosen:
        chosen = [max(names, key=lambda name: headers[name].merit)]  # whose error will say what is missing
    tables = []
    for name in chosen:
        default_stage = name.strip() if len(chosen) > 1 else path.stem
        tables.append(_sheet_table(f"{path}, sheet '{name}'", default_stage, sheets[name], headers[name], settings))
    return tables, [name for name in names if name not in chosen and headers[name].width]


def _sheet_table(
    source: str, default_stage: str, sheet: "ReadOnlyWorksheet", header: Candidate, settings: ReadSettings
) -> Table:
    rows = _sheet_rows(sheet, header.number + 1)
    # Cells cannot shift in a sheet, so those beyond the header are columns without a name.
    names = _without_trailing_blanks(header.names)
    width = max(len(names), max(map(len, rows), default=0))
    names += [""] * (width - len(names))
    return read_table(source, default_stage, header._replace(names=tuple(names)), iter(rows), settings)


def _sheet_rows(sheet: "ReadOnlyWorksheet", first: int, last: int | None = None) -> list[list[object]]:
    sheet.reset_dimensions()  # some programs store a wrong size, which would cut the table short
    rows = sheet.iter_rows(min_row=first, max_row=last)
    return [_without_trailing_blanks(map(_shown, row)) for row in rows]


def _without_trailing_blanks(cells: Iterable[Cell]) -> list[Cell]:
    kept = list(cells)
    while kept and kept[-1] in (None, ""):
        kept.pop()
    return kept


def _shown(cell: "ReadOnlyCell") -> object:
    """A cell that shows 85% holds 0.85. It keeps the digits that it holds, not just those that it shows."""
    if type(cell.value) in (int, float):
        factor = _percent_factor(cell.number_format)
        if factor is not None:
            return f"{factor * cell.value:.12g}%"
    return cell.value


@cache
def _percent_factor(number_format: str) -> int | None:
    """What a format multiplies its number by before a percent sign; None if it shows no such sign."""
    if "%" not in number_format:
        return None
    without_literals = re.sub(r'"[^"]*"|\\.', "", number_format)  # a quoted or escaped sign is only text
    return 100 if "%" in without_literals else 1
