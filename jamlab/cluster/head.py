"""What `jamlab cluster` runs on the head, as `python -m jamlab.cluster.head VERB`. Each answer is a line of JSON."""

import io
import json
import os
import sys
import zipfile
from pathlib import Path
from typing import Any

from jamlab.cluster.jobs import Job
from jamlab.cluster.working_folder import unpack
from jamlab.errors import InputError
from jamlab.files import to_json, user_path
from jamlab.runtime.hosts import other_source


def start() -> dict[str, Any]:
    """Standard input has the request on one line, and then the working folder."""
    request, archive = json.loads(sys.stdin.buffer.readline()), io.BytesIO(sys.stdin.buffer.read())
    if problem := other_source(request["source"]):
        raise InputError(f"the head {problem}, and restarts Ray there")
    unpack(zipfile.ZipFile(archive), folder := Path.home() / "jamlab/work" / request["folder"])
    return Job.start(request["arguments"], folder, {"RAY_ADDRESS": "auto", **request["variables"]}).summary()


def status() -> dict[str, Any]:
    from jamlab import experiments

    out = _out()
    sweeps = experiments.status(out) if out.is_dir() else []
    entries = sorted(path.name for path in out.glob("[!.]*/"))
    return {"jobs": [job.summary() for job in Job.all()], "sweeps": sweeps, "out": str(out), "folders": entries}


def results() -> dict[str, Any]:
    from jamlab.cluster.results import described

    return {"runs": described(_out())}


def job(number: str = "") -> dict[str, Any]:
    return Job.find(int(number) if number else None).summary()


def stop(*numbers: str) -> dict[str, Any]:
    """Without numbers, all."""
    jobs = [Job.find(int(number)) for number in numbers] or Job.all()
    for job in jobs:
        job.stop()
    return {"jobs": [job.summary() for job in jobs]}


def _out() -> Path:
    return user_path(os.environ["JAMLAB_OUT"])


def main(verb: str, *arguments: str) -> None:
    if verb == "follow":
        sys.exit(Job.find(int(arguments[0])).follow())
    try:
        answer = _VERBS[verb](*arguments)
    except InputError as error:
        answer = {"refusal": str(error)}
    print(f"\n{to_json(answer)}")


_VERBS: dict[str, Any] = {"start": start, "status": status, "results": results, "job": job, "stop": stop}

if __name__ == "__main__":
    main(*sys.argv[1:])
