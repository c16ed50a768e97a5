"""What Tune runs on a worker."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

from ray import tune

from jamlab.experiments.spec.imports import look_in, unpack_registrations
from jamlab.experiments.statistics import iqm
from jamlab.experiments.store.trial_folder import FAILED, STOPPED, TrialFolder
from jamlab.runtime.collector import collect_rarely

FAILED_SCORE = -1e30  # searches need a number, and only its rank matters


class TrialWorker(tune.Trainable):
    """One job: a trial of a grid, or every seed of a searched setting. Each `step` takes them to the next rung.

    All state is in the trial folders, so a job that Tune starts again simply carries on.
    """

    def setup(self, config: dict[str, Any], shared: dict[str, Any] | None = None) -> None:
        collect_rarely()
        self._shared = shared or {}
        look_in(self._shared["import_paths"])
        with contextlib.suppress(OSError):  # another host may not have the driver's folder
            os.chdir(self._shared["working_folder"])
        unpack_registrations(self._shared["registrations"])
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._folders = [TrialFolder(Path(self._shared["root"]) / name) for name in new_config["trials"].split("/")]
        self._rungs = list(self._shared["rungs"])
        return True

    def step(self) -> dict[str, Any]:
        from jamlab.experiments.run.trial import run_trial  # Torch is imported on workers only

        rung = self._rungs.pop(0)
        try:
            until = math.ceil(rung * self._folders[0].spec().steps)
            records = [run_trial(folder, until, **self._shared["run_options"]) for folder in self._folders]
        except OSError as error:
            problem = f"cannot use {error.filename or self._shared['root']}: {error.strerror}"
            return {"rung": rung, "score": math.nan, "done": True, "storage_problem": problem}
        if any(record["status"] == FAILED for record in records):
            return {"rung": rung, "score": FAILED_SCORE, "done": rung == 1}
        scores = [next(row["return"] for row in record["curve"] if row["step"] >= until) for record in records]
        stopped_here = any(record["status"] == STOPPED and record["rung"] <= rung for record in records)
        return {"rung": rung, "score": float(iqm(scores)), "done": rung == 1 or stopped_here}
