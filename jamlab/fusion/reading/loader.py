"""Check every row, and add the rows up by stage and level."""

import hashlib
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.ordering import stage_key
from jamlab.fusion.reading.cells import MISSING, CellError, NumberReader, text_of
from jamlab.fusion.reading.origins import noting_origins
from jamlab.fusion.reading.settings import ReadSettings
from jamlab.fusion.reading.tables import Table, file_table, frame_table
from jamlab.fusion.records import Flag, Rows, Stage
from jamlab.pages.spreadsheet import FORMULA_STARTS

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | PathLike[str] | pd.DataFrame"
Input: TypeAlias = "Source | Sequence[Source]"

MAX_DISTINCT_ROWS = 2_000_000
MAX_NAME_LENGTH = 100
_ROWS_NAMED = 10
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|.+ total):?")  # as spreadsheets and pivot tables label them


@dataclass
class Records:
    conditions: dict[str, list[Stage]] = field(default_factory=dict)  # by the `by` columns' values, or else by ""
    unit: str | None = None  # of the levels
    left_out: dict[str, str] = field(default_factory=dict)  # why each unused column is not used
    flags: list[Flag] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each
    links: set[tuple[str, str]] = field(default_factory=set)  # to the training runs behind simulated rows


def read_records(sources: Input, settings: ReadSettings) -> Records:
    """Read one table or several. A table without a stage column is one stage, named after its file."""
    records = Records(unit="dB" if settings.linear else settings.unit)
    counts: dict[str, list[tuple[float, int, int]]] = defaultdict(list)
    unlabelled: set[str] = set()
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, str | PathLike):
            path = Path(source)
            with file_table(path, settings) as table:
                _note_file(path, table, records, unlabelled)
                _add_rows(table, path.stem, settings, counts, records)
        elif hasattr(source, "iloc") and hasattr(source, "columns"):
            _add_rows(frame_table(source, settings), "data", settings, counts, records)
        else:
            raise InputError(f"expected a path or a pandas DataFrame, not a {type(source).__name__}")
    spellings = defaultdict(list)
    for name in sorted(counts):
        spellings[stage_key(name)].append(name)
    for names in spellings.values():
        rows = sorted(row for name in names for row in counts[name])
        stage = Stage.from_rows(
            names[0], Rows(*np.array([row for row in rows if row[2]], dtype=float).reshape(-1, 3).T)
        )
        if not stage.size:
            raise InputError(f"stage '{stage.name}' has no trials with an outcome; remove its rows")
        records.conditions.setdefault("", []).append(stage)
    return records


def _note_file(path: Path, table: Table, records: Records, unlabelled: set[str]) -> None:
    """Keep the file's hash, and refuse what would count trials twice or merge two stages unasked."""
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    if "stage" not in table.header.columns:
        if stage_key(path.stem) in unlabelled:
            raise InputError(f"{path}: a second file would be the stage '{path.stem}'; rename it or add a stage column")
        unlabelled.add(stage_key(path.stem))
    elif twins := [other for other, known in records.files.items() if known == digest]:
        raise InputError(f"{path}: has the same content as {twins[0]}, so its trials would count twice")
    records.files[str(path)] = digest


