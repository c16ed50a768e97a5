"""Running jobs on Ray Tune, quietly and with actors reused."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune

from jamlab.errors import InputError, RunError
from jamlab.experiments.run.algorithm_factory import remote_actors
from jamlab.experiments.run.code_transfer import admit_readings, prepare_host, shipped
from jamlab.experiments.run.jobs import Dispatcher, JobSource
from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.run.worker import TrialWorker
from jamlab.experiments.spec.code.modules import packages_used
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.spec.user_modules import pack_registrations
from jamlab.runtime import ray_internals
from jamlab.runtime.capacity import Need, WaitNotice
from jamlab.runtime.hosts import HostCheck
from jamlab.runtime.ray_session import environment, is_private, scratch_folder

HOSTS_SECONDS = 5.0


class TuneRunner:
    """Runs the jobs of the sweep in `folder`."""

    def __init__(self, resolver: Resolver, folder: Path, monitor: Monitor, specs: Sequence[TrialSpec]) -> None:
        """`specs` need only cover the environments and the greatest number of remote actors."""
        self._resolver, self._folder, self._monitor = resolver, folder, monitor
        gpus, actors = resolver.experiment.gpus_per_trial, max(map(remote_actors, specs))
        require_resources(1 + actors, gpus)
        self._need = Need(gpus, actors)
        self.slots, self._counted = self._need.slots(), time.monotonic()
        self._resources = tune.PlacementGroupFactory([{"CPU": 1, "GPU": gpus}] + [{"CPU": 1}] * actors)
        self._shared = {
            "run_options": resolver.experiment.run_options(),
            "registrations": pack_registrations({spec.env["id"] for spec in specs}),
        }

    def at_once(self) -> int:
        """How many jobs a search should have out now. Each one more is suggested with less knowledge."""
        if is_private():
            return self.slots
        if time.monotonic() > self._counted + 1:
            self.slots, self._counted = self._need.slots(), time.monotonic()
        return self.slots + max(1, self.slots // 4)  # only jobs that wait make an autoscaling cluster grow

    def run(self, source: JobSource, rungs: Sequence[float] = (1.0,), scheduler: Any = None) -> None:
        """Run every job of `source`."""
        code, on_cluster = self._resolver.code, not is_private()
        inputs = self._resolver.inputs
        bundle, contents = code.bundle(self._resolver.import_paths, on_cluster, inputs.unlisted_files())
        with shipped(replace(bundle, spread=bool(self._need.actors)), contents, inputs) as key:
            hosts = HostCheck(packages_used(code.modules.values()) if on_cluster else (), partial(prepare_host, key))
            hosts.require()
            self._monitor.publisher.import_ahead()
            dispatcher = Dispatcher(source, list(rungs), self._resolver, self._monitor)
            notice = WaitNotice("trial", "run", self._need)
            events = _Events(dispatcher, hosts, notice, partial(admit_readings, key, inputs))
            self._tune(dispatcher, events, rungs, scheduler)

    def _tune(self, dispatcher: Dispatcher, events: "_Events", rungs: Sequence[float], scheduler: Any) -> None:
        waiting = self.slots if is_private() else 2 * self.slots + 16
        # Tune's own files are not needed afterwards. It takes no checkpoints, so no other host need reach them.
        storage = Path(tempfile.mkdtemp(prefix=".tune-", dir=scratch_folder()))
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        try:
            with (
                ray_internals.without_callback_statistics(),
                environment(
                    TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
                    TUNE_DISABLE_SIGINT_HANDLER="1",
                    TUNE_DISABLE_STRICT_METRIC_CHECKING="1",  # only a result at a rung has a score
                    TUNE_GLOBAL_CHECKPOINT_S=str(10**9),
                    TUNE_MAX_PENDING_TRIALS_PG=str(waiting),
                    RAY_AIR_NEW_OUTPUT="0",
                ),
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

    def __init__(self, dispatcher: Dispatcher, hosts: HostCheck, notice: WaitNotice, admit: Callable[[], None]) -> None:
        self._admit = admit
        self._dispatcher, self._hosts, self._vigil = dispatcher, hosts, notice
        self._hosts_seen = time.monotonic()
        self.problem: Exception | None = None

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        self._tell(self._vigil.look, self._dispatcher.is_busy())
        if time.monotonic() > self._hosts_seen + HOSTS_SECONDS:  # to say in good time that one has left
            self._hosts_seen = time.monotonic()
            self._tell(self._hosts.require)

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._tell(self._hosts.require)  # a host that has joined is examined before any of its results is stored
        self._tell(self._dispatcher.started, trial.trial_id)

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any) -> None:
        self._tell(self._admit)
        self._tell(self._dispatcher.received, trial.trial_id, result)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._tell(self._hosts.require)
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
