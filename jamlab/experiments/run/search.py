"""Searching ranges with Optuna, stopping weak settings with ASHA, and confirming finalists on fresh seeds."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import optuna
from ray.tune.schedulers import ASHAScheduler

from jamlab.experiments.run.grid import run_stage
from jamlab.experiments.run.jobs import Job
from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.run.tuner import TuneRunner
from jamlab.experiments.run.worker import job_score
from jamlab.experiments.spec.experiment import Range, Search
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.groups import group_trials, ranked
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.settings import normal_key

FRESH_SEEDS_FROM = 1_000_000
ASHA_RUNGS = [0.25, 0.5, 1.0]  # shares of `steps`; the better half goes on at each


def run_search(resolver: Resolver, corners: list[TrialSpec], sweep: SweepFolder, monitor: Monitor) -> None:
    """Settings suggested by an earlier command come first. Their scores are read back, not trained again."""
    experiment, search = resolver.experiment, resolver.experiment.search
    assert search
    runner = TuneRunner(resolver, sweep.path, monitor, corners)
    samples = max(search.samples, len(sweep.manifest["suggestions"]))
    monitor.total = samples * len(experiment.seeds) + min(search.finalists, samples) * search.final_seeds
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    source = _Suggestions(resolver, search, sweep, samples, runner.at_once)
    if search.early_stopping:
        asha = ASHAScheduler("rung", "score", "max", max_t=1, grace_period=ASHA_RUNGS[0], reduction_factor=2)
        runner.run(source, ASHA_RUNGS, asha)
    else:
        runner.run(source)

    finalists = [group for group in ranked(group_trials(sweep.folders("trials"))) if len(group.returns)]
    fresh = (seed for seed in itertools.count(FRESH_SEEDS_FROM) if seed not in experiment.seeds)
    seeds = list(itertools.islice(fresh, search.final_seeds))
    specs = [spec for group in finalists[: search.finalists] for spec in resolver.trials(group.params, seeds)]
    run_stage(resolver, specs, sweep, monitor, "finals")


class _Suggestions:
    """Asks Optuna for settings, writes each to the manifest before it runs, and turns it into a job."""

    def __init__(
        self, resolver: Resolver, search: Search, sweep: SweepFolder, samples: int, at_once: Callable[[], int]
    ) -> None:
        self._resolver, self._ranges, self._sweep = resolver, search.ranges, sweep
        self._samples, self._at_once = samples, at_once
        self._points = _in_this_order(sweep.manifest, search)
        # Seeded by progress, or a resumed search would suggest its first settings again.
        sampler = optuna.samplers.TPESampler if search.method == "optuna" else optuna.samplers.RandomSampler
        self._study = optuna.create_study(direction="maximize", sampler=sampler(seed=len(self._points)))
        for point in self._points:
            self._study.enqueue_trial(point)
        self._space = {str(index): _distribution(values) for index, values in enumerate(search.ranges.values())}
        self._running: dict[Job, optuna.Trial] = {}
        self._scores: dict[str, float] = {}  # by the name of each job that has ended
        self._twins: dict[str, list[optuna.Trial]] = {}  # suggestions that repeat a running job

    def jobs(self) -> Iterator[Job | None]:
        listed: dict[str, None] = {}
        seen: set[str] = set()
        for count in range(self._samples):
            while len(self._running) >= self._at_once():
                yield None
            asked = self._study.ask(self._space)
            specs = self._resolver.trials(self._params(asked.params), self._resolver.experiment.seeds)
            self._points += [asked.params] * (count >= len(self._points))
            if repeated := specs[0].key in seen:  # a setting runs once, however often it is suggested
                self._twins.setdefault(specs[0].key, []).append(asked)
            else:
                seen.add(specs[0].key)
                job = Job(self._sweep.prepare(specs, self._resolver.code), specs[0].key)
                listed |= dict.fromkeys(folder.path.name for folder in job.folders)
                self._running[job] = asked
            experiment = self._resolver.experiment.model_dump()
            self._sweep.update(experiment=experiment, suggestions=self._points, trials=list(listed), finals=[])
            if repeated:
                self._tell_twins(specs[0].key)
            else:
                yield job

    def ended(self, job: Job) -> None:
        records = [folder.record() for folder in job.folders]
        self._scores[job.name] = job_score(records, job.folders[0].spec().steps, job.rung or 1.0)
        self._study.tell(self._running.pop(job), self._scores[job.name])
        self._tell_twins(job.name)

    def _tell_twins(self, name: str) -> None:
        for twin in self._twins.pop(name, []) if name in self._scores else []:
            self._study.tell(twin, self._scores[name])

    def _params(self, point: dict[str, Any]) -> dict[str, Any]:
        return {
            key: values[drawn] if isinstance(values, list) else drawn if values.integer else _rounded(drawn, values)
            for (key, values), drawn in zip(self._ranges.items(), map(point.__getitem__, self._space), strict=True)
        }


def _in_this_order(manifest: dict[str, Any], search: Search) -> list[dict[str, Any]]:
    """The stored suggestions. They number the ranges, which the experiment may now list in another order."""
    if not manifest["suggestions"]:
        return []
    stored = list(map(normal_key, manifest["experiment"]["search"]["ranges"]))
    places = [str(stored.index(normal_key(key))) for key in search.ranges]
    return [{str(index): point[place] for index, place in enumerate(places)} for point in manifest["suggestions"]]


def _distribution(values: Range | list[Any]) -> optuna.distributions.BaseDistribution:
    if isinstance(values, list):  # by position, since Optuna takes only plain values as choices
        return optuna.distributions.CategoricalDistribution(range(len(values)))
    if values.integer:
        return optuna.distributions.IntDistribution(int(values.low), int(values.high), log=values.log)
    return optuna.distributions.FloatDistribution(values.low, values.high, log=values.log)


def _rounded(value: float, limits: Range) -> float:
    """Few digits keep names readable; a narrow range keeps as many as it needs."""
    rounded = float(f"{value:.3g}")
    close = abs(rounded - value) <= (limits.high - limits.low) / 100
    return rounded if close and limits.low <= rounded <= limits.high else value
