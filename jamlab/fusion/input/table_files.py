"""Find the tables in a workbook: one, or a sheet for each stage.

Find the table in a text file.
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
from typing import Any

from jamlab.errors import InputError
from jamlab.fusion.input.header import SEARCH_ROWS, Candidate, find_header
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.tables import Table, check_size, read_table
from jamlab.fusion.trust_order import stage_rank
from jamlab.settings import unknown

SEPARATORS = (",", ";", "\t", "|", " ")
# The code pages have one byte a character and agree on digits, signs and separators, so a wrong guess among them can
# misspell a name but cannot change a number.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", *(f"cp125{page}" for page in "0123457"))


def text_table(path: Path, content: bytes, settings: ReadSettings) -> Table:
    import chardet

    encoding = (
        settings.encoding
        or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)["encoding"]
    )
    try:
        return _read(path, io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8"), b'"' in content, settings)
    except UnicodeError:
        raise InputError(
            f"{path}: is not {encoding or 'readable'} text; save it as CSV UTF-8, or name its encoding with --encoding"
        ) from None
    except csv.Error as error:
        raise InputError(f"{path}: is not a readable table: {error}") from None


def _read(path: Path, stream: Iterator[str], quoted: bool, settings: ReadSettings) -> Table:
    top = list(itertools.islice(stream, SEARCH_ROWS))
    # Line by line, so that a stray quote in a title cannot swallow the header.
    found = {mark: find_header((next(_split([line], mark), []) for line in top), settings) for mark in SEPARATORS}
    # Any title splits at its spaces, so those count as a separator only where nothing else does.
    separator = max(
        SEPARATORS, key=lambda mark: (found[mark].fit, mark != " " and found[mark].width > 1, found[mark][1:3])
    )
    header = found[separator]
    if any("\0" in name for name in header.names):
        raise UnicodeError
    rows = _split(itertools.chain(top[header.number :], stream), separator, strict=quoted)
    return read_table(str(path), path.stem, header, rows, settings, separator)


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    elif strict:
        lines = (re.sub(rf'" +(?=[{separator}]|$)', '"', line) if '" ' in line else line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def workbook_tables(path: Path, content: bytes, settings: ReadSettings) -> tuple[list[Table], list[str]]:
    """The tables, and the names of the sheets that hold something else."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as workbook:
            return _tables(path, {sheet.title: sheet for sheet in workbook.worksheets}, settings)
    except (zipfile.BadZipFile, KeyError, SyntaxError):  # broken XML is a SyntaxError
        raise InputError(f"{path}: is not a readable .xlsx workbook; it may be damaged or have a password") from None


def _tables(path: Path, sheets: dict[str, Any], settings: ReadSettings) -> tuple[list[Table], list[str]]:
    names = [name for name in sheets if settings.sheet is None or name.casefold() == settings.sheet.casefold()]
    if not names:
        raise InputError(f"{path}: {unknown('sheet', settings.sheet, sheets)}")
    headers = {name: find_header(_rows(sheets[name], 1, SEARCH_ROWS), settings) for name in names}
    # A sheet named for a stage must be read or refused: without it another stage might become the reference.
    chosen = [name for name in names if headers[name].fit or (headers[name].width and stage_rank(name.casefold()) >= 0)]
    chosen = chosen or [max(names, key=lambda name: headers[name][:3])]
    tables = [
        _table(
            f"{path}, sheet '{name}'", name.strip() if chosen[1:] else path.stem, sheets[name], headers[name], settings
        )
        for name in chosen
    ]
    return tables, [name for name in names if name not in chosen and headers[name].width]


def _table(source: str, default_stage: str, sheet: Any, header: Candidate, settings: ReadSettings) -> Table:
    rows = _rows(sheet, header.number + 1)
    width = max(map(len, [header.names[: _used(header.names)], *rows]))
    header = header._replace(names=(*header.names, *[""] * width)[:width])
    return read_table(source, default_stage, header, iter(rows), settings)


def _rows(sheet: Any, first: int, last: int | None = None) -> list[list[Any]]:
    sheet.reset_dimensions()  # some programs store a wrong size, which would cut the table short
    rows = ([_shown(cell) for cell in row] for row in sheet.iter_rows(min_row=first, max_row=last))
    return [row[: _used(row)] for row in rows]


def _used(cells: Any) -> int:
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1] not in (None, "")), 0)


def _shown(cell: Any) -> Any:
    """A cell that shows 85% holds 0.85. It keeps the digits that it holds, not just those that it shows."""
    if type(cell.value) in (int, float) and (factor := _percent_factor(cell.number_format)):
        return f"{factor * cell.value:.12g}%"
    return cell.value


@cache
def _percent_factor(number_format: str) -> int:
    if "%" not in number_format:
        return 0
    return 100 if "%" in re.sub(r'"[^"]*"|\\.', "", number_format) else 1
