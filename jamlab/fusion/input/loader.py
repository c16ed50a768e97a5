"""Read all the sources, and hand over each condition's stages.

Each table is checked by itself. Their rows are then joined, so that a stage or a condition may span files. What
concerns several tables is settled here: one unit, one spelling for each stage, and no trial counted twice.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from jamlab.errors import InputError
from jamlab.files import content_hash, user_path
from jamlab.fusion.input.columns import Column, Entries, join
from jamlab.fusion.input.grouping import divide
from jamlab.fusion.input.rows import CheckedTable, check_table
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.stages import StageBuilder
from jamlab.fusion.input.table_files import text_table, workbook_tables
from jamlab.fusion.input.tables import Table, check_size, frame_table
from jamlab.fusion.input.units import agreed_unit, in_decibels
from jamlab.fusion.records import Flag, Stage
from jamlab.fusion.trust_order import stage_key
from jamlab.simulation_file import ORIGIN_LINK

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | PathLike[str] | pd.DataFrame"
Input: TypeAlias = "Source | Sequence[Source]"

MAX_STAGE_NAMES = 200
_UNREAD_SUFFIXES = (".xls", ".ods", ".numbers", ".gz", ".zip", ".parquet")


@dataclass
class Records:
    """The stages that were read, and what the report must say about the reading."""

    conditions: dict[str, list[Stage]] = field(default_factory=dict)  # by the `by` columns' values, or else by ""
    unit: str | None = None  # of the levels
    left_out: dict[str, str] = field(default_factory=dict)  # why each unused column is not used
    flags: list[Flag] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each
    links: set[tuple[str, str]] = field(default_factory=set)  # to the training runs behind simulated rows


def read_records(sources: Input, settings: ReadSettings, for_verdict: bool = False) -> Records:
    """Read one table or several. A table that names no stages is one stage, named after its file or sheet.

    Args:
        sources: A path or a data frame, or a list of them.
        settings: What the tables leave open.
        for_verdict: Refuse a column of conditions that no option explains, since a verdict would mix them.

    Returns:
        Each condition's stages, sorted by name. A condition lacks any stage that was not tried under it.
    """
    if not isinstance(sources, list | tuple):
        sources = [sources]
    records = Records()
    checked: list[CheckedTable] = []
    column_names: list[str] = []
    named_after_files: set[str] = set()  # the keys of such stages
    for source in sources:
        if isinstance(source, str | PathLike):
            path = user_path(os.fspath(source))
            tables = _file_tables(path, settings, records)
            new = [check_table(table, settings) for table in tables]
            _refuse_copy(str(path), new, records.files)
            _refuse_repeated_stages(str(path), tables, new, named_after_files)
        else:
            tables = [frame_table(_data_frame(source))]
            new = [check_table(tables[0], settings)]
        checked += new
        for table in tables:
            column_names += [column.name for column in table.columns]
    if not checked:
        raise InputError("no table was given")

    parts: list[Entries] = []
    for checked_table in checked:
        records.flags += checked_table.flags
        parts += checked_table.parts
    records.unit = _unit(checked, settings)
    entries = _with_one_spelling(join(parts), checked)
    for origin in entries.origin.values:
        records.links.update(ORIGIN_LINK.findall(origin))

    builder = StageBuilder(entries, settings, column_names)
    for condition, rows in divide(entries, builder.by, records.flags).items():
        records.conditions[condition] = builder.stages(rows)
    if for_verdict:
        builder.refuse_unexplained_conditions()
    records.left_out = builder.left_out()
    if records.left_out:
        records.flags.append(Flag("left out", "; ".join(f"'{name}' ({why})" for name, why in records.left_out.items())))
    return records


def _data_frame(source: object) -> "pd.DataFrame":
    if not (hasattr(source, "iloc") and hasattr(source, "columns")):  # `isinstance` would have to import pandas
        raise InputError(f"expected a path or a pandas DataFrame, not a {type(source).__name__}")
    return cast("pd.DataFrame", source)


def _file_tables(path: Path, settings: ReadSettings, records: Records) -> list[Table]:
    """`records` gets the file's hash, and a flag for each sheet that is not read."""
    suffix = path.suffix.lower()
    if suffix in _UNREAD_SUFFIXES:
        raise InputError(f"{path}: {suffix} files are not read; save the table as .xlsx or .csv")
    if str(path) in records.files:
        raise InputError(f"{path}: is given twice, so its trials would count twice")
    try:
        check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    records.files[str(path)] = content_hash(content)
    if suffix not in (".xlsx", ".xlsm"):
        return [text_table(path, content, settings)]
    tables, other_sheets = workbook_tables(path, content, settings)
    for name in other_sheets:
        records.flags.append(Flag("no table", f"{path}, sheet '{name}': names no level and outcome; not read"))
    return tables


