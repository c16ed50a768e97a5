"""Running one trial: train, score, checkpoint, and carry on from the last checkpoint."""

import errno
import functools
import importlib.metadata
import math
import platform
import time
import traceback
from typing import Any

import threadpoolctl

from jamlab import __version__
from jamlab.algorithms.policies import POLICY_FILE
from jamlab.errors import InputError, RunError
from jamlab.experiments.run.building import build_trainee
from jamlab.experiments.run.scoring import final_entries, score_point
from jamlab.experiments.spec.imports import imports_of
from jamlab.experiments.statistics import steps_to_converge
from jamlab.experiments.store.trial_folder import ENDED, FAILED, FINISHED, RUNNING, TrialFolder
from jamlab.files import slug, write_atomically

CHECKPOINT_SECONDS = 2.0
CHECKPOINT_SHARE = 0.03  # large states are saved less often, so that saving takes about this share of the time
STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


def run_trial(
    folder: TrialFolder, until: int | None = None, gpus_per_trial: float = 0, checkpoint_seconds: float | None = None
) -> dict[str, Any]:
    """Train to step `until`, or to the end, and return the record.

    A failure is recorded, not raised. Only a storage fault raises, since it would fail every trial.
    """
    record = folder.record()
    if record["status"] in ENDED or record["env_steps"] >= (until or math.inf):
        return record
    trial = _Trial(folder, record)
    try:
        with _thread_pools().limit(limits=1):
            trial.run(until, gpus_per_trial, checkpoint_seconds)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in STORAGE_ERRORS:
            raise
        expected = isinstance(error, RunError | InputError)
        trial.record |= {"status": FAILED, "error": str(error) if expected else f"{type(error).__name__}: {error}"}
        write_atomically(folder.path / "error.txt", traceback.format_exc())
        folder.write_record(trial.record)
    return trial.record


class _Trial:
    def __init__(self, folder: TrialFolder, record: dict[str, Any]) -> None:
        self.folder, self.spec, self.record = folder, folder.spec(), record
        # MLflow drops a repeated point only if its time matches, so steps that are run again keep theirs.
        self._times = {row["step"]: row["time"] for row in record["curve"]}

    def run(self, until: int | None, gpus: float, checkpoint_seconds: float | None) -> None:
        spec = self.spec
        self.trainee = build_trainee(spec, gpus)
        try:
            if state := self.folder.state():
                self.trainee.set_state(state["trainee"])
                self.record = state["record"]
            else:
                self.record |= {"curve": [], "train_seconds": 0.0}
                self._add_point({}, final=False)
            self.record |= {"status": RUNNING, "host": platform.node(), "versions": _versions()}
            self._train(min(until or spec.steps, spec.steps), checkpoint_seconds)
        finally:
            self.trainee.stop()

    def _train(self, until: int, checkpoint_seconds: float | None) -> None:
        spec, trainee = self.spec, self.trainee
        saved_at, cost = time.monotonic(), 0.0
        while trainee.env_steps < until:
            pause = (
                max(CHECKPOINT_SECONDS, cost / CHECKPOINT_SHARE) if checkpoint_seconds is None else checkpoint_seconds
            )
            if (started := time.monotonic()) >= saved_at + pause:
                self._checkpoint()
                cost = time.monotonic() - started
                saved_at = started = time.monotonic()
            curves = trainee.train_until(
                min((trainee.env_steps // spec.score_every + 1) * spec.score_every, spec.steps)
            )
            self.record["train_seconds"] += time.monotonic() - started
            self._add_point(curves, final=trainee.env_steps >= spec.steps)
        self._checkpoint()

    def _add_point(self, curves: dict[str, float], final: bool) -> None:
        step, policy = self.trainee.env_steps, self.trainee.export_policy()
        scores = score_point(self.spec, policy, final)
        when = self._times.get(step, int(time.time() * 1000))
        self.record["curve"].append({"step": step, "time": when, "updates": self.trainee.updates, **scores, **curves})
        self.record |= {"env_steps": step, "updates": self.trainee.updates}
        if final:
            curve = self.record["curve"]
            scores["steps_to_converge"] = steps_to_converge(
                *zip(*((row["step"], row["return"]) for row in curve), strict=True)
            )
            self.record |= final_entries(self.spec, policy, scores)

    def _checkpoint(self) -> None:
        """The record goes last: whatever it claims is already on disk."""
        spec, policy = self.spec, self.trainee.export_policy()
        self.folder.write_state({"trainee": self.trainee.get_state(), "record": self.record})
        about = {"env": spec.env, "algorithm": spec.algorithm, "seed": spec.seed, "trial": spec.key}
        policy.save(
            self.folder.path / POLICY_FILE,
            about | {"env_steps": self.trainee.env_steps, "imports": imports_of(spec.env["id"])},
        )
        for name, text in policy.attachments().items():
            write_atomically(self.folder.path / slug(name), text)
        if self.trainee.env_steps >= spec.steps:
            self.record["status"] = FINISHED
            (self.folder.path / "error.txt").unlink(missing_ok=True)
        self.folder.write_record(self.record)


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    """A trial gets one thread: small products gain nothing from more, and results do not depend on the cores."""
    return threadpoolctl.ThreadpoolController()


@functools.cache
def _versions() -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in ("ray", "torch", "gymnasium", "numpy", "mlflow")}
    return {"jamlab": __version__, "python": platform.python_version(), **packages}
