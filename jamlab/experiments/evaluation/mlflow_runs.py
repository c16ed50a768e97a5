"""The MLflow runs of `evaluate`, `trials` and `compare`. Each function returns the run's id, if MLflow took it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jamlab.experiments.evaluation.policy_under_test import PolicyUnderTest
from jamlab.settings import value_text
from jamlab.tracking import descriptions
from jamlab.tracking.result_runs import SIMULATION_TAG, log_result, run_name

Result = Mapping[str, Any]
_CAMPAIGN = ("levels", "count", "seed", "threshold")
_CURVES = ("missions", "yardstick_missions")


def options_given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def log_evaluation(out: Path | str, result: Result, tested: PolicyUnderTest, asked: Result, env: Result) -> str | None:
    """`asked` has the changes to the environment and the options that were given."""
    conditions = {f"{each['key']} {value_text(each['value'])}": each for each in result["conditions"]}
    metrics = _numbers(result) | {
        name: _numbers({key: value for key, value in each.items() if key != "value"})
        for name, each in conditions.items()
    }
    shown = [key for key in ("return", "success", "optimal_return") if result.get(key) is not None]
    rows = [
        [name, *(_cell(each.get(key)) for key in shown)] for name, each in ({"as set": result} | conditions).items()
    ]
    files = _files(result) + ([Path(result["render"]).expanduser()] if result["render"] else [])
    return log_result(
        out,
        "evaluation",
        run_name(tested.name, asked, [tested.links, env]),
        {"policy": tested.name, "env": env} | {key: value for key, value in asked.items() if "." not in key},
        metrics,
        files,
        links=tested.links,
        description=[descriptions.table(["condition", *shown], rows)],
    )


def log_sweep_evaluation(out: Path | str, result: Result, sweep_id: str, asked: Result) -> str | None:
    cells = [(row["setting"], name, each) for row in result["groups"] for name, each in row["evaluations"].items()]
    rows = [[setting, name, *(_cell(each[key]) for key in ("iqm", "low", "high"))] for setting, name, each in cells]
    return log_result(
        out,
        "evaluation",
        run_name(result["sweep"], asked, Path(result["folder"]).name),
        {"sweep": result["sweep"], **asked},
        {f"{setting}.{name}".replace("=", " "): _numbers(each) for setting, name, each in cells},
        _files(result),
        links=[("sweep", sweep_id)],
        description=[descriptions.table(["setting", "condition", "IQM", "95% low", "95% high"], rows)],
    )


def log_trials(out: Path | str, result: Result, tested: PolicyUnderTest, env: Result, simulation: str) -> str | None:
    """`simulation` is the id by which the file's rows name this run."""
    rows = [[f"{level:g}", won] for level, won in zip(result["levels"], result["successes"], strict=True)]
    return log_result(
        out,
        "simulated-trials",
        run_name(f"{result['stage']}: {tested.name}", {}, simulation),
        {key: result[key] for key in ("policy", "stage", *_CAMPAIGN)} | {"env": env},
        _rates(result, result["successes"]),
        [Path(result["file"])],
        tags={SIMULATION_TAG: simulation},
        links=tested.links,
        description=[
            descriptions.plain(f"Simulated trials of {tested.name}, as the stage '{result['stage']}'."),
            descriptions.table(["level (dB)", f"successes in {result['count']:,}"], rows),
        ],
    )


def log_comparison(out: Path | str, result: Result, both: Sequence[PolicyUnderTest], env: Result) -> str | None:
    roles = {role: result[role] for role in ("candidate", "reference")}
    params = {role: each["policy"] for role, each in roles.items()} | {key: result[key] for key in ("rate", *_CAMPAIGN)}
    figures = {"gain_db": result["gain_db"]} | {f"{role}.level_db": each["level_db"] for role, each in roles.items()}
    rows = [[name, *(_cell(each[key]) for key in ("median", "low", "high"))] for name, each in figures.items()]
    links = [link for tested in both for link in tested.links]
    title = f"{both[0].name} against {both[1].name}"
    return log_result(
        out,
        "comparison",
        run_name(title, {"rate": result["rate"]}, [params, links, env]),
        params | {"env": env} | {f"{role}_trial": each.training_trial for role, each in zip(roles, both, strict=True)},
        figures | {role: _rates(result, each["successes"]) for role, each in roles.items()},
        _files(result),
        links=links,
        description=[
            descriptions.plain(f"The gain of {title}, at {100 * result['rate']:g}% success."),
            descriptions.table(["dB", "median", "90% low", "90% high"], rows),
        ],
    )


def _numbers(scores: Result) -> dict[str, Any]:
    kept = {key: value for key, value in scores.items() if isinstance(value, int | float) or key in _CURVES}
    return kept | {f"baseline {name}": value for name, value in scores.get("baselines", {}).items()}


def _rates(campaign: Result, successes: Sequence[int]) -> dict[str, float]:
    pairs = zip(campaign["levels"], successes, strict=True)
    return {f"success at {value_text(level)} dB": won / campaign["count"] for level, won in pairs}


def _files(result: Result) -> list[Path]:
    return sorted(path for path in Path(result["folder"]).glob("[!.]*") if path.is_file()) if "folder" in result else []


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
