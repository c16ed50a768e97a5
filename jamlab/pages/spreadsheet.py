"""CSV whose text cells a spreadsheet will not run as formulas."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from jamlab.files import write_atomically

FORMULA_STARTS = ("=", "+", "-", "@")


def _inert(row: Sequence[object]) -> list[object]:
    return [f"'{c}" if isinstance(c, str) and c.lstrip().startswith(FORMULA_STARTS) else c for c in row]


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return the table as CSV. Pass numbers as numbers: text that starts like a formula gets a `'`."""
    buffer = io.StringIO()
    # The default line end makes the writer quote cells that hold either of its two characters.
    writer = csv.writer(buffer)
    writer.writerow(_inert(columns))
    writer.writerows(map(_inert, rows))
    return buffer.getvalue()


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    """Write `csv_text` to `path` atomically."""
    write_atomically(path, csv_text(columns, rows))
    return path
