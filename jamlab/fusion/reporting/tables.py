"""Results and records as rows for CSV: the curve, the stages, and the counts in a form that `fuse` reads again."""

import itertools
from collections.abc import Sequence
from typing import Any

from jamlab.fusion.input.column_names import names_groups
from jamlab.fusion.records import Rows, Stage
from jamlab.fusion.reporting.result import FusionResult
from jamlab.fusion.reporting.summary import Summary
from jamlab.fusion.scatter import scatter_of

Table = tuple[list[str], list[list[Any]]]
_STAGE_FACTS = ("weight", "trials", "successes", "levels")
_BIASES = list(itertools.product(("shift", "steepness_ratio"), ("median", "low", "high")))


def records_table(stages: Sequence[Stage], unit: str | None = None, group_column: str = "batch") -> Table:
    """In the form that `fuse` reads. Rows stay apart where their scatter matters."""
    scatters = [scatter_of(stage) for stage in stages]
    grouped = any(scatter and scatter.rows.groups is not None for scatter in scatters)
    simulated = any(stage.origins for stage in stages)
    columns = ["stage", _with_unit("sir", unit), "successes", "trials"]
    if grouped:
        columns.append(group_column)
    if simulated:
        columns.append("origin")
    table = []
    for stage, scatter in zip(stages, scatters, strict=True):
        rows = scatter.rows if scatter else Rows(stage.levels, stage.successes, stage.trials)
        groups = [None] * rows.levels.size if rows.groups is None else (rows.groups + 1).tolist()
        for index, level in enumerate(rows.levels.tolist()):
            row = [stage.name, level, round(rows.successes[index]), round(rows.trials[index])]
            if grouped:
                row.append(groups[index])
            if simulated:
                row.append("; ".join(stage.origins))
            table.append(row)
    return columns, table


def result_tables(result: FusionResult) -> dict[str, Table]:
    """By file name."""
    summary = result.to_dict()
    tables = {}
    if summary["curve"]:
        tables["curve.csv"] = _curve_table(summary)
    tables["stages.csv"] = _stages_table(summary)
    # Groups go under a name that is read as a group again.
    group_column = summary["groups"]["column"] if summary["groups"] else None
    if not group_column or not names_groups(group_column):
        group_column = "batch"
    tables["counts.csv"] = records_table(result.stages, summary["unit"], group_column)
    return tables


def _curve_table(summary: Summary) -> Table:
    unit = None if summary["unit"] == "dB" else summary["unit"]  # which `sir` says already
    rows = [list(row) for row in zip(*summary["curve"].values(), strict=True)]
    return [_with_unit("sir", unit), "mean", "low", "high"], rows


def _stages_table(summary: Summary) -> Table:
    columns = ["stage", *_STAGE_FACTS, *(f"{kind}_{statistic}" for kind, statistic in _BIASES)]
    rows = []
    for stage in summary["stages"]:
        row = [stage["name"], *(stage[fact] for fact in _STAGE_FACTS)]
        for kind, statistic in _BIASES:
            row.append(stage["bias"][kind][statistic] if stage["bias"] else None)
        rows.append(row)
    return columns, rows


def _with_unit(heading: str, unit: str | None) -> str:
    return f"{heading} ({unit})" if unit else heading
