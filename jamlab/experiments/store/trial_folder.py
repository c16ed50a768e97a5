"""A trial on disk. These files, not Tune's or MLflow's, are the truth about it."""

import json
import pickle
from pathlib import Path
from typing import Any

from jamlab.errors import InputError
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.files import remove_drafts, replacing, require_format, to_json, write_atomically

TRIAL_FORMAT = 1
PENDING, RUNNING, FINISHED, FAILED, STOPPED = "pending", "running", "finished", "failed", "stopped"
ENDED = (FINISHED, FAILED, STOPPED)


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path}: is damaged") from None
    require_format(content.pop("format", None), version, path)
    return content


class TrialFolder:
    """Holds `config.json`, `record.json` (status, curves, scores), `state.pkl`, `policy.npz` and `mlflow.json`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def prepare(self, spec: TrialSpec) -> None:
        """Make the folder ready to run in. A failed trial gets another try."""
        if not (self.path / "config.json").exists():
            self._write("config.json", spec.to_dict(), indent=1)
        remove_drafts(self.path)
        if (record := self.record())["status"] == FAILED:
            self.write_record(record | {"status": RUNNING, "error": None})

    def spec(self) -> TrialSpec:
        return TrialSpec(**read_versioned(self.path / "config.json", TRIAL_FORMAT))

    def record(self) -> dict[str, Any]:
        try:
            return read_versioned(self.path / "record.json", TRIAL_FORMAT)
        except FileNotFoundError:
            return {"status": PENDING, "env_steps": 0, "updates": 0, "train_seconds": 0.0, "curve": [], "scores": {}}

    def write_record(self, record: dict[str, Any]) -> None:
        self._write("record.json", record)

    def end_early(self, status: str, **details: Any) -> None:
        """Mark a trial that will not finish, unless it has ended already."""
        if (record := self.record())["status"] not in ENDED:
            self.write_record(record | {"status": status, **details})

    def state(self) -> dict[str, Any] | None:
        path = self.path / "state.pkl"
        if not path.exists():
            return None
        with path.open("rb") as stream:
            require_format(pickle.load(stream), TRIAL_FORMAT, path)
            return pickle.load(stream)

    def write_state(self, state: dict[str, Any]) -> None:
        from ray import cloudpickle

        with replacing(self.path / "state.pkl") as stream:  # streamed, so that a large buffer is not copied again
            pickle.dump(TRIAL_FORMAT, stream)
            cloudpickle.dump(state, stream)

    def run_id(self) -> str | None:
        path = self.path / "mlflow.json"
        return read_versioned(path, TRIAL_FORMAT)["run_id"] if path.exists() else None

    def write_run_id(self, run_id: str) -> None:
        if self.run_id() != run_id:
            self._write("mlflow.json", {"run_id": run_id})

    def summary(self) -> dict[str, Any]:
        """What `--json` prints for a trial."""
        spec, record = self.spec(), self.record()
        return {
            "return": None,
            "optimal_return": None,
            **record["scores"],
            "seed": spec.seed,
            "params": spec.params,
            **{key: record.get(key) for key in ("status", "error", "env_steps", "updates", "train_seconds", "host")},
            "checkpoint": str(self.path),
            "mlflow_run_id": self.run_id(),
        }

    def _write(self, name: str, content: dict[str, Any], indent: int | None = None) -> None:
        write_atomically(self.path / name, to_json({"format": TRIAL_FORMAT, **content}, indent))
