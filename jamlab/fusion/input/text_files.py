"""Find the table in a text file."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from jamlab.errors import InputError
from jamlab.fusion.input.header import SEARCH_ROWS, find_header
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.tables import Table, read_table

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
