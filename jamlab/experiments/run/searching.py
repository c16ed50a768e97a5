"""Searching ranges with Optuna, stopping weak settings with ASHA, and confirming finalists on fresh seeds."""

import itertools
from typing import Any

import optuna
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import ConcurrencyLimiter
from ray.tune.search.optuna import OptunaSearch

from jamlab.experiments.driver import run_stage
from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.run.tuning import TuneRunner
from jamlab.experiments.spec.experiment import Range, Search
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.groups import group_trials, ranked
from jamlab.experiments.store.sweep_folder import SweepFolder

FRESH_SEEDS_FROM = 1_000_000
ASHA_RUNGS = [0.25, 0.5, 1.0]  # shares of `steps`; the better half goes on at each


def run_search(resolver: Resolver, corners: list[TrialSpec], sweep: SweepFolder, monitor: Monitor) -> None:
    """Settings suggested by an earlier command come first. Their scores are read back, not trained again."""
    experiment, search = resolver.experiment, resolver.experiment.search
    assert search
    runner = TuneRunner(resolver, sweep.root, monitor, corners)
    samples = max(search.samples, len(sweep.manifest["suggestions"]))
    monitor.total = samples * len(experiment.seeds) + min(search.finalists, samples) * search.final_seeds
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    def options() -> dict[str, Any]:
        asha = ASHAScheduler("rung", "score", "max", max_t=1, grace_period=ASHA_RUNGS[0], reduction_factor=2)
        return {
            "search_alg": ConcurrencyLimiter(_RecordedSearch(resolver, search, sweep), runner.slots),
            "scheduler": asha if search.early_stopping else None,
            "num_samples": samples,
        }

    runner.run(options, ASHA_RUNGS if search.early_stopping else [1.0], waiting=runner.slots)

    finalists = [group for group in ranked(group_trials(sweep.folders("trials"))) if len(group.returns)]
    fresh = (seed for seed in itertools.count(FRESH_SEEDS_FROM) if seed not in experiment.seeds)
    seeds = list(itertools.islice(fresh, search.final_seeds))
    specs = [spec for group in finalists[: search.finalists] for spec in resolver.trials(group.params, seeds)]
    run_stage(resolver, specs, sweep, monitor, "finals")


class _RecordedSearch(OptunaSearch):
    """Writes each suggestion to the manifest before it runs, and turns it into a job."""

    def __init__(self, resolver: Resolver, search: Search, sweep: SweepFolder) -> None:
        earlier = sweep.manifest["suggestions"]
        # Seeded by progress, or a resumed search would suggest its first settings again.
        sampler = optuna.samplers.TPESampler if search.method == "optuna" else optuna.samplers.RandomSampler
        space = {str(index): _distribution(values) for index, values in enumerate(search.ranges.values())}
        super().__init__(space, "score", "max", points_to_evaluate=list(earlier), sampler=sampler(seed=len(earlier)))
        self._resolver, self._ranges, self._sweep, self._count = resolver, search.ranges, sweep, 0
        self._trials: dict[str, None] = {}
        self._jobs: dict[str, str] = {}  # Tune's id of each running job, and its trials

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        point = super().suggest(trial_id)
        params = {
            key: values[drawn] if isinstance(values, list) else drawn if values.integer else _rounded(drawn, values)
            for (key, values), drawn in zip(
                self._ranges.items(), (point[str(i)] for i in range(len(point))), strict=True
            )
        }
        names = [
            f.path.name for f in self._sweep.prepare(self._resolver.trials(params, self._resolver.experiment.seeds))
        ]
        if "/".join(names) in self._jobs.values():
            # Two jobs must not train in one folder. Tune asks again, by when the first may have ended.
            self._ot_study.tell(self._ot_trials.pop(trial_id), state=optuna.trial.TrialState.FAIL)
            if self._count < len(self._sweep.manifest["suggestions"]):
                self._ot_study.enqueue_trial(point)
            return None
        self._jobs[trial_id] = "/".join(names)
        self._trials |= dict.fromkeys(names)
        self._count += 1
        suggestions = self._sweep.manifest["suggestions"]
        self._sweep.update(
            experiment=self._resolver.experiment.model_dump(),
            suggestions=[*suggestions, point] if self._count > len(suggestions) else suggestions,
            trials=list(self._trials),
            finals=[],
        )
        return {"trials": self._jobs[trial_id]}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._jobs.pop(trial_id, None)
        super().on_trial_complete(trial_id, result, error)

    def save(self, checkpoint_path: str) -> None:
        """The manifest and the trial folders are the checkpoint."""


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
