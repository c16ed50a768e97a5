"""A sweep's MLflow runs. They are found again by their tags, so a crash between any two writes leaves no second run."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from jamlab.experiments.spec.experiment import Experiment
from jamlab.experiments.store.sweep_folder import STAGES, SweepFolder
from jamlab.experiments.store.trial_folder import ENDED, FAILED, FINISHED, STOPPED, TrialFolder
from jamlab.experiments.tracking import entries
from jamlab.tracking import connection, descriptions
from jamlab.tracking.connection import Run, Tracker
from jamlab.tracking.result_runs import SWEEP_TAG

OWNER_TAG, FOLDER_TAG, SETTING_TAG = "jamlab.owner", "jamlab.folder", "jamlab.setting"
MISSING_TAG = "jamlab.missing"  # what MLflow still lacks of a trial: `curves`, then `files`, then `nothing`
HOME_TAG = "jamlab.home"  # the host and folder that made a run. A copy of the folder has the same owner
PARENT = ""  # in place of a folder's name
_PARENT_TAG, _COLOUR_TAG = "mlflow.parentRunId", "mlflow.runColor"
_RUN_STATUS = {FINISHED: "FINISHED", FAILED: "FAILED", STOPPED: "KILLED"}


class SweepRuns:
    """One run per trial, under a parent run unless it is a `single` one. For one thread."""

    def __init__(self, sweep: SweepFolder, experiment: Experiment, single: bool) -> None:
        self._sweep, self._experiment, self._single = sweep, experiment, single
        self._owner = {OWNER_TAG: sweep.manifest["id"]}
        self._home = {HOME_TAG: home_of(sweep)}
        self.tracker = connection.connect(sweep.path.parent)
        self._place = self.tracker.experiment(experiment.name)
        self.runs = {run.tags.get(FOLDER_TAG, PARENT): run for run in self.tracker.search(self._owner, self._place)}
        self._colours = {
            run.tags[SETTING_TAG]: run.tags[_COLOUR_TAG]
            for run in self.runs.values()
            if run.tags.keys() >= {SETTING_TAG, _COLOUR_TAG}
        }
        self._doubtful: set[str] = set()
        self._rows_sent: dict[str, int] = {}
        self._reopened = False

    def publish(self, folder: TrialFolder, record: dict[str, Any]) -> Run:
        """Everything but the files."""
        name, spec, tracker = folder.path.name, folder.spec(), self.tracker
        family = {} if self._single else {_PARENT_TAG: self.parent().id} | self._setting_tags(folder)
        with self._checked(name) as run:
            if run and run.tags.get("jamlab.restarted") != record.get("restarted"):
                tracker.client.delete_run(run.id)  # into MLflow's bin: its points are of a training that was lost
                run = None
            if run is None:
                tags = self._owner | self._home | {FOLDER_TAG: name, MISSING_TAG: "curves"}
                tags |= entries.trial_tags(spec, record)
                start = record["curve"][0]["time"] if record["curve"] else None
                run = self.runs[name] = tracker.start_run(self._place, spec.name, tags | family, start)
            folder.write_run_id(run.id)
            status, ended = _RUN_STATUS.get(record["status"], "RUNNING"), record["status"] in ENDED
            if run.status == status != "FAILED" and ended and run.tags.get(MISSING_TAG) != "curves":
                tracker.log(run, entries.trial_params(spec), tags=family)
                return run
            if run.status == "FAILED" and MISSING_TAG not in run.tags and connection.DESCRIPTION in run.tags:
                tracker.client.delete_tag(run.id, connection.DESCRIPTION)  # release 0.1.0 did not mark its own text
            if "FAILED" in (run.status, status):
                tracker.describe(run, [descriptions.lines(record["error"])] if record.get("error") else [])
            params = None if run.id in self._rows_sent else entries.trial_params(spec)
            points = entries.trial_points(record, self._rows_sent.get(run.id, 0))
            tracker.log(run, params, points, family | {MISSING_TAG: "files" if ended else "curves"})
            self._rows_sent[run.id] = len(record["curve"])
            tracker.set_status(run, status, _end(run, record))
            return run

    def parent(self, check: bool = False) -> Run:
        """RUNNING from its first use. With `check`, it is made again if it was deleted since."""
        self._doubtful |= {PARENT} if check else set()
        with self._checked(PARENT) as run:
            own = {SWEEP_TAG: self._sweep.manifest["id"]}
            if run is None:
                name, start = f"sweep {self._sweep.path.name}", min(self._times(), default=None)
                run = self.runs[PARENT] = self.tracker.start_run(
                    self._place, name, self._owner | self._home | own, start
                )
                self._reopened = False
            if not self._reopened:
                varied = ", ".join(sorted(self._experiment.sweep)) or "search"
                self.tracker.log(run, {"folder": self._sweep.path.name, "varied": varied}, tags=own)
                self.tracker.set_status(run, "RUNNING")
                self._reopened = True
            return run

    def adopt(self) -> None:
        """Put every run under the parent, also those of trials that this command did not ask for."""
        for name, run in list(self.runs.items()):
            if name != PARENT and run.tags.get(_PARENT_TAG) != self.parent().id:
                with self._checked(name) as child:
                    if child:
                        self.tracker.log(child, tags={_PARENT_TAG: self.parent().id})

    def close(self, status: str) -> None:
        """Leave no run RUNNING. `status` is the parent's."""
        for name in [name for name, run in self.runs.items() if name != PARENT and run.status == "RUNNING"]:
            folder = TrialFolder(self._sweep.root / name)
            if (record := folder.record())["curve"]:
                with suppress(Exception):  # the run is ended all the same, and its tag says what is missing
                    self.publish(folder, record)
            with self._checked(name) as run:
                if run and run.status == "RUNNING":
                    end_run(self.tracker, run, record)
        with self._checked(PARENT) as run:
            if run:
                self.tracker.set_status(run, status, max([run.start, *self._times()]))

    def are_ended(self) -> bool:
        return not self._doubtful and all(run.status != "RUNNING" for run in self.runs.copy().values())

    @contextmanager
    def _checked(self, name: str) -> Iterator[Run | None]:
        """After an error, a write may or may not have arrived, or the run may be deleted: ask MLflow next time."""
        if name in self._doubtful:
            self._place = self.tracker.experiment(self._experiment.name)
            own = {SWEEP_TAG: self._sweep.manifest["id"]} if name == PARENT else self._owner | {FOLDER_TAG: name}
            known = self.runs.get(name)
            found = self.tracker.search({}, self._place, run_id=known.id) if known else iter(())
            if run := next(found, None) or next(self.tracker.search(own, self._place), None):
                self.runs[name] = run
            else:
                self.runs.pop(name, None)
        self._doubtful.add(name)
        yield self.runs.get(name)
        self._doubtful.remove(name)

    def _setting_tags(self, folder: TrialFolder) -> dict[str, str]:
        setting = entries.setting_name(folder.spec(), self._sweep.manifest["id"])
        return {
            SETTING_TAG: setting,
            _COLOUR_TAG: self._colours.setdefault(setting, entries.colour(len(self._colours))),
        }

    def _times(self) -> Iterator[int]:
        """Of the first and the last point of each trial."""
        for folder in listed_folders(self._sweep):
            curve = folder.record()["curve"]
            yield from (row["time"] for row in curve[:1] + curve[-1:])


def home_of(sweep: SweepFolder) -> str:
    return f"{platform.node()}:{sweep.path.resolve()}"


def end_run(tracker: Tracker, run: Run, record: dict[str, Any]) -> None:
    """End the run of a trial that no longer trains."""
    tracker.set_status(run, _RUN_STATUS.get(record["status"], "KILLED"), _end(run, record))


def listed_folders(sweep: SweepFolder) -> list[TrialFolder]:
    return [folder for stage in STAGES for folder in sweep.folders(stage)]


def _end(run: Run, record: dict[str, Any]) -> int:
    """The run lasts as long as the training did, whenever it was copied and however often it was paused."""
    return run.start + round(1000 * record["train_seconds"])
