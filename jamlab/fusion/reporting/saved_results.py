"""Write fusions, studies and plans to an output folder, and log them to MLflow.

Each gets a folder under `out/fusion`, whose name ends in a hash of its data and settings. So saving a result again
changes nothing, and no result can overwrite another.
"""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from jamlab import __version__
from jamlab.errors import InputError
from jamlab.files import slug, write_atomically
from jamlab.fusion.decision.verdict_text import title
from jamlab.fusion.reporting.by_condition import ConditionsSummary
from jamlab.fusion.reporting.plan import Plan, PlansByCondition, PlanSummary, plan_page
from jamlab.fusion.reporting.result import FusionResult, ResultsByCondition
from jamlab.fusion.reporting.summary import RESULT_FORMAT, Summary
from jamlab.fusion.reporting.tables import result_tables
from jamlab.fusion.studies import StudyResult, StudySummary
from jamlab.pages import checked_formats, write_csv
from jamlab.settings import Settings
from jamlab.tracking.descriptions import lines, plain
from jamlab.tracking.result_runs import log_result, result_files, result_folder, run_name, write_json


class Saved(TypedDict):
    """Where a result went."""

    folder: str
    mlflow_run_id: str | None


class SavedFusion(Summary, Saved):
    """What `save` returns for one result."""

    files: dict[str, str]
    jamlab: str
    report: str | None


class SavedConditions(TypedDict):
    """What `save` returns for several conditions."""

    format: int
    by: list[str]
    conditions: dict[str, SavedFusion]


class SavedStudy(StudySummary, Saved):
    """What `save_study` returns."""


class SavedPlan(PlanSummary, Saved):
    """What `save_plan` returns for one plan."""

    report: str


class _Options(TypedDict, total=False):
    name: str | None
    tags: Mapping[str, str] | None
    report: bool
    formats: Iterable[str]
    track: bool


@overload
def save(result: FusionResult, out: Path | str = ..., **options: Unpack[_Options]) -> SavedFusion: ...
@overload
def save(result: ResultsByCondition, out: Path | str = ..., **options: Unpack[_Options]) -> SavedConditions: ...
def save(
    result: FusionResult | ResultsByCondition,
    out: Path | str = "runs",
    *,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    report: bool = True,
    formats: Iterable[str] = (),
    track: bool = True,
) -> SavedFusion | SavedConditions:
    """Write JSON, CSV, draws and the HTML report under `out/fusion`, and log an MLflow run.

    Args:
        result: What `fuse` returned. Each condition gets a folder and a run of its own.
        out: The output folder.
        name: Of the folder and the run; by default from the files, and for the run also from the settings.
        tags: Further tags for the run.
        report: Whether to write the report.
        formats: Of its figures, besides SVG: `pdf` and `png`.
        track: Whether to log to MLflow.

    Returns:
        `result.to_dict()`, with each result's `files`, `folder`, `report` and `mlflow_run_id`.
    """
    formats = figure_formats(formats, report)
    if isinstance(result, ResultsByCondition):
        options: _Options = {"name": name, "tags": tags, "report": report, "formats": formats, "track": track}
        saved = {condition: save(one, out, **options) for condition, one in result.items()}
        return {"format": RESULT_FORMAT, "by": result.to_dict()["by"], "conditions": saved}

    summary = result.to_dict()
    stem = _joined("-", name or first_stem(result.files), result.condition)
    file_hashes = list(result.files.values())
    identity = [summary["data_sha256"], summary["settings"], file_hashes, result.condition, summary["unit"]]
    folder = _folder(out, stem, identity)

    artifacts = [write_json(folder / "result.json", {**summary, "files": result.files, "jamlab": __version__})]
    for filename, (columns, rows) in result_tables(result).items():
        artifacts.append(write_csv(folder / filename, columns, rows))
    if result.fits:
        _write_draws(folder / "draws.npz", result)
    page = None
    if report:
        from jamlab.fusion.reporting.page import report_page  # late, since it imports Matplotlib

        page = report_page(result).save(folder, formats)
        artifacts.append(page)

    run_id = None
    if track:
        run = stem if name else _run_name(result.files, result.settings, folder.name, result.condition)
        run_id = _log_fusion(result, out, run, artifacts, tags or {})
    return {
        **summary,
        "files": result.files,
        "jamlab": __version__,
        "folder": str(folder),
        "report": str(page) if page else None,
        "mlflow_run_id": run_id,
    }


def figure_formats(formats: Iterable[str], report: bool) -> list[str]:
    """The formats in their usual spelling. Refuses an unknown one, and any where there is no report."""
    formats = checked_formats(formats)
    if formats and not report:
        raise InputError("--formats are those of the report's figures, and --no-report leaves it out")
    return formats


def save_study(result: StudyResult, out: Path | str = "runs", *, name: str = "design") -> SavedStudy:
    """Write study.json and its tables under `out/fusion`, and log an MLflow run.

    Args:
        result: What `study` returned.
        out: The output folder.
        name: Of the folder and the run.

    Returns:
        `result.to_dict()`, with `folder` and `mlflow_run_id`.
    """
    summary = result.to_dict()
    params = {"design": summary["design"], "settings": summary["settings"], "repetitions": summary["repetitions"]}
    folder = _folder(out, f"study-{name}", [params, list(result.scores)])
    scores = {method: method_scores.summary() for method, method_scores in result.scores.items()}
    shares = {f"{verdict['rate']:g} at {verdict['sir']:g}": verdict["shares"] for verdict in summary["verdicts"]}
    artifacts = [write_json(folder / "study.json", summary)]
    if scores:
        artifacts.append(_write_figures(folder / "study.csv", "method", scores))
    if shares:
        artifacts.append(_write_figures(folder / "verdicts.csv", "requirement", shares))
    run = run_name(name, _changed(result.settings), folder.name)
    run_id = log_result(out, "fusion-study", run, params, scores | shares, artifacts)
    return {**summary, "folder": str(folder), "mlflow_run_id": run_id}


