"""Copying trial folders to MLflow. The driver is the only writer, and any copy may be repeated safely."""

import shutil
import tempfile
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jamlab.experiments.store.trial_folder import ENDED, FAILED, FINISHED, PENDING, STOPPED, TrialFolder
from jamlab.runtime import tracking

_RUN_STATUS = {FINISHED: "FINISHED", FAILED: "FAILED", STOPPED: "KILLED"}
_NOT_ARTIFACTS = ("state.pkl", "record.json", "mlflow.json")


@dataclass
class _Run:
    id: str
    status: str
    params: Collection[str] = ()
    points_sent: int | None = None  # None: not even the parameters, as far as this process knows


class Publisher:
    """One run per trial, under a parent run if `parent_params` is given.

    Runs are found again by their tags, so a crash between any two writes leaves no second run.
    """

    def __init__(self, out: Path, name: str, owner: str, parent_params: dict[str, Any] | None) -> None:
        self._out, self._name, self._owner, self._parent_params = out, name, owner, parent_params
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
                tracker.log(self.parent_id, self._parent_params)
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
        if run is None:
            tags = {"jamlab.owner": self._owner, "jamlab.folder": folder.path.name, "jamlab.trial": spec.key}
            tags |= {f"version.{package}": version for package, version in record.get("versions", {}).items()}
            tags |= {"mlflow.parentRunId": self.parent_id} if self.parent_id else {}
            run = self._runs[folder.path.name] = _Run(
                tracker.start_run(self._experiment_id, spec.name, tags), "RUNNING"
            )
        folder.write_run_id(run.id)
        status = _RUN_STATUS.get(record["status"], "RUNNING")
        if run.status == status and status in ("FINISHED", "KILLED"):
            return
        params = None
        if run.points_sent is None:
            given = {"env": spec.env, "algorithm": spec.algorithm, "steps": spec.steps, "seed": spec.seed}
            # MLflow refuses to change a parameter, and an earlier release may have written it another way.
            params = {key: value for key, value in tracking.flatten(given).items() if key not in run.params}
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

    def finish(self, metrics: Mapping[str, float], files: list[Path], failed: bool) -> None:
        tracker, now = self.connect(), int(time.time() * 1000)
        assert self.parent_id
        tracker.log(self.parent_id, points=[(name, value, now, 0) for name, value in metrics.items()])
        for path in files:
            tracker.client.log_artifact(self.parent_id, str(path))
        tracker.client.set_terminated(self.parent_id, "FAILED" if failed else "FINISHED")

    def _find_runs(self, tracker: tracking.Tracker) -> dict[str, _Run]:
        runs: dict[str, _Run] = {}
        token = None
        while True:
            page = tracker.client.search_runs(
                [self._experiment_id], f"tags.`jamlab.owner` = '{self._owner}'", max_results=500, page_token=token
            )
            for run in page:
                runs[run.data.tags.get("jamlab.folder", "")] = _Run(run.info.run_id, run.info.status, run.data.params)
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
        finals = {key: value for key, value in record["scores"].items() if key not in last}
        rows = [*rows, {"step": last["step"], "time": last["time"], "train_seconds": record["train_seconds"], **finals}]
    return [
        (name, float(value), row["time"], row["step"])
        for row in rows
        for name, value in row.items()
        if name not in ("step", "time") and value is not None and not isinstance(value, bool)
    ]
