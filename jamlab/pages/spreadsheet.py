"""CSV whose text cells a spreadsheet will not run as formulas.

Text that starts like a formula gets an apostrophe before it, which spreadsheets take to mean "this is text".
"""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from jamlab.files import write_atomically

FORMULA_STARTS = ("=", "+", "-", "@")


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return the table as CSV. Pass numbers as numbers: text that starts like a formula gets a `'`."""
    buffer = io.StringIO()
    # The default line end makes the writer quote cells that hold either of its two characters.
    writer = csv.writer(buffer)
    writer.writerow(map(_inert, columns))
    for row in rows:
        writer.writerow(map(_inert, row))
    return buffer.getvalue()


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    """Write `csv_text` to `path` atomically."""
    write_atomically(path, csv_text(columns, rows))
    return path


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS):
        return f"'{cell}"
    return cell