@overload
def save_plan(result: Plan, out: Path | str = ..., *, track: bool = ...) -> SavedPlan: ...
@overload
def save_plan(result: PlansByCondition, out: Path | str = ..., *, track: bool = ...) -> ConditionsSummary: ...
def save_plan(
    result: Plan | PlansByCondition, out: Path | str = "runs", *, track: bool = True
) -> SavedPlan | ConditionsSummary:
    """Write plan.json and the HTML report under `out/fusion`, and log an MLflow run.

    Args:
        result: What `plan` returned. Each condition gets a folder and a run of its own.
        out: The output folder.
        track: Whether to log to MLflow.

    Returns:
        `result.to_dict()`, with `folder`, `report` and `mlflow_run_id`.
    """
    if isinstance(result, PlansByCondition):
        whole = result.to_dict()
        whole["conditions"] = {condition: save_plan(one, out, track=track) for condition, one in result.items()}
        return whole
    summary = result.to_dict()
    files = result.files if result.records.conditions else {"assumed": ""}  # only to name a plan without trials
    name = _joined("-", "plan", first_stem(files), result.condition)
    folder = _folder(out, name, [summary, list(result.files.values())])
    write_json(folder / "plan.json", {**summary, "files": result.files, "text": str(result)})
    page = plan_page(result).save(folder)
    run_id = None
    if track:
        run_id = log_result(
            out,
            "fusion-plan",
            _run_name(files, result.settings, folder.name, result.condition),
            summary["settings"] | {"input_sha256": ",".join(result.files.values())},
            {"trials": summary["trials"], "days": summary["days"], "chance": summary["chance"]},
            result_files(folder),
            links=result.records.links,
            description=list(map(plain, [*str(result).splitlines(), *result.warnings])),
        )
    return {**summary, "folder": str(folder), "report": str(page), "mlflow_run_id": run_id}


def _run_name(files: Mapping[str, str], settings: Settings, folder: str, condition: str | None = None) -> str:
    stems = "+".join(Path(name).stem for name in files) or "table"
    return run_name(_joined(" ", stems, condition), _changed(settings), folder)


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(part for part in parts if part)


def _changed(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude_defaults=True)


def first_stem(files: Mapping[str, str]) -> str:
    """The first file's name without its suffix, or "table" if the data came from no file."""
    return Path(next(iter(files), "table")).stem


def _folder(out: Path | str, name: str, identity: Any) -> Path:
    """Named after everything that decides the content, so that a result can replace only its equal."""
    return result_folder(out, "fusion", slug(name), [__version__, identity], digits=8).resolve()


def _write_draws(path: Path, result: FusionResult) -> None:
    arrays: dict[str, Any] = {"format": RESULT_FORMAT, **result.posterior()}
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(path, content.getvalue())


def _log_fusion(
    result: FusionResult, out: Path | str, name: str, artifacts: list[Path], further_tags: Mapping[str, str]
) -> str | None:
    summary = result.to_dict()
    params = summary["settings"] | {
        "reference": summary["reference"],
        "condition": summary["condition"],
        "unit": summary["unit"],
        "priors": summary["priors"],
        "data_sha256": summary["data_sha256"],
        "input_sha256": ",".join(result.files.values()) or summary["data_sha256"],
    }
    tags = {}
    if summary["verdict"]:
        tags["verdict"] = title(summary["verdict"])
    tags["diagnostics"] = "passed" if result.trusted else "failed"
    tags.update(further_tags)
    description = [f"**{title(verdict).capitalize()}.** {plain(verdict['text'])}" for verdict in summary["verdicts"]]
    printed = [str(result), *(f"warning: {warning}" for warning in result.warnings)]
    description.append(lines("\n".join(printed)))
    links = result.records.links
    metrics = _metrics(summary)
    return log_result(out, "fusion", name, params, metrics, artifacts, tags=tags, links=links, description=description)


def _metrics(summary: Mapping[str, Any]) -> dict[str, Any]:
    metrics = {}
    if summary["verdict"]:
        metrics = {key: summary["verdict"][key] for key in ("lower_bound", "p_value")}
    if not summary["curve"]:
        return metrics
    for key in ("inflection", "alpha", "beta", "floor", "ceiling", "borrowed_trials", "auc"):
        metrics[key] = summary[key]
    metrics |= {key: summary["diagnostics"][key] for key in ("r_hat", "ess")}
    return metrics | {"required_level": summary["required_level"]["sir"]}


def _write_figures(path: Path, heading: str, by_name: Mapping[str, Mapping[str, float]]) -> Path:
    """A row for each name. All have the same figures."""
    first = next(iter(by_name.values()))
    rows = [[name, *figures.values()] for name, figures in by_name.items()]
    return write_csv(path, [heading, *first], rows)
