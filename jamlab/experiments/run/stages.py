"""Running a fixed list of trials: a grid, or the finalists of a search."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.store.trial_folder import ENDED, TrialFolder
from jamlab.runtime.ray_session import is_private, start_ray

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
    for spec, folder in zip(specs, folders, strict=True):
        if folder.record()["status"] in ENDED:
            monitor.watch(folder)
        else:
            missing.append((spec, folder))
    if missing:
        start_ray(address, importing="ray.tune")
        from jamlab.experiments.run.tuning import TuneRunner

        runner = TuneRunner(resolver, sweep.path, monitor, specs)
        runner.run(_Listed(resolver, missing, runner.slots if is_private() else max(runner.slots, 16)))  # it may grow


def share_out(counts: Sequence[int], most: Sequence[int], slots: int) -> list[tuple[int, range]]:
    """Jobs as (setting, places among its trials), for settings with `counts` trials of which `most` go in a job.

    The trials are cut into one equal share for each slot first, so that few settings still keep every core busy.
    Large jobs come first, to leave no core waiting at the end; then the first seeds of every setting.
    """
    total, jobs = sum(counts), []
    cuts = {total * slot // slots for slot in range(slots)}
    for setting, (start, end) in enumerate(itertools.pairwise(itertools.accumulate(counts, initial=0))):
        for first, last in itertools.pairwise(sorted({start, end, *(cut for cut in cuts if start < cut < end)})):
            parts = math.ceil((last - first) / most[setting])
            edges = (first - start + (last - first) * part // parts for part in range(parts + 1))
            jobs += [(setting, range(*pair)) for pair in itertools.pairwise(edges)]
    return sorted(jobs, key=lambda job: (-len(job[1]), job[1].start))


class _Listed:
    def __init__(self, resolver: Resolver, trials: Sequence[tuple[TrialSpec, TrialFolder]], slots: int) -> None:
        settings: dict[str, list[tuple[TrialSpec, TrialFolder]]] = {}
        for trial in trials:
            settings.setdefault(trial[0].settings_text(), []).append(trial)
        seeds = list(settings.values())
        jobs = share_out(list(map(len, seeds)), [resolver.most_in_lockstep(each[0][0]) for each in seeds], slots)
        self._jobs = [[seeds[setting][place][1] for place in places] for setting, places in jobs]

    def jobs(self) -> Iterator["Job"]:
        from jamlab.experiments.run.jobs import Job

        return (Job(folders, lockstep=len(folders)) for folders in self._jobs)

    def ended(self, job: "Job") -> None:
        pass
