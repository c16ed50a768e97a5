"""Bringing the head's results home, into an output folder that may hold others.

Bringing home the MLflow runs of fusions, studies and reproductions, which no folder can rebuild.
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


def described(out: Path) -> list[dict[str, Any]]:
    """On the head: each finished one in its own store. With a tracking server there is nothing to carry."""
    if connection.named_store() or not (out / DATABASE).exists():
        return []
    client, found = connection.connect(out).client, []
    for experiment in connection.pages(client.search_experiments):
        condition = f"tags.`{RESULT_TAG}` != '' AND attributes.status = 'FINISHED'"
        for run in connection.pages(partial(client.search_runs, [experiment.experiment_id], condition)):
            info, data = run.info, run.data
            points = (point for name in data.metrics for point in client.get_metric_history(info.run_id, name))
            found.append(
                {
                    "experiment": experiment.name,
                    "name": info.run_name,
                    "times": [info.start_time, info.end_time],
                    "tags": data.tags,
                    "params": data.params,
                    "points": [(each.key, each.value, each.timestamp, each.step) for each in points],
                    "files": info.artifact_uri.rpartition(f"/{ARTIFACTS}/")[2],
                }
            )
    return found


def enter(head: Connection, head_out: str, out: Path) -> None:
    """At home: log those that this store lacks."""
    if not (runs := head.ask("results")["runs"]):
        return
    tracker = connection.connect(out)
    for given in runs:
        place, key = tracker.experiment(given["experiment"]), {RESULT_TAG: given["tags"][RESULT_TAG]}
        start, end = given["times"]
        run = next(tracker.search(key, place), None) or tracker.start_run(place, given["name"], given["tags"], start)
        if run.status != "FINISHED":
            tracker.log(run, given["params"], map(tuple, given["points"]))
            with tempfile.TemporaryDirectory() as scratch:
                only = [f"--include=/{given['files']}/**", "--include=*/", "--exclude=*"]
                head.download(f"{head_out}/{ARTIFACTS}", Path(scratch), only)
                if (files := Path(scratch, given["files"])).is_dir():
                    tracker.files(run.location).log_artifacts(str(files))
            tracker.set_status(run, "FINISHED", end)


_INDEXES = (RECORD, f"*{MANIFEST}")  # they say what else is there
_OF_THE_HEAD = (RUN_ID, LOCK, OPEN_RUNS, "*.draft")


class Fetched(TypedDict):
    out: str
    fetched: list[str]
    running: list[str]  # fetched as far as they had got, and not yet in MLflow
    refused: list[str]  # a folder of that name here holds another run, or is in use


def fetch(head: Connection, out: Path, names: Sequence[str] = ()) -> Fetched:
    """Copy these folders of the head's output folder, or all, and enter them in this machine's MLflow."""
    found = head.ask("status")
    offered = [name for name in found["folders"] if name != ARTIFACTS]
    for name in (wanted := [Path(name).name for name in names] or offered):
        if name not in offered:
            raise InputError(unknown("folder on the head", name, offered))
    if not wanted:
        raise InputError(f"the head has no results in {found['out']}")
    out = make_output_folder(out)
    # A sweep may be running. Its indexes are read first and put in place last, so whatever they claim has arrived.
    with tempfile.TemporaryDirectory() as scratch:
        indexes = [*(f"--include={name}" for name in (*_INDEXES, "*/")), "--exclude=*"]
        head.download(found["out"], Path(scratch), [*_only(wanted), *indexes])
        refused = [sweep.path.name for sweep in sweeps_in(Path(scratch)) if _clashes(sweep, out / sweep.path.name)]
        wanted = [name for name in wanted if name not in refused]
        for number, name in enumerate(wanted, 1):
            print(f"{number}/{len(wanted)} {name}", file=sys.stderr)
            rest = [f"--exclude={pattern}" for pattern in (*_INDEXES, *_OF_THE_HEAD)]
            head.download(found["out"], out, [*_only([name]), *rest])
            rsync(_only([name]), f"{scratch}/", out)
    running = [Path(sweep["folder"]).name for sweep in found["sweeps"] if sweep["state"] == "running"]
    # The best policy becomes an MLflow model, whose signature comes from the environment: perhaps the user's own.
    named = [Path(word) for job in found["jobs"] for word in job["command"] if word.endswith((".yaml", ".yml"))]
    look_in([*(path.resolve().parent for path in named if path.is_file()), Path.cwd()])
    for sweep in sweeps_in(out):
        if sweep.path.name in wanted and sweep.path.name not in running:
            print(f"Entering {sweep.path.name} in MLflow", file=sys.stderr)
            with sweep.claim():
                if "experiment" in sweep.manifest:
                    republish(sweep)
    if set(wanted) - {sweep.path.name for sweep in sweeps_in(out)}:
        enter(head, found["out"], out)
    return {"out": str(out), "fetched": wanted, "running": [n for n in running if n in wanted], "refused": refused}


def _only(names: Sequence[str]) -> list[str]:
    """rsync's rules for these top folders. The rules after them decide about what is inside."""
    literal = (re.sub(r"([*?[\\])", r"\\\1", name) if re.search(r"[*?[]", name) else name for name in names)
    return [*(f"--include=/{name}/" for name in literal), "--exclude=/*"]


def _clashes(theirs: SweepFolder, path: Path) -> bool:
    ours = SweepFolder(path)
    if not sweeps_in(path):
        return False
    with suppress(InputError, FileNotFoundError):  # then the ids differ
        ours.read()
        theirs.read()
    return ours.manifest["id"] != theirs.manifest["id"] or ours.is_running()
