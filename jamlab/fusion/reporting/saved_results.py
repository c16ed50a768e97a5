"""Write results to an output folder, and log them to MLflow."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from jamlab import __version__
from jamlab.errors import InputError
from jamlab.files import content_hash, slug, to_json, write_atomically
from jamlab.fusion.decision.verdict_text import title
from jamlab.fusion.reporting.by_condition import ConditionsSummary
from jamlab.fusion.reporting.plan import Plan, PlansByCondition, PlanSummary, plan_page
from jamlab.fusion.reporting.result import FusionResult, ResultsByCondition
from jamlab.fusion.reporting.summary import RESULT_FORMAT, Summary
from jamlab.fusion.reporting.tables import result_tables
from jamlab.fusion.studies import StudyResult, StudySummary
from jamlab.pages import checked_formats, write_csv
from jamlab.settings import Settings
from jamlab.tracking import connection
from jamlab.tracking.descriptions import lines, plain
from jamlab.tracking.result_runs import log_result, run_name


class Saved(TypedDict):
    folder: str
    mlflow_run_id: str | None


class SavedFusion(Summary, Saved):
    files: dict[str, str]
    jamlab: str
    report: str | None


class SavedConditions(TypedDict):
    format: int
    by: list[str]
    conditions: dict[str, SavedFusion]


class SavedStudy(StudySummary, Saved):
    pass


class SavedPlan(PlanSummary, Saved):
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
        saved = {condition: save(each, out, **options) for condition, each in result.items()}
        return {"format": RESULT_FORMAT, "by": result.to_dict()["by"], "conditions": saved}
    summary = result.to_dict()
    stem = "-".join(filter(None, [name or first_stem(result.files), result.condition]))
    folder = _folder(
        out,
        stem,
        [summary["data_sha256"], summary["settings"], [*result.files.values()], result.condition, summary["unit"]],
    )
    write_atomically(
        folder / "result.json", to_json({**summary, "files": result.files, "jamlab": __version__}, indent=2)
    )
    written = [folder / "result.json"]
    written += [write_csv(folder / filename, *table) for filename, table in result_tables(result).items()]
    if result.fits:
        draws = io.BytesIO()
        arrays: dict[str, Any] = {"format": RESULT_FORMAT, **result.posterior()}
        np.savez(draws, **arrays)
        write_atomically(folder / "draws.npz", draws.getvalue())
    if report:
        from jamlab.fusion.reporting.page import report_page

        written.append(report_page(result).save(folder, formats))
    run_id = None
    if track:
        found: Mapping[str, Any] = summary
        keys = ("reference", "condition", "unit", "priors", "data_sha256")
        params = summary["settings"] | {key: found[key] for key in keys}
        params["input_sha256"] = ",".join(result.files.values()) or summary["data_sha256"]
        labels: dict[str, str] = {"verdict": title(summary["verdict"])} if summary["verdict"] else {}
        labels |= {"diagnostics": "passed" if result.trusted else "failed", **(tags or {})}
        verdicts = (f"**{title(each).capitalize()}.** {plain(each['text'])}" for each in summary["verdicts"])
        run_id = log_result(
            out,
            "fusion",
            stem if name else _run_name(result.files, result.settings, folder.name, result.condition),
            params,
            _metrics(summary),
            written,
            tags=labels,
            links=result.records.links,
            description=[*verdicts, lines("\n".join([str(result), *(f"warning: {each}" for each in result.warnings)]))],
        )
    page = str(written[-1]) if report else None
    return {
        **summary,
        "files": result.files,
        "jamlab": __version__,
        "folder": str(folder),
        "report": page,
        "mlflow_run_id": run_id,
    }


def figure_formats(formats: Iterable[str], report: bool) -> list[str]:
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
    scores = {method: each.summary() for method, each in result.scores.items()}
    shares = {f"{each['rate']:g} at {each['sir']:g}": each["shares"] for each in summary["verdicts"]}
    write_atomically(folder / "study.json", to_json(summary, indent=2))
    written = [folder / "study.json"]
    for filename, key, table in (("study.csv", "method", scores), ("verdicts.csv", "requirement", shares)):
        if table:
            rows = [[row, *each.values()] for row, each in table.items()]
            written.append(write_csv(folder / filename, [key, *next(iter(table.values()))], rows))
    run_id = log_result(
        out, "fusion-study", run_name(name, _changed(result.settings), folder.name), params, scores | shares, written
    )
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
        whole["conditions"] = {condition: save_plan(each, out, track=track) for condition, each in result.items()}
        return whole
    summary = result.to_dict()
    files = result.files if result.records.conditions else {"assumed": ""}
    name = "-".join(filter(None, ["plan", first_stem(files), result.condition]))
    folder = _folder(out, name, [summary, list(result.files.values())])
    write_atomically(folder / "plan.json", to_json({**summary, "files": result.files, "text": str(result)}, indent=2))
    page = plan_page(result).save(folder)
    run_id = None
    if track:
        run_id = log_result(
            out,
            "fusion-plan",
            _run_name(files, result.settings, folder.name, result.condition),
            summary["settings"] | {"input_sha256": ",".join(result.files.values())},
            {"trials": summary["trials"], "days": summary["days"], "chance": summary["chance"]},
            sorted(folder.glob("[!.]*.*")),
            links=result.records.links,
            description=list(map(plain, [*str(result).splitlines(), *result.warnings])),
        )
    return {**summary, "folder": str(folder), "report": str(page), "mlflow_run_id": run_id}


def _run_name(files: Mapping[str, str], settings: Settings, folder: str, condition: str | None = None) -> str:
    stems = "+".join(Path(name).stem for name in files) or "table"
    return run_name(" ".join(filter(None, [stems, condition])), _changed(settings), folder)


def _changed(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude_defaults=True)


def first_stem(files: Mapping[str, str]) -> str:
    return Path(next(iter(files), "table")).stem


def _folder(out: Path | str, name: str, identity: Any) -> Path:
    """Named after everything that decides the content, so that a result can replace only its equal."""
    key = content_hash([__version__, identity], 8)
    return connection.make_output_folder(Path(out) / "fusion" / f"{slug(name)}-{key}")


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
