"""Running a fixed list of trials: a grid, or the finalists of a search."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.store.trial_folder import ENDED, TrialFolder
from jamlab.runtime.ray_session import start_ray

if TYPE_CHECKING:
    from jamlab.experiments.run.jobs import Job


def run_stage(
    resolver: Resolver,
    specs: Sequence[TrialSpec],
    sweep: SweepFolder,
    monitor: Monitor,
    stage: str,
    address: str | None = None,
) -> None:
    """Run each of these trials that has not ended. With none left, Ray is not even started."""
    folders = sweep.prepare(specs, resolver.code)
    sweep.update(experiment=resolver.experiment.model_dump(), **{stage: [folder.path.name for folder in folders]})
    missing = []
    for folder in folders:
        if folder.record()["status"] in ENDED:
            monitor.watch(folder)
        else:
            missing.append(folder)
    if missing:
        start_ray(address, importing="ray.tune")
        from jamlab.experiments.run.tuner import TuneRunner

        runner = TuneRunner(resolver, sweep.path, monitor, specs)
        runner.run(_Listed(missing))


class _Listed:
    """One job for each trial."""

    def __init__(self, folders: Sequence[TrialFolder]) -> None:
        self._folders = folders

    def jobs(self) -> Iterator["Job"]:
        from jamlab.experiments.run.jobs import Job

        return (Job([folder]) for folder in self._folders)

    def ended(self, job: "Job") -> None:
        pass
