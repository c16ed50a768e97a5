"""Bringing the head's results home, into an output folder that may hold others.

Folders come by rsync, and sweeps are then entered in this machine's MLflow from their folders. The runs of fusions,
studies and reproductions cannot be rebuilt that way, so the head describes them and they are logged again here.
"""

import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from jamlab.cluster.connection import Connection, rsync
from jamlab.errors import InputError
from jamlab.experiments.commands.refill_mlflow import republish
from jamlab.experiments.spec.user_modules import look_in
from jamlab.experiments.store.sweep_folder import LOCK, MANIFEST, OPEN_RUNS, SweepFolder, sweeps_in
from jamlab.experiments.store.trial_folder import RECORD, RUN_ID
from jamlab.settings import unknown
from jamlab.tracking import connection
from jamlab.tracking.connection import make_output_folder
from jamlab.tracking.mlflow_db import ARTIFACTS, DATABASE
from jamlab.tracking.result_runs import RESULT_TAG

_INDEXES = (RECORD, f"*{MANIFEST}")  # they say what else is there
_OF_THE_HEAD = (RUN_ID, LOCK, OPEN_RUNS, "*.draft")  # they would be wrong at home


class Fetched(TypedDict):
    """What `fetch` did, by the names of folders."""

    out: str
    fetched: list[str]
    running: list[str]  # fetched as far as they had got, and not yet in MLflow
    refused: list[str]  # a folder of that name here holds another run, or is in use


def fetch(head: Connection, out: Path, names: Sequence[str] = ()) -> Fetched:
    """Copy these folders of the head's output folder, or all, and enter them in this machine's MLflow."""
    status = head.ask("status")
    wanted = _choose(names, status["folders"])
    if not wanted:
        raise InputError(f"the head has no results in {status['out']}")
    out = make_output_folder(out)
    fetched, refused = _copy_folders(head, status["out"], out, wanted)

    running = [Path(sweep["folder"]).name for sweep in status["sweeps"] if sweep["state"] == "running"]
    # The best policy becomes an MLflow model, whose signature comes from the environment: perhaps the user's own.
    look_in([*_experiment_folders(status["jobs"]), Path.cwd()])
    sweeps = sweeps_in(out)
    for sweep in sweeps:
        if sweep.path.name in fetched and sweep.path.name not in running:
            print(f"Entering {sweep.path.name} in MLflow", file=sys.stderr)
            with sweep.claim():
                if "experiment" in sweep.manifest:
                    republish(sweep)
    other_results = set(fetched) - {sweep.path.name for sweep in sweeps}
    if other_results:
        _log_result_runs(head, status["out"], out)
    return {
        "out": str(out),
        "fetched": fetched,
        "running": [name for name in running if name in fetched],
        "refused": refused,
    }


def _choose(names: Sequence[str], on_the_head: Sequence[str]) -> list[str]:
    """The folders that the user named, or else all."""
    offered = [name for name in on_the_head if name != ARTIFACTS]
    if not names:
        return offered
    wanted = [Path(name).name for name in names]
    for name in wanted:
        if name not in offered:
            raise InputError(unknown("folder on the head", name, offered))
    return wanted


def _copy_folders(head: Connection, head_out: str, out: Path, wanted: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the folders that were copied, and those that were refused."""
    only_indexes = [*(f"--include={pattern}" for pattern in _INDEXES), "--include=*/", "--exclude=*"]
    the_rest = [f"--exclude={pattern}" for pattern in (*_INDEXES, *_OF_THE_HEAD)]
    # A sweep may be running. Its indexes are read first and put in place last, so whatever they claim has arrived.
    with tempfile.TemporaryDirectory() as scratch:
        head.download(head_out, Path(scratch), [*_only(wanted), *only_indexes])
        refused = [sweep.path.name for sweep in sweeps_in(Path(scratch)) if _clashes(sweep, out / sweep.path.name)]
        copied = [name for name in wanted if name not in refused]
        for number, name in enumerate(copied, 1):
            print(f"{number}/{len(copied)} {name}", file=sys.stderr)
            head.download(head_out, out, [*_only([name]), *the_rest])
            rsync(_only([name]), f"{scratch}/", out)
    return copied, refused


def _experiment_folders(jobs: Sequence[dict[str, Any]]) -> list[Path]:
    """Where, on this machine, the experiment files of these jobs are."""
    folders = []
    for job in jobs:
        for argument in job["command"]:
            if argument.endswith((".yaml", ".yml")) and Path(argument).is_file():
                folders.append(Path(argument).resolve().parent)
    return folders


def _only(names: Sequence[str]) -> list[str]:
    """rsync's rules for these top folders. The rules after them decide about what is inside."""
    rules = []
    for name in names:
        if re.search(r"[*?[]", name):  # rsync takes a backslash for an escape only in a name with a wildcard
            name = re.sub(r"([*?[\\])", r"\\\1", name)
        rules.append(f"--include=/{name}/")
    return [*rules, "--exclude=/*"]


def _clashes(theirs: SweepFolder, path: Path) -> bool:
    """Whether `path` holds another sweep than the head's, or one that is running."""
    if not sweeps_in(path):
        return False
    ours = SweepFolder(path)
    with suppress(InputError, FileNotFoundError):  # an unread manifest has a fresh id, so then the ids differ
        ours.read()
        theirs.read()
    return ours.manifest["id"] != theirs.manifest["id"] or ours.is_running()


def describe_result_runs(out: Path) -> list[dict[str, Any]]:
    """On the head: each finished run of a single result in its own store. A tracking server leaves nothing to carry."""
    if connection.named_store() or not (out / DATABASE).exists():
        return []
    client = connection.connect(out).client
    condition = f"tags.`{RESULT_TAG}` != '' AND attributes.status = 'FINISHED'"
    descriptions = []
    for experiment in connection.pages(client.search_experiments):
        for run in connection.pages(partial(client.search_runs, [experiment.experiment_id], condition)):
            points = []
            for metric in run.data.metrics:
                history = client.get_metric_history(run.info.run_id, metric)
                points += [(point.key, point.value, point.timestamp, point.step) for point in history]
            descriptions.append(
                {
                    "experiment": experiment.name,
                    "name": run.info.run_name,
                    "times": [run.info.start_time, run.info.end_time],
                    "tags": run.data.tags,
                    "params": run.data.params,
                    "points": points,
                    "files": run.info.artifact_uri.rpartition(f"/{ARTIFACTS}/")[2],
                }
            )
    return descriptions


def _log_result_runs(head: Connection, head_out: str, out: Path) -> None:
    """At home: log each run of `describe_result_runs` that this store lacks, or has only begun."""
    descriptions = head.ask("results")["runs"]
    if not descriptions:
        return
    tracker = connection.connect(out)
    for description in descriptions:
        experiment_id = tracker.experiment(description["experiment"])
        tags = description["tags"]
        start, end = description["times"]
        run = next(tracker.search({RESULT_TAG: tags[RESULT_TAG]}, experiment_id), None)
        if run is None:
            run = tracker.start_run(experiment_id, description["name"], tags, start)
        if run.status == "FINISHED":
            continue
        tracker.log(run, description["params"], map(tuple, description["points"]))
        with tempfile.TemporaryDirectory() as scratch:
            only_its_files = [f"--include=/{description['files']}/**", "--include=*/", "--exclude=*"]
            head.download(f"{head_out}/{ARTIFACTS}", Path(scratch), only_its_files)
            files = Path(scratch, description["files"])
            if files.is_dir():
                tracker.files(run.location).log_artifacts(str(files))
        tracker.set_status(run, "FINISHED", end)
