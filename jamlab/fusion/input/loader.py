"""Read all the sources, and hand over each condition's stages."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias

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


@dataclass
class Records:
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
    records = Records()
    checked: list[CheckedTable] = []
    names: list[str] = []
    unlabelled: set[str] = set()
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        tables = list(_tables(source, settings, records))
        own = [check_table(table, settings) for table in tables]
        if isinstance(source, str | PathLike):
            _refuse_repeats(str(user_path(os.fspath(source))), tables, own, records, unlabelled)
        checked += own
        names += [column.name for table in tables for column in table.columns]
    if not checked:
        raise InputError("no table was given")
    records.flags += [flag for table in checked for flag in table.flags]
    records.unit = _unit(checked, settings)
    entries = _with_one_spelling(join([part for table in checked for part in table.parts]), checked)
    records.links = {link for origin in entries.origin.values for link in ORIGIN_LINK.findall(origin)}
    builder = StageBuilder(entries, settings, names)
    records.conditions = {key: builder.stages(rows) for key, rows in divide(entries, builder.by, records.flags).items()}
    if for_verdict:
        builder.refuse_unexplained_conditions()
    records.left_out = builder.left_out()
    if records.left_out:
        records.flags.append(Flag("left out", "; ".join(f"'{name}' ({why})" for name, why in records.left_out.items())))
    return records


def _tables(source: Source, settings: ReadSettings, records: Records) -> Iterator[Table]:
    if not isinstance(source, str | PathLike):
        if not (hasattr(source, "iloc") and hasattr(source, "columns")):
            raise InputError(f"expected a path or a pandas DataFrame, not a {type(source).__name__}")
        yield frame_table(source)
        return
    path = user_path(os.fspath(source))
    if (suffix := path.suffix.lower()) in (".xls", ".ods", ".numbers", ".gz", ".zip", ".parquet"):
        raise InputError(f"{path}: {suffix} files are not read; save the table as .xlsx or .csv")
    if str(path) in records.files:
        raise InputError(f"{path}: is given twice, so its trials would count twice")
    try:
        check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    records.files[str(path)] = content_hash(content)
    if suffix in (".xlsx", ".xlsm"):
        tables, others = workbook_tables(path, content, settings)
        records.flags += [
            Flag("no table", f"{path}, sheet '{name}': names no level and outcome; not read") for name in others
        ]
        yield from tables
    else:
        yield text_table(path, content, settings)


def _refuse_repeats(
    path: str, tables: list[Table], checked: list[CheckedTable], records: Records, unlabelled: set[str]
) -> None:
    """Refuse what would count trials twice, or merge two stages unasked."""
    twins = [other for other, digest in records.files.items() if digest == records.files[path] and other != path]
    if twins and (tables[1:] or checked[0].labelled):
        raise InputError(f"{path}: has the same content as {twins[0]}, so its trials would count twice")
    if len({own.labelled for own in checked}) > 1:
        raise InputError(
            f"{path}: some sheets name their stages and some do not, so one may sum the others up; choose one with "
            "--sheet, or give all a stage column"
        )
    holders: dict[str, str] = {}
    for table, own in zip(tables, checked, strict=True):
        for stage in sorted(own.stages):
            if (holder := holders.setdefault(stage_key(stage), table.source)) != table.source:
                raise InputError(
                    f"{holder} and {table.source.removeprefix(f'{path}, ')} both hold the stage '{stage}', and one may "
                    "sum the other up; choose one with --sheet, or copy their rows into one sheet"
                )
        if not own.labelled:
            if stage_key(table.default_stage) in unlabelled:
                raise InputError(
                    f"{table.source}: a second file would be the stage '{table.default_stage}'; rename it or add a "
                    "stage column"
                )
            unlabelled.add(stage_key(table.default_stage))


def _unit(checked: list[CheckedTable], settings: ReadSettings) -> str | None:
    claims = {unit: place for table in checked for unit, place in table.units.items()}
    if settings.linear or settings.unit:
        claims[settings.unit or "dB"] = "--unit" if settings.unit else "--linear"
    unit = agreed_unit(claims)
    if unit and settings.log and in_decibels(unit):
        raise InputError(f"{claims[unit]}: the levels are in {unit}, which is logarithmic already; leave out --log")
    return unit


def _with_one_spelling(entries: Entries, checked: list[CheckedTable]) -> Entries:
    """The stages' names sorted, with one spelling for each."""
    spellings = {stage_key(name): name for name in sorted({n for table in checked for n in table.stages}, reverse=True)}
    spellings |= {key: name for name in entries.stage.values if (key := stage_key(name)) not in spellings}
    names = sorted(spellings.values())
    if len(names) > MAX_STAGE_NAMES:
        raise InputError(f"the column '{entries.stage.name}' names {len(names):,} stages; is it another column's data?")
    codes = entries.stage.each(lambda name: names.index(spellings[stage_key(name)]), np.intp)
    for code in np.flatnonzero(np.bincount(codes, minlength=len(names)) == 0):
        raise InputError(f"stage '{names[code]}' has no trials with an outcome; remove its rows")
    return replace(entries, stage=Column(entries.stage.name, np.array(names, dtype=object), codes))
