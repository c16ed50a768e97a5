"""Reproduce a paper: run its studies, and set each published figure beside ours.

Each paper is a module here with one function, `run(job: Job) -> Findings`.
"""

import importlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jamlab import __version__
from jamlab.errors import InputError, RunError
from jamlab.experiments.sweeping import sweep
from jamlab.files import content_hash, require_format, to_json, write_atomically
from jamlab.reproduction.claims import write_report
from jamlab.runtime import tracking
from jamlab.settings import normal_key, unknown

PAPERS = ("mode-decision", "uav-network", "fusion")
STEP_FORMAT = 1


@dataclass(frozen=True)
class Job:
    """What a paper's module is asked to do."""

    out: Path  # holds the MLflow store; give it to sweeps
    folder: Path  # this reproduction's own files
    quick: bool
    address: str | None

    def sweep(self, experiment: str, overrides: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The trials of a shipped experiment. A study is not judged on some of its seeds, so all must finish."""
        trials = sweep(experiment, overrides, out=self.out, address=self.address)["trials"]
        if failed := [trial for trial in trials if trial["return"] is None]:
            raise RunError(f"{len(failed)} trials of {experiment} did not finish; the first: {failed[0]['error']}")
        return trials

    def cached(self, name: str, settings: Mapping[str, Any], compute: Callable[[], Any]) -> Any:
        """The JSON form of `compute()`. It is kept, so a repeated command resumes after the finished steps."""
        key = content_hash([__version__, dict(settings)], 10)
        path = self.folder / "steps" / f"{name}-{key}.json"
        if not path.exists():
            write_atomically(path, to_json({"format": STEP_FORMAT, "settings": dict(settings), "value": compute()}))
        try:
            stored = json.loads(path.read_bytes())
        except ValueError:
            raise InputError(f"{path}: is damaged; delete it to run this step again") from None
        require_format(stored.get("format"), STEP_FORMAT, path)
        return stored["value"]


def reproduce(paper: str, out: Path | str = "runs", quick: bool = False, address: str | None = None) -> dict[str, Any]:
    """Run or resume a paper's studies. Returns the claims with their verdicts, and where the report is."""
    name = normal_key(paper).replace("_", "-")
    if name not in PAPERS:
        raise InputError(unknown("paper", paper, PAPERS))
    out = tracking.make_output_folder(out)
    job = Job(out, out / "reproduction" / (f"{name}-quick" if quick else name), quick, address)
    findings = importlib.import_module(f"{__name__}.{normal_key(name)}").run(job)
    return write_report(findings, name, job.folder, out, quick)
