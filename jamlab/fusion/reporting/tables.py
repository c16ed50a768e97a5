"""Results and records as rows for CSV."""

from collections.abc import Sequence
from typing import Any

from jamlab.fusion.records import Stage
from jamlab.fusion.reporting.result import FusionResult

Table = tuple[list[str], list[list[Any]]]
_INTERVAL = ("median", "low", "high")


def records_table(stages: Sequence[Stage]) -> Table:
    """In the form that `fuse` reads."""
    rows = [
        [stage.name, level, round(won), round(tried)]
        for stage in stages
        for level, won, tried in zip(stage.levels.tolist(), stage.successes, stage.trials, strict=True)
    ]
    return ["stage", "sir", "successes", "trials"], rows


def result_tables(result: FusionResult) -> dict[str, Table]:
    """By file name."""
    summary = result.to_dict()
    facts = ["name", "weight", "trials", "successes", "levels"]
    biases = [(kind, key) for kind in ("shift", "steepness_ratio") for key in _INTERVAL]
    stages = [
        [stage[fact] for fact in facts] + [stage["bias"] and stage["bias"][kind][key] for kind, key in biases]
        for stage in summary["stages"]
    ]
    return {
        "curve.csv": (list(summary["curve"]), [list(row) for row in zip(*summary["curve"].values(), strict=True)]),
        "stages.csv": (["stage", *facts[1:], *map("_".join, biases)], stages),
        "counts.csv": records_table(result.stages),
    }
