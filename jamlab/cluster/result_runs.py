"""Bringing home the MLflow runs of fusions, studies and reproductions, which no folder can rebuild."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from jamlab.cluster.connection import Connection
from jamlab.tracking import connection
from jamlab.tracking.database import ARTIFACTS, DATABASE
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
