"""Copying trial folders to MLflow. The driver is the only writer, and any copy may be repeated safely."""

import shutil
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jamlab.experiments.spec.experiment import Experiment
from jamlab.experiments.store.sweep_folder import STAGES, SweepFolder
from jamlab.experiments.store.trial_folder import (
    ENDED,
    FAILED,
    FINISHED,
    PENDING,
    STOPPED,
    TrialFolder,
    flat_scores,
    made_with,
)
from jamlab.runtime import tracking

_RUN_STATUS = {FINISHED: "FINISHED", FAILED: "FAILED", STOPPED: "KILLED"}
_NOT_ARTIFACTS = ("state.pkl", "record.json", "mlflow.json", "*.damaged*")


@dataclass
class _Run:
    id: str
    status: str
    params: Collection[str] = ()
    restarted: str | None = None  # as in the record that its points came from
    points_sent: int | None = None  # None: not even the parameters, as far as this process knows

    def lacking(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """MLflow refuses to change a parameter, and an earlier command may have spelled it another way."""
        return {key: value for key, value in tracking.flatten(params).items() if key not in self.params}


class Publisher:
    """One run per trial, under a parent run unless it is a `single` one.

    Runs are found again by their tags, so a crash between any two writes leaves no second run.
    """

    def __init__(self, sweep: SweepFolder, experiment: Experiment, single: bool) -> None:
        self._sweep, self._out, self._name, self._owner = (
            sweep,
            sweep.path.parent,
            experiment.name,
            sweep.manifest["id"],
        )
        varied = ", ".join(sorted(experiment.sweep)) or "search"
        self._parent_params = None if single else {"folder": sweep.path.name, "varied": varied}
        self._tracker: tracking.Tracker | None = None
        self._runs: dict[str, _Run] = {}
        self.parent_id: str | None = None

    def connect(self) -> tracking.Tracker:
        if self._tracker is None:
            tracker = tracking.connect(self._out)
            self._experiment_id = tracker.experiment(self._name)
            self._runs = self._find_runs(tracker)
            if self._parent_params is not None:
                if "" not in self._runs:
                    run_id = tracker.start_run(
                        self._experiment_id, f"sweep {self._name}", {"jamlab.owner": self._owner}
                    )
                    self._runs[""] = _Run(run_id, "RUNNING")
                self.parent_id = self._runs[""].id
                tracker.log(self.parent_id, self._runs[""].lacking(self._parent_params))
            self._tracker = tracker
        return self._tracker

    def disconnect(self) -> None:
        """After an error: forget what was sent, and ask the server next time."""
        self._tracker = None

    def publish(self, folder: TrialFolder, record: dict[str, Any]) -> None:
        if record["status"] == PENDING:
            return
        tracker, spec = self.connect(), folder.spec()
        run = self._runs.get(folder.path.name)
        if run and run.restarted != record.get("restarted"):
            tracker.client.delete_run(run.id)  # into MLflow's bin: its points are of a training that was lost
            del self._runs[folder.path.name]
        if folder.path.name not in self._runs:
            run_id = tracker.start_run(self._experiment_id, spec.name, self._tags(folder, record))
            self._runs[folder.path.name] = _Run(run_id, "RUNNING", restarted=record.get("restarted"))
        run = self._runs[folder.path.name]
        folder.write_run_id(run.id)
        status = _RUN_STATUS.get(record["status"], "RUNNING")
        if run.status == status and status in ("FINISHED", "KILLED"):
            return
        params = None
        if run.points_sent is None:
            params = run.lacking({"env": spec.env, "algorithm": spec.algorithm, "steps": spec.steps, "seed": spec.seed})
        tracker.log(run.id, params, _points(record, run.points_sent or 0))
        run.points_sent = len(record["curve"])
        if record["status"] in ENDED:
            self._log_files(tracker, run.id, folder)
            if record.get("error"):
                tracker.client.set_tag(run.id, "mlflow.note.content", record["error"][:4000])
            tracker.client.set_terminated(run.id, status)
        elif run.status != status:
            tracker.client.update_run(run.id, status)
        run.status = status

    def finish(self, groups: Sequence[Mapping[str, Any]], files: list[Path]) -> None:
        """Close the parent run, given the summaries of the closing table."""
        statuses = [folder.record()["status"] for stage in STAGES for folder in self._sweep.folders(stage)]
        metrics = {"trials": len(statuses), "failed_trials": statuses.count(FAILED)}
        metrics |= {"best_iqm": groups[0]["iqm"]} if groups[0]["iqm"] is not None else {}
        for name, scores in groups[0].get("evaluations", {}).items():
            wanted = (key for key in ("iqm", "low", "high", "yardstick_return") if scores[key] is not None)
            metrics |= {f"{name}.best_{key}": scores[key] for key in wanted}
        tracker, now = self.connect(), int(time.time() * 1000)
        assert self.parent_id
        tracker.log(self.parent_id, points=[(name, value, now, 0) for name, value in metrics.items()])
        for path in files:
            tracker.client.log_artifact(self.parent_id, str(path))
        tracker.client.set_terminated(self.parent_id, "FAILED" if FAILED in statuses else "FINISHED")

    def _tags(self, folder: TrialFolder, record: dict[str, Any]) -> dict[str, str]:
        code = made_with(record)[-1]
        tags = {
            "jamlab.owner": self._owner,
            "jamlab.folder": folder.path.name,
            "jamlab.trial": folder.spec().key,
            "jamlab.restarted": record.get("restarted"),
            "jamlab.code": code.get("code"),
            "version.algorithm": code["algorithm_version"],
            "mlflow.source.git.commit": code.get("git_commit"),
            "mlflow.parentRunId": self.parent_id,
        }
        tags |= {f"version.{package}": version for package, version in record.get("versions", {}).items()}
        return {name: value for name, value in tags.items() if value}

    def _find_runs(self, tracker: tracking.Tracker) -> dict[str, _Run]:
        runs: dict[str, _Run] = {}
        token = None
        while True:
            page = tracker.client.search_runs(
                [self._experiment_id], f"tags.`jamlab.owner` = '{self._owner}'", max_results=500, page_token=token
            )
            for run in page:
                found = _Run(run.info.run_id, run.info.status, run.data.params, run.data.tags.get("jamlab.restarted"))
                runs[run.data.tags.get("jamlab.folder", "")] = found
            if not (token := page.token):
                return runs

    @staticmethod
    def _log_files(tracker: tracking.Tracker, run_id: str, folder: TrialFolder) -> None:
        with tempfile.TemporaryDirectory() as staging:
            ignore = shutil.ignore_patterns(".*", *_NOT_ARTIFACTS)
            shutil.copytree(folder.path, staging, ignore=ignore, dirs_exist_ok=True)
            tracker.client.log_artifacts(run_id, staging)


def _points(record: dict[str, Any], first: int) -> list[tracking.Point]:
    rows = record["curve"][first:]
    if record["status"] == FINISHED:
        last = record["curve"][-1]
        finals = {key: value for key, value in flat_scores(record["scores"]).items() if key not in last}
        rows = [*rows, {"step": last["step"], "time": last["time"], "train_seconds": record["train_seconds"], **finals}]
    return [
        (name, float(value), row["time"], row["step"])
        for row in rows
        for name, value in row.items()
        if name not in ("step", "time") and value is not None and not isinstance(value, bool | str)
    ]
