"""What a paper's module is given: sweeps that must finish, and steps that are kept."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jamlab import __version__
from jamlab.errors import InputError, RunError
from jamlab.experiments import sweep
from jamlab.files import content_hash, require_format, to_json, write_atomically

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
        failed = [trial for trial in trials if trial["return"] is None]
        if failed:
            raise RunError(f"{len(failed)} trials of {experiment} did not finish; the first: {failed[0]['error']}")
        return [dict(trial) for trial in trials]

    def cached(self, name: str, settings: Mapping[str, Any], compute: Callable[[], Any]) -> Any:
        """The JSON form of `compute()`. It is kept, so a repeated command resumes after the finished steps."""
        key = content_hash([__version__, dict(settings)], 10)
        path = self.folder / "steps" / f"{name}-{key}.json"
        if not path.exists():
            step = {"format": STEP_FORMAT, "settings": dict(settings), "value": compute()}
            write_atomically(path, to_json(step))
        # Read back even what was just computed, so that a first run and a resumed one get the same types.
        try:
            stored = json.loads(path.read_bytes())
        except ValueError:
            raise InputError(f"{path}: is damaged; delete it to run this step again") from None
        require_format(stored.get("format"), STEP_FORMAT, path)
        return stored["value"]
