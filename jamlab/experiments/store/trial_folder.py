"""A trial on disk. These files, not Tune's or MLflow's, are the truth about it. Only the driver writes them."""

import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from jamlab.algorithms.policies import POLICY_FILE
from jamlab.errors import DamagedFile
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.formats import FORMAT, read_stored, write_stored
from jamlab.files import content_hash, replacing, require_format, write_atomically

CONFIG, RECORD, STATE, RUN_ID = "config.json", "record.json", "state.pkl", "mlflow.json"
SOURCE, OUTPUT, ERROR = "source.zip", "output.log", "error.txt"
TRIAL_FILES = (POLICY_FILE, STATE, SOURCE, OUTPUT, ERROR, RUN_ID, RECORD, CONFIG)  # beside a policy's attachments
PENDING, RUNNING, FINISHED, FAILED, STOPPED = "pending", "running", "finished", "failed", "stopped"
ENDED = (FINISHED, FAILED, STOPPED)
MAX_OUTPUT_BYTES = 10_000_000


@dataclass
class Update:
    """What a running trial hands over to be stored, after its state."""

    record: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)
    output: bytes = b""  # what it has printed since the last one


def new_record() -> dict[str, Any]:
    return {"status": PENDING, "env_steps": 0, "updates": 0, "train_seconds": 0.0, "curve": [], "scores": {}}


def dump_state(state: dict[str, Any], stream: BinaryIO) -> None:
    """Streamed, so that a large buffer is not copied again."""
    from ray import cloudpickle

    pickle.dump(FORMAT, stream)
    cloudpickle.dump(state, stream)


def load_state(stream: BinaryIO) -> dict[str, Any]:
    try:
        if (version := pickle.load(stream)) == FORMAT:
            return pickle.load(stream)
    except MemoryError:
        raise
    except Exception as error:  # a pickle can raise anything
        raise DamagedFile(f"{type(error).__name__}: {error}") from None
    require_format(version, FORMAT, Path(STATE))
    raise AssertionError


class TrialFolder:
    """Holds `config.json`, `record.json` (status, curves, scores), `state.pkl`, `policy.npz` and what explains them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written: set[str] = set()

    def spec(self) -> TrialSpec:
        deciding = ("env", "algorithm", "steps", "score_every", "seed")
        stored = read_stored(self.path / CONFIG, [*deciding, "params"])
        if "key" not in stored:  # release 0.1.0 worked it out
            stored["key"] = content_hash([stored[name] for name in deciding], 10)
        return TrialSpec(**stored)

    def write_spec(self, spec: TrialSpec) -> None:
        write_stored(self.path / CONFIG, asdict(spec), indent=1)

    def record(self) -> dict[str, Any]:
        try:
            record = read_stored(self.path / RECORD, new_record())
        except FileNotFoundError:
            return new_record()
        if record["status"] == FINISHED and record["scores"].get("return") is None:  # release 0.1.0 let that pass
            record |= {"status": FAILED, "error": "the policy's return was not a finite number"}
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        write_stored(self.path / RECORD, record)

    def end_early(self, status: str, **details: Any) -> None:
        """Mark a trial that will not finish, unless it has ended already."""
        if (record := self.record())["status"] not in ENDED:
            self.write_record(record | {"status": status, **details})

    def state(self) -> dict[str, Any] | None:
        if not (self.path / STATE).exists():
            return None
        with (self.path / STATE).open("rb") as stream:
            return load_state(stream)

    def write_state(self, state: dict[str, Any]) -> None:
        with replacing(self.path / STATE) as stream:
            dump_state(state, stream)

    def store(self, update: Update) -> None:
        """The record goes last: whatever it claims is already on disk."""
        self.log(update.output)
        for name, content in update.files.items():
            write_atomically(self.path / name, content)
        self._written = (self._written or set(self.record().get("files", ()))) | update.files.keys()
        record = update.record | {"files": sorted(self._written)}
        if record["status"] == FINISHED:
            (self.path / ERROR).unlink(missing_ok=True)
            record = record | {"sizes": {name: (self.path / name).stat().st_size for name in (STATE, *update.files)}}
        self.write_record(record)

    def log(self, output: bytes) -> None:
        if output:
            with (self.path / OUTPUT).open("ab") as stream:
                if (room := MAX_OUTPUT_BYTES - stream.tell()) >= 0:
                    stream.write(output[:room] + b"\n[The log ends here, at its limit.]\n" * (len(output) > room))

    def run_id(self) -> str | None:
        """Of its MLflow run. The file is a copy of what MLflow knows, so a damaged one counts as none."""
        try:
            return read_stored(self.path / RUN_ID, ["run_id"])["run_id"]
        except (FileNotFoundError, DamagedFile):
            return None

    def write_run_id(self, run_id: str) -> None:
        if self.run_id() != run_id:
            write_stored(self.path / RUN_ID, {"run_id": run_id})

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
            "loss_way": record.get("loss_way"),
            **{key: made_with(record)[-1].get(key) for key in ("code", "git_commit")},
            "algorithm_version": ", ".join(algorithm_versions(record)) or None,
            "checkpoint": str(self.path),
            "mlflow_run_id": self.run_id(),
        }


def flat_scores(scores: dict[str, Any]) -> dict[str, Any]:
    """With each of the `evaluations` as `NAME.return` and so on: columns of a table, or MLflow's metrics."""
    named = scores.get("evaluations", {}).items()
    held_out = {f"{name}.{key}": value for name, each in named for key, value in each.items()}
    return {key: value for key, value in scores.items() if key != "evaluations"} | held_out


def made_with(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The code that trained a trial: one entry, and one more each time that it was resumed with other code."""
    return record.get("made_with") or [{"algorithm_version": record.get("versions", {}).get("jamlab")}]


def algorithm_versions(record: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(filter(None, (each["algorithm_version"] for each in made_with(record)))))
