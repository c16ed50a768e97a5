"""Write results to an output folder, and log them to MLflow."""

import hashlib
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jamlab import __version__
from jamlab.files import slug, to_json, write_atomically
from jamlab.fusion.reporting.result import RESULT_FORMAT, FusionResult
from jamlab.fusion.reporting.tables import result_tables
from jamlab.fusion.studies import StudyResult
from jamlab.pages import write_csv
from jamlab.runtime import tracking


def save(
    result: FusionResult,
    out: Path | str = "runs",
    *,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    report: bool = True,
    track: bool = True,
) -> dict[str, Any]:
    """Write JSON, CSV, draws and the HTML report under `out/fusion`, and log one MLflow run with `tags`.

    Returns `result.to_dict()` with `files`, `folder`, `report` and `mlflow_run_id`.
    """
    summary: dict[str, Any] = result.to_dict() | {"files": result.files, "jamlab": __version__}
    name = name or (Path(next(iter(result.files))).stem if result.files else "table")
    folder = _folder(out, name, [summary["data_sha256"], summary["settings"], list(result.files.values())])
    write_atomically(folder / "result.json", to_json(summary, indent=2))
    written = [folder / "result.json"]
    written += [write_csv(folder / filename, *table) for filename, table in result_tables(result).items()]
    draws = io.BytesIO()
    arrays: dict[str, Any] = {"format": RESULT_FORMAT, **result.posterior()}
    np.savez(draws, **arrays)
    write_atomically(folder / "draws.npz", draws.getvalue())
    if report:
        from jamlab.fusion.reporting.page import report_page

        written.append(report_page(result).write(folder / "report.html"))
    run_id = None
    if track:
        params = summary["settings"] | {key: summary[key] for key in ("reference", "priors", "data_sha256")}
        params["input_sha256"] = ",".join(result.files.values()) or summary["data_sha256"]
        labels = {"verdict": summary["verdict"]["status"]} if summary["verdict"] else {}
        labels |= {"diagnostics": "passed" if result.trusted else "failed", **result.training_tags, **(tags or {})}
        run_id = _log(out, "fusion", name, params, _metrics(summary), written, labels)
    return summary | {"folder": str(folder), "report": str(written[-1]) if report else None, "mlflow_run_id": run_id}


def save_study(result: StudyResult, out: Path | str = "runs", *, name: str = "design") -> dict[str, Any]:
    """Write study.json and study.csv under `out/fusion`, and log one MLflow run."""
    summary = result.to_dict()
    params = {key: summary[key] for key in ("design", "settings", "repetitions")}
    folder = _folder(out, f"study-{name}", [params, list(result.scores)])
    scores = {method: each.summary() for method, each in result.scores.items()}
    columns = ["method", *next(iter(scores.values()))]
    write_atomically(folder / "study.json", to_json(summary, indent=2))
    write_csv(folder / "study.csv", columns, [[method, *each.values()] for method, each in scores.items()])
    written = [folder / "study.json", folder / "study.csv"]
    run_id = _log(out, "fusion-study", name, params, tracking.flatten(scores), written, {})
    return summary | {"folder": str(folder), "mlflow_run_id": run_id}


def _folder(out: Path | str, name: str, identity: Any) -> Path:
    """Named after everything that decides the content, so that a result can replace only its equal."""
    key = hashlib.sha256(to_json([__version__, identity]).encode()).hexdigest()[:8]
    return tracking.make_output_folder(Path(out) / "fusion" / f"{slug(name)}-{key}")


def _metrics(summary: dict[str, Any]) -> dict[str, float]:
    metrics = tracking.flatten({key: summary[key] for key in ("inflection", "alpha", "beta", "borrowed_trials", "auc")})
    metrics |= {key: summary["diagnostics"][key] for key in ("r_hat", "ess")}
    metrics["required_level"] = summary["required_level"]["sir"]
    return {key: value for key, value in metrics.items() if value is not None}


def _log(out: Path | str, *run: Any) -> str | None:
    """The files are already safe, so a tracking server that is down costs only the run."""
    from mlflow.exceptions import MlflowException

    try:
        return tracking.connect(out).log_run(*run)
    except MlflowException as error:
        warnings.warn(f"the result is saved, but MLflow did not take it: {error.message[:200]}", stacklevel=3)
        return None
