"""Copying a sweep's folder to MLflow in the background. The driver is the only writer, and any copy may be repeated."""

import importlib
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from jamlab.algorithms.policies import load_policy
from jamlab.errors import InputError
from jamlab.experiments.spec.experiment import Experiment
from jamlab.experiments.store.sweep_folder import MANIFEST, OPEN_RUNS, SweepFolder
from jamlab.experiments.store.trial_folder import ERROR, FAILED, PENDING, RECORD, RUN_ID, STATE, TrialFolder
from jamlab.experiments.tracking import entries, models
from jamlab.experiments.tracking.outbox import Outbox
from jamlab.experiments.tracking.sweep_runs import MISSING_TAG, PARENT, SweepRuns, listed_folders
from jamlab.files import write_atomically
from jamlab.notices import notify
from jamlab.tracking import connection, descriptions, result_runs
from jamlab.tracking.connection import Run

# How long the end of a command waits for a tracking server, and for a store of files, that is away
SERVER_PATIENCE, FILES_PATIENCE = 60.0, 5.0
INTERRUPT_SECONDS = 15.0  # the most that Ctrl-C waits for runs to be marked
_NOT_ARTIFACTS = shutil.ignore_patterns(".*", "*.damaged*", STATE, RECORD, RUN_ID, MANIFEST, "trials")

Table = tuple[Sequence[str], Sequence[Sequence[str]], Sequence[str]]  # headings, rows and footnotes


class Publisher:
    """Metrics and files have a thread each, so neither waits for the other. Leaving it by an error ends the runs."""

    def __init__(self, sweep: SweepFolder, experiment: Experiment, single: bool) -> None:
        self._sweep, self._experiment, self._single = sweep, experiment, single
        self.parent_id: str | None = None
        self.model_uri: str | None = None

    def __enter__(self) -> Self:
        self._metrics, self._files = Outbox(), Outbox()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._metrics.clear()
        if kind:
            self._metrics.put(PARENT, self._interrupt)
        self._metrics.close(patience=0, timeout=INTERRUPT_SECONDS)
        self._files.clear()
        self._files.close(patience=0, timeout=0)
        if "_runs" in vars(self) and self._runs.are_ended():
            (self._sweep.path / OPEN_RUNS).unlink(missing_ok=True)

    @property
    def waiting(self) -> str:
        """What has failed, and is still to be sent."""
        return "MLflow" if self._metrics.problems else "MLflow's file store" if self._files.problems else ""

    def import_ahead(self) -> None:
        """While Ray's workers start. Later, this would take a core from a trial, or keep the command from ending."""
        names = ["mlflow.pyfunc"]
        if not connection.named_store():
            names.append("mlflow.store.tracking.sqlalchemy_store")
        self._metrics.put("imports", lambda: [*map(importlib.import_module, names)])

    def submit(self, folder: TrialFolder) -> None:
        """Have the trial copied as it will be when its turn comes."""
        self._metrics.put(folder.path.name, partial(self._publish, folder))

    def finish(self, groups: Sequence[Mapping[str, Any]], finding: str, table: Table, model: bool = True) -> None:
        """Have the parent run closed, given what the command prints and the summaries behind it.

        `model` makes one of the best policy, which builds its environment and opens it even if it is a pickle.
        """
        headings, rows, notes = table
        above = map(descriptions.plain, [finding, self._experiment.description or ""])
        blocks = [*above, descriptions.table(headings, rows), *map(descriptions.plain, notes)]
        self._metrics.put(PARENT, partial(self._finish, groups[0], blocks, model))

    def deliver(self) -> list[str]:
        """Wait for all that is left. Returns a warning for what did not arrive."""
        self._metrics.close(SERVER_PATIENCE)
        self._files.close(FILES_PATIENCE)
        return [
            f"MLflow is missing {what} ({next(iter(outbox.problems.values()))}). "
            "They are kept, and the same command sends them."
            for what, outbox in (("results", self._metrics), ("files", self._files))
            if outbox.problems
        ][:1]

    @cached_property
    def _runs(self) -> SweepRuns:
        runs = SweepRuns(self._sweep, self._experiment, self._single)
        write_atomically(self._sweep.path / OPEN_RUNS, connection.store_key(self._sweep.path.parent))
        return runs

    def _publish(self, folder: TrialFolder) -> None:
        if (record := folder.record())["status"] != PENDING:
            run = self._runs.publish(folder, record)
            if run.tags.get(MISSING_TAG) == "files":
                self._files.put(folder.path.name, partial(self._upload_trial, run, folder))

    def _upload_trial(self, run: Run, folder: TrialFolder) -> None:
        store = self._upload(run, folder.path)
        if not (folder.path / ERROR).exists() and ERROR in (each.path for each in store.list_artifacts()):
            store.delete_artifacts(ERROR)
        self._runs.tracker.log(run, tags={MISSING_TAG: "nothing"})

    def _upload(self, run: Run, folder: Path) -> Any:
        with tempfile.TemporaryDirectory() as staging:
            shutil.copytree(folder, staging, ignore=_NOT_ARTIFACTS, dirs_exist_ok=True)
            (store := self._runs.tracker.files(run.location)).log_artifacts(staging)
        return store

    def _finish(self, best: Mapping[str, Any], blocks: list[str], model: bool) -> None:
        runs = self._runs
        parent = runs.parent(check=True)
        self.parent_id = parent.id
        runs.adopt()
        statuses, now = [folder.record()["status"] for folder in listed_folders(self._sweep)], connection.now()
        metrics = entries.sweep_metrics(best, statuses)
        runs.tracker.log(parent, points=[(name, value, now, 0) for name, value in metrics.items()])
        runs.close("FAILED" if FAILED in statuses else "FINISHED")
        self._files.put(PARENT, partial(self._upload, parent, self._sweep.path))
        trial = models.best_trial(self._sweep)
        run = runs.runs.get(trial.path.name) if trial else None

        def describe() -> None:
            links = f"**Best seed of the best setting:** {result_runs.policy_links(runs.tracker, run)}" if run else ""
            runs.tracker.describe(parent, [links, *blocks])

        def log_best(path: Path, run: Run) -> None:
            try:
                self.model_uri = models.log(runs.tracker, path, run, partial(load_policy, path, trusted=True)).model_uri
            except InputError as error:
                notify(f"The best policy is not logged as a model: {error}.")
            describe()

        describe()
        if model and trial and run:
            self._files.put("the best policy", partial(log_best, trial.path, run))

    def _interrupt(self) -> None:
        if "_runs" in vars(self):
            self._runs.close("KILLED")