def _add_rows(
    table: Table, default_stage: str, settings: ReadSettings, counts: dict[str, list[Any]], records: Records
) -> None:
    header = table.header
    roles = list(header.columns)
    distinct = _distinct_rows(noting_origins(table, records.links))
    first_number = roles.index("sir")
    numbers = NumberReader((cell for row in distinct for cell in row[first_number:]), settings.decimal, table.separator)
    missing = MISSING | {word.strip().casefold() for word in settings.missing}
    readers: dict[str, Callable[[Any], Any]] = {
        "stage": cache(_stage_name),
        "sir": partial(numbers.level, linear=header.linear),
        "success": cache(numbers.outcome),
        "successes": cache(numbers.count),
        "trials": cache(numbers.count),
    }
    titles = [header.names[column] for column in header.columns.values()]
    heading = [title.casefold() for title in titles[first_number:]]
    left_out: dict[str, list[int]] = {"no outcome": [], "total": []}
    used = 0
    for cells, row_numbers in distinct.items():
        texts = [text_of(cell).casefold() for cell in cells]
        level, outcome = texts[first_number : first_number + 2]
        if texts[first_number:] == heading or missing.issuperset(texts):
            continue  # the header again, where tables were joined, or an empty row
        if _TOTAL.fullmatch(texts[0]) or _TOTAL.fullmatch(level):
            left_out["total"] += row_numbers
            continue
        if outcome in missing:
            left_out["no outcome"] += row_numbers
            if "stage" in roles and texts[0] not in missing and level not in missing:
                counts[readers["stage"](cells[0])].append((0.0, 0, 0))  # so that a stage cannot vanish unnoticed
            continue
        values = {}
        for role, title, cell in zip(roles, titles, cells, strict=True):
            try:
                values[role] = readers[role](cell)
            except CellError as error:
                raise InputError(f"{table.source}, row {row_numbers[0]}, column '{title}': {error}") from None
        won, tried = values.get("successes", values.get("success", 0)), values.get("trials", 1)
        if won > tried:
            raise InputError(f"{table.source}, row {row_numbers[0]}: {won} successes in {tried} trials")
        repeats = len(row_numbers)
        counts[values.get("stage", default_stage)].append((values["sir"], won * repeats, tried * repeats))
        used += repeats
    if not used:
        raise InputError(f"{table.source}: no row below the header holds an outcome")
    records.flags += _reading_flags(table, default_stage, left_out)


def _distinct_rows(table: Table) -> dict[tuple[Any, ...], list[int]]:
    """The used cells of each row, and the rows that hold them. A million trials have few distinct rows to parse."""
    width = len(table.header.names)
    pick = operator.itemgetter(*table.header.columns.values())
    distinct = defaultdict(list)
    fitting = 0
    overlong = []
    for number, cells in table.rows:
        if len(cells) == width:
            fitting += 1
        elif len(cells) < width:
            cells = [*cells, *[None] * (width - len(cells))]
        elif table.separator and any(map(text_of, cells[width:])):
            raise _too_wide(table, number, len(cells))
        elif table.separator == "," and any(cells):
            overlong.append((number, len(cells)))
        try:
            distinct[pick(cells)].append(number)
        except TypeError:
            raise InputError(f"{table.source}, row {number}: a cell holds several values") from None
        if len(distinct) > MAX_DISTINCT_ROWS:
            raise InputError(f"{table.source}: has more than {MAX_DISTINCT_ROWS:,} different rows; round the levels")
    # A comma at the end of every row is harmless. On some rows only, a decimal comma may have shifted their cells.
    if overlong and (fitting or len({length for _, length in overlong}) > 1):
        raise _too_wide(table, *max(overlong, key=lambda row: row[1]))
    return distinct


def _too_wide(table: Table, number: int, cells: int) -> InputError:
    return InputError(
        f"{table.source}, row {number}: has {cells} cells under a header of {len(table.header.names)}; "
        f"put quotation marks around any cell that holds {table.separator!r}, or write decimals with a point"
    )


def _stage_name(cell: object) -> str:
    name = " ".join(text_of(cell).split())
    if name.casefold() in ("", "nan", "<na>"):
        raise CellError("is blank; name the stage on every row, also under a merged cell")
    if len(name) > MAX_NAME_LENGTH or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise CellError(f"a stage's name takes at most {MAX_NAME_LENGTH} characters, and no control characters")
    # Our own CSV files guard formulas with an apostrophe.
    return name[1:] if name[0] == "'" and name[1:].startswith(FORMULA_STARTS) else name


def _reading_flags(table: Table, default_stage: str, left_out: dict[str, list[int]]) -> Iterator[Flag]:
    for reason, rows in left_out.items():
        if rows:
            named = ", ".join(map(str, sorted(rows)[:_ROWS_NAMED]))
            more = f" and {len(rows) - _ROWS_NAMED:,} more" if len(rows) > _ROWS_NAMED else ""
            yield Flag(reason, f"{table.source}, {'rows' if rows[1:] else 'row'} {named}{more}: left out, not counted")
    if "stage" not in table.header.columns and table.header.unused:
        yield Flag(
            "one stage",
            f"{table.source} has no stage column, so all its rows are the stage '{default_stage}'; if "
            f"{' or '.join(repr(name) for name in table.header.unused[:5])} tells stages apart, use --stage-column",
        )
