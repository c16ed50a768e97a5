"""Reproduce a paper: run its studies, and set each published figure beside ours.

Each paper is a module here with one function, `run(job: Job) -> Findings`.
"""

import importlib
from pathlib import Path

from jamlab.errors import InputError
from jamlab.reproduction.claims import Reproduction, write_report
from jamlab.reproduction.job import Job
from jamlab.runtime import start_ray
from jamlab.settings import normal_key, unknown
from jamlab.tracking import connection

__all__ = ["Reproduction", "reproduce"]

PAPERS = ("mode-decision", "uav-network", "fusion")


def reproduce(paper: str, out: Path | str = "runs", quick: bool = False, address: str | None = None) -> Reproduction:
    """Run or resume a paper's studies.

    Args:
        paper: `mode-decision`, `uav-network` or `fusion`.
        out: The output folder.
        quick: Run a short, underpowered form.
        address: A Ray cluster to join. Without it, a private Ray is started.

    Returns:
        What `jamlab reproduce --json` prints.
    """
    name = normal_key(paper).replace("_", "-")
    if name not in PAPERS:
        raise InputError(unknown("paper", paper, PAPERS))
    out = connection.make_output_folder(out)
    if address:
        start_ray(address)  # before a step that takes no address starts a Ray of its own
    folder_name = f"{name}-quick" if quick else name
    job = Job(out, out / "reproduction" / folder_name, quick, address)
    studies = importlib.import_module(f"{__name__}.{normal_key(name)}")  # each paper has slow imports of its own
    findings = studies.run(job)
    return write_report(findings, name, job.folder, out, quick)
