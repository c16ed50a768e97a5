"""What `jamlab cluster` runs on the head, as `python -m jamlab.cluster.head VERB`. Each answer is a line of JSON."""

import io
import json
import os
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jamlab.cluster.jobs import Job
from jamlab.errors import InputError
from jamlab.files import to_json, user_path
from jamlab.packing import unpack
from jamlab.runtime.hosts import other_source


def start() -> dict[str, Any]:
    """Start a job. Standard input has the request on one line, and then the working folder."""
    request = json.loads(sys.stdin.buffer.readline())
    archive = io.BytesIO(sys.stdin.buffer.read())
    problem = other_source(request["source"])
    if problem:
        raise InputError(f"the head {problem}, and restarts Ray there")
    folder = Path.home() / "jamlab/work" / request["folder"]
    unpack(zipfile.ZipFile(archive), folder)
    variables = {"RAY_ADDRESS": "auto", **request["variables"]}
    return Job.start(request["arguments"], folder, variables).summary()


def status() -> dict[str, Any]:
    """The jobs, and what the head's output folder holds."""
    from jamlab import experiments

    out = _out()
    sweeps = experiments.status(out) if out.is_dir() else []
    folders = sorted(path.name for path in out.glob("[!.]*/"))
    return {"jobs": [job.summary() for job in Job.all()], "sweeps": sweeps, "out": str(out), "folders": folders}


def results() -> dict[str, Any]:
    """The MLflow runs that no folder can rebuild."""
    from jamlab.cluster.results import describe_result_runs

    return {"runs": describe_result_runs(_out())}


def job(number: str = "") -> dict[str, Any]:
    """One job's summary; by default the latest's."""
    return Job.find(int(number) if number else None).summary()


def stop(*numbers: str) -> dict[str, Any]:
    """Stop these jobs, or without numbers all."""
    jobs = [Job.find(int(number)) for number in numbers] if numbers else Job.all()
    for job in jobs:
        job.stop()
    return {"jobs": [job.summary() for job in jobs]}


def _out() -> Path:
    return user_path(os.environ["JAMLAB_OUT"])


def main(verb: str, *arguments: str) -> None:
    """Answer one call. `follow` prints a job's output in place of an answer."""
    if verb == "follow":
        sys.exit(Job.find(int(arguments[0])).follow())
    try:
        answer = _VERBS[verb](*arguments)
    except InputError as error:
        answer = {"refusal": str(error)}
    print(f"\n{to_json(answer)}")  # on a line of its own, whatever was printed before


_VERBS: dict[str, Callable[..., dict[str, Any]]] = {
    "start": start,
    "status": status,
    "results": results,
    "job": job,
    "stop": stop,
}

if __name__ == "__main__":
    main(*sys.argv[1:])