def _refuse_copy(path: str, checked: list[CheckedTable], hashes: dict[str, str]) -> None:
    if len(checked) == 1 and not checked[0].labelled:
        return  # its stage is named after the file, and two stages may have equal counts
    for other, digest in hashes.items():
        if other != path and digest == hashes[path]:
            raise InputError(f"{path}: has the same content as {other}, so its trials would count twice")


def _refuse_repeated_stages(
    path: str, tables: list[Table], checked: list[CheckedTable], named_after_files: set[str]
) -> None:
    """Refuse a sheet that may sum up others, and two files whose names would merge them into one stage."""
    if len({table.labelled for table in checked}) > 1:
        raise InputError(
            f"{path}: some sheets name their stages and some do not, so one may sum the others up; choose one with "
            "--sheet, or give all a stage column"
        )
    holders: dict[str, str] = {}
    for table, checked_table in zip(tables, checked, strict=True):
        for stage in sorted(checked_table.stages):
            holder = holders.setdefault(stage_key(stage), table.source)
            if holder != table.source:
                sheet = table.source.removeprefix(f"{path}, ")
                raise InputError(
                    f"{holder} and {sheet} both hold the stage '{stage}', and one may "
                    "sum the other up; choose one with --sheet, or copy their rows into one sheet"
                )
        if not checked_table.labelled:
            key = stage_key(table.default_stage)
            if key in named_after_files:
                raise InputError(
                    f"{table.source}: a second file would be the stage '{table.default_stage}'; rename it or add a "
                    "stage column"
                )
            named_after_files.add(key)


def _unit(checked: list[CheckedTable], settings: ReadSettings) -> str | None:
    """The one unit of the levels that the tables and the options agree on."""
    claims: dict[str, str] = {}
    for table in checked:
        claims |= table.units
    if settings.unit:
        claims[settings.unit] = "--unit"
    elif settings.linear:
        claims["dB"] = "--linear"
    unit = agreed_unit(claims)
    if unit and settings.log and in_decibels(unit):
        raise InputError(f"{claims[unit]}: the levels are in {unit}, which is logarithmic already; leave out --log")
    return unit


def _with_one_spelling(entries: Entries, checked: list[CheckedTable]) -> Entries:
    """The stages' names sorted, with one spelling for each."""
    listed: set[str] = set()
    for table in checked:
        listed |= table.stages
    spellings: dict[str, str] = {}
    for name in sorted(listed):
        spellings.setdefault(stage_key(name), name)
    spellings = {stage_key(name): name for name in entries.stage.values} | spellings
    names = sorted(spellings.values())
    if len(names) > MAX_STAGE_NAMES:
        raise InputError(f"the column '{entries.stage.name}' names {len(names):,} stages; is it another column's data?")
    codes = entries.stage.per_row(lambda name: names.index(spellings[stage_key(name)]), np.intp)
    for name, row_count in zip(names, np.bincount(codes, minlength=len(names)), strict=True):
        if not row_count:
            raise InputError(f"stage '{name}' has no trials with an outcome; remove its rows")
    return replace(entries, stage=Column(entries.stage.name, np.array(names, dtype=object), codes))
