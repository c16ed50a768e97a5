"""Results and records as rows for CSV."""

from collections.abc import Sequence
from typing import Any

from jamlab.fusion.input.column_names import names_groups
from jamlab.fusion.records import Rows, Stage
from jamlab.fusion.reporting.result import FusionResult
from jamlab.fusion.scatter import scatter_of

Table = tuple[list[str], list[list[Any]]]
_INTERVAL = ("median", "low", "high")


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
        for level, won, tried, group in zip(rows.levels.tolist(), rows.successes, rows.trials, groups, strict=True):
            row = [stage.name, level, round(won), round(tried)]
            if grouped:
                row.append(group)
            if simulated:
                row.append("; ".join(stage.origins))
            table.append(row)
    return columns, table


def result_tables(result: FusionResult) -> dict[str, Table]:
    """By file name."""
    summary = result.to_dict()
    unit = None if summary["unit"] == "dB" else summary["unit"]  # which `sir` says already
    facts = ["name", "weight", "trials", "successes", "levels"]
    biases = [(kind, key) for kind in ("shift", "steepness_ratio") for key in _INTERVAL]
    stages = [
        [stage[fact] for fact in facts] + [stage["bias"] and stage["bias"][kind][key] for kind, key in biases]
        for stage in summary["stages"]
    ]
    tables = {}
    if summary["curve"]:
        rows = [list(row) for row in zip(*summary["curve"].values(), strict=True)]
        tables["curve.csv"] = [_with_unit("sir", unit), "mean", "low", "high"], rows
    tables["stages.csv"] = ["stage", *facts[1:], *map("_".join, biases)], stages
    # Under a name that is read as a group again.
    column = (summary["groups"] or {}).get("column") or ""
    tables["counts.csv"] = records_table(result.stages, summary["unit"], column if names_groups(column) else "batch")
    return tables


def _with_unit(heading: str, unit: str | None) -> str:
    return f"{heading} ({unit})" if unit else heading
