"""Running jobs on Ray Tune, quietly and with actors reused."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray import tune

from jamlab.errors import InputError, RunError
from jamlab.experiments.run.building import remote_actors
from jamlab.experiments.run.jobs import Dispatcher, JobSource
from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.run.worker import TrialWorker
from jamlab.experiments.spec.imports import pack_registrations
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.runtime.cluster import probe_nodes
from jamlab.runtime.ray_session import environment, is_private, scratch_folder


class TuneRunner:
    """Runs the jobs of the sweep in `folder`."""

    def __init__(self, resolver: Resolver, folder: Path, monitor: Monitor, specs: Sequence[TrialSpec]) -> None:
        """`specs` need only cover the environments and the greatest number of remote actors."""
        self._resolver, self._folder, self._monitor = resolver, folder, monitor
        gpus = resolver.experiment.gpus_per_trial
        actors = max(map(remote_actors, specs))
        require_resources(1 + actors, gpus)
        for node in [] if is_private() else probe_nodes(folder):
            if node["problem"]:
                raise InputError(f"host {node['host']} {node['problem']}")
        self.slots = max(1, int(ray.cluster_resources().get("CPU", 1)) // (1 + actors))
        self._resources = tune.PlacementGroupFactory([{"CPU": 1, "GPU": gpus}] + [{"CPU": 1}] * actors)
        self._shared = {
            "run_options": resolver.experiment.run_options(),
            "import_paths": resolver.import_paths,
            "modules": resolver.code.modules,
            "working_folder": str(Path.cwd()),
            "registrations": pack_registrations({spec.env["id"] for spec in specs}),
        }

    def run(self, source: JobSource, waiting: int, rungs: Sequence[float] = (1.0,), scheduler: Any = None) -> None:
        """Run every job of `source`, with up to `waiting` of them in Tune's queue."""
        dispatcher = Dispatcher(source, list(rungs), self._resolver, self._monitor)
        events = _Events(dispatcher)
        # Tune's own files are not needed afterwards, but on a cluster every node must reach them.
        storage = Path(tempfile.mkdtemp(prefix=".tune-", dir=scratch_folder() if is_private() else self._folder))
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        try:
            with environment(
                TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
                TUNE_DISABLE_SIGINT_HANDLER="1",
                TUNE_DISABLE_STRICT_METRIC_CHECKING="1",  # only a result at a rung has a score
                TUNE_GLOBAL_CHECKPOINT_S=str(10**9),
                TUNE_MAX_PENDING_TRIALS_PG=str(waiting),
                RAY_AIR_NEW_OUTPUT="0",
            ):
                tune.run(
                    tune.with_parameters(TrialWorker, shared=self._shared | {"rungs": list(rungs)}),
                    name=storage.name.lstrip("."),
                    search_alg=dispatcher,
                    scheduler=scheduler,
                    num_samples=-1,
                    resources_per_trial=self._resources,
                    storage_path=str(storage),
                    trial_dirname_creator=lambda trial: trial.trial_id,
                    reuse_actors=True,
                    raise_on_failed_trial=False,
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    callbacks=[events],
                    stop=_StopOnProblem(events),
                    verbose=0,
                )
        except OSError as error:  # from a search's manifest, or from Tune's own files
            events.problem = events.problem or error
        finally:
            shutil.rmtree(storage, ignore_errors=True)
        if isinstance(problem := events.problem, OSError):
            cause = f"cannot use {problem.filename or self._folder}: {problem.strerror}"
            raise RunError(f"{cause}. Finished work is kept: mend that and run the same command")
        if problem:
            raise problem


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
    """Tune would take an error here for one of the trial, so the first is kept, and ends the sweep."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.problem: Exception | None = None

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._tell(self._dispatcher.started, trial.trial_id)

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any) -> None:
        self._tell(self._dispatcher.received, trial.trial_id, result)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._tell(self._dispatcher.died, trial.trial_id)

    def _tell(self, handler: Callable[..., None], *arguments: Any) -> None:
        try:
            if not self.problem:
                handler(*arguments)
        except Exception as error:
            self.problem = error


class _StopOnProblem(tune.Stopper):
    def __init__(self, events: _Events | None = None) -> None:
        self._events = events

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return bool(self._events and self._events.problem)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # Tune saves its stopper, and nothing reads that

    def __deepcopy__(self, memo: Any) -> "_StopOnProblem":
        return self
