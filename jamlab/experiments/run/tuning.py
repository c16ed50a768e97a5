"""Running jobs on Ray Tune, quietly and with actors reused."""

import logging
import math
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray import tune

from jamlab.errors import InputError, RunError
from jamlab.experiments.run.building import remote_actors
from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.run.worker import TrialWorker
from jamlab.experiments.spec.imports import pack_registrations
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.trial_folder import ENDED, FAILED, STOPPED, TrialFolder
from jamlab.runtime.cluster import probe_nodes
from jamlab.runtime.ray_session import environment, is_private

# Tune restarts a running job whose worker died, but gives up on one that was just being handed to that worker.
ROUNDS = 3


class TuneRunner:
    """Runs the trial folders under `root`. A job's config is `{"trials": folder names joined by "/"}`."""

    def __init__(self, resolver: Resolver, root: Path, monitor: Monitor, specs: Sequence[TrialSpec]) -> None:
        """`specs` need only cover the environments and the greatest number of env runners."""
        self._root, self._monitor = root, monitor
        gpus = resolver.experiment.gpus_per_trial
        runners = max(map(remote_actors, specs))
        require_resources(1 + runners, gpus)
        for node in [] if is_private() else probe_nodes(root.parent):
            if node["problem"]:
                raise InputError(f"host {node['host']} {node['problem']}")
        self.slots = max(1, int(ray.cluster_resources().get("CPU", 1)) // (1 + runners))
        self._resources = tune.PlacementGroupFactory([{"CPU": 1, "GPU": gpus}] + [{"CPU": 1}] * runners)
        self._shared = {
            "root": str(root),
            "run_options": resolver.experiment.run_options(),
            "import_paths": resolver.import_paths,
            "working_folder": str(Path.cwd()),
            "registrations": pack_registrations({spec.env["id"] for spec in specs}),
        }

    def run_each(self, folders: Sequence[TrialFolder]) -> None:
        def options() -> dict[str, Any]:
            names = [folder.path.name for folder in folders if folder.record()["status"] not in ENDED]
            return {"config": {"trials": tune.grid_search(names)}}

        # Jobs waiting beyond the free cores are what makes an autoscaling cluster grow.
        self.run(options, [1.0], waiting=self.slots if is_private() else 2 * self.slots + 16)

    def run(self, options: Callable[[], dict[str, Any]], rungs: list[float], waiting: int) -> None:
        """Run Tune with `options()`, and again while trials are left over because their workers died."""
        for _ in range(ROUNDS):
            lost = self._run_once(options(), rungs, waiting)
            if all(folder.record()["status"] in ENDED for folder in lost):
                return
        for folder in lost:
            folder.end_early(FAILED, error=f"its worker died in each of {ROUNDS} rounds: a crash, or too little memory")
            self._monitor.watch(folder)

    def _run_once(self, tune_options: dict[str, Any], rungs: list[float], waiting: int) -> list[TrialFolder]:
        events = _Events(self._root, self._monitor)
        worker = tune.with_parameters(TrialWorker, shared=self._shared | {"rungs": rungs})
        # Tune's own files are not needed afterwards, but on a cluster every node must reach them.
        storage = Path(tempfile.mkdtemp(prefix=".tune-", dir=None if is_private() else self._root.parent))
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        try:
            with environment(
                TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
                TUNE_DISABLE_SIGINT_HANDLER="1",
                TUNE_GLOBAL_CHECKPOINT_S=str(10**9),
                TUNE_MAX_PENDING_TRIALS_PG=str(waiting),
                RAY_AIR_NEW_OUTPUT="0",
            ):
                tune.run(
                    worker,
                    name=storage.name.lstrip("."),
                    resources_per_trial=self._resources,
                    storage_path=str(storage),
                    trial_dirname_creator=lambda trial: trial.trial_id,
                    reuse_actors=True,
                    max_failures=1,
                    raise_on_failed_trial=False,
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    callbacks=[events],
                    stop=_StopOnStorageProblem(),
                    verbose=0,
                    **tune_options,
                )
        finally:
            shutil.rmtree(storage, ignore_errors=True)
        if events.storage_problem:
            raise RunError(f"{events.storage_problem}. Finished work is kept: mend that and run the same command")
        return events.lost


def require_resources(cpus: int, gpus: float) -> None:
    """A private Ray cannot grow, so a trial that does not fit would wait for ever."""
    available = ray.cluster_resources()
    for kind, needed in (("CPU", cpus), ("GPU", gpus)):
        if is_private() and needed > available.get(kind, 0):
            setting = "gpus_per_trial" if kind == "GPU" else "algorithm.env_runners"
            raise InputError(
                f"{setting}: a trial needs {needed:g} {kind}, and this machine has {available.get(kind, 0):g}"
            )


class _Events(tune.Callback):
    def __init__(self, root: Path, monitor: Monitor) -> None:
        self._root, self._monitor = root, monitor
        self.storage_problem: str | None = None
        self.lost: list[TrialFolder] = []

    def _folders(self, trial: Any) -> list[TrialFolder]:
        return [TrialFolder(self._root / name) for name in trial.config["trials"].split("/")]

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        for folder in self._folders(trial):
            self._monitor.watch(folder)

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any) -> None:
        self.storage_problem = self.storage_problem or result.get("storage_problem")
        if result["done"] and result["rung"] < 1 and not math.isnan(result["score"]):
            for folder in self._folders(trial):
                folder.end_early(STOPPED, rung=result["rung"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.lost += self._folders(trial)


class _StopOnStorageProblem(tune.Stopper):
    stopped = False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.stopped = self.stopped or "storage_problem" in result
        return False

    def stop_all(self) -> bool:
        return self.stopped
