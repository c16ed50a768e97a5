"""A sweep's trials, grouped by setting and ranked.

A setting's score is the interquartile mean of its seeds' returns, as Agarwal et al. (2021), "Deep reinforcement
learning at the edge of the statistical precipice", recommend. A failed trial counts with the lowest return on any curve
of the sweep, so that failing cannot help a setting. A setting with a trial that was stopped, or has not ended, has no
score.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.evaluator import WORST_CASE_SCORES
from jamlab.experiments.spec.labels import label
from jamlab.experiments.statistics import iqm, iqm_interval
from jamlab.experiments.store.trial_folder import FAILED, FINISHED, STOPPED, TrialFolder
from jamlab.files import to_json

IQM_MARGIN = 1.96 * 1.1  # under normal errors, an interquartile mean varies 1.1 times as much as a mean


@dataclass
class Group:
    """One setting over its seeds. `returns` has one entry per trial, and is empty if the setting has no score."""

    params: dict[str, Any]
    trials: list[dict[str, Any]]
    folders: list[TrialFolder]
    returns: NDArray[np.float64]

    @property
    def label(self) -> str:
        """The setting in few words."""
        return label(self.params) or "all defaults"

    def count(self, status: str) -> int:
        """How many of the trials have this status."""
        return sum(trial["status"] == status for trial in self.trials)

    def summary(self) -> dict[str, Any]:
        """The setting's entry under `groups` in a sweep's result."""
        finished = [trial for trial in self.trials if trial["status"] == FINISHED]
        first = finished[0] if finished else {}  # for what all seeds have in common
        is_scored = len(self.returns) > 0
        estimate = _estimate(self.returns, finished)

        success = None
        if is_scored and "success" in first:
            success = sum(trial.get("success") or 0 for trial in finished) / len(self.trials)
        optimum = first.get("optimal_return")
        share_of_optimum = None
        if is_scored and optimum is not None and optimum > 0:
            share_of_optimum = estimate["iqm"] / optimum

        summary = {
            "params": self.params,
            "algorithm": self.folders[0].spec().algorithm["id"],
            "algorithm_versions": self._algorithm_versions(),
            **estimate,
            "success": success,
            "optimal_return": optimum,
            "optimum_is_upper_bound": first.get("optimum_is_upper_bound", False),
            "share_of_optimum": share_of_optimum,
            "steps_to_converge": self._steps_to_converge(),
            "seeds": len(self.trials),
            "failed": self.count(FAILED),
            "stopped": self.count(STOPPED),
        }
        if is_scored:
            summary |= _worst_cases(finished)
            if "evaluations" in first:
                summary["evaluations"] = self._evaluations(finished)
        episodes_cut = sum(trial.get("episodes_cut", 0) for trial in finished)
        if episodes_cut:
            summary["episodes_cut"] = episodes_cut / len(finished)
        return summary

    def _algorithm_versions(self) -> list[str]:
        versions = set()
        for trial in self.trials:
            if trial["algorithm_version"]:
                versions.update(trial["algorithm_version"].split(", "))
        return sorted(versions)

    def _steps_to_converge(self) -> float | None:
        """The median. A run that never converged counts as slowest, so it can make the median unknown."""
        median = float(np.median([trial.get("steps_to_converge") or math.inf for trial in self.trials]))
        return median if math.isfinite(median) else None

    def _evaluations(self, finished: Sequence[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Under each condition of `evaluate_on`. A failed trial counts with the lowest return at hand."""
        summaries = {}
        for name, first in finished[0]["evaluations"].items():
            seeds = [trial["evaluations"][name] for trial in finished]
            lowest = min(*self.returns, *(seed["return"] for seed in seeds))
            seeds += [{"return": lowest, "success": 0.0}] * self.count(FAILED)
            summaries[name] = over_seeds(seeds) | {key: first[key] for key in ("yardstick", "yardstick_return")}
        return summaries


def over_seeds(scores: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The interquartile mean of each seed's `return` with its 95% interval, and the mean `success` if there is one."""
    returns = np.array([score["return"] for score in scores])
    success = None
    if all("success" in score for score in scores):
        success = float(np.mean([score["success"] for score in scores]))
    return _estimate(returns, scores) | {"success": success}


def _estimate(returns: NDArray[np.float64], scores: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The interquartile mean, and the ends of its 95% interval. `scores` have the standard errors of the returns."""
    if len(returns) == 0:
        return {"iqm": None, "low": None, "high": None}
    if len(returns) == 1:
        return {"iqm": float(returns[0]), "low": None, "high": None}
    center = float(iqm(returns))
    low, high = iqm_interval(returns)
    # A few seeds can agree by chance, so the interval is never narrower than their scoring episodes allow.
    standard_errors = [score.get("return_standard_error") or 0 for score in scores]
    margin = IQM_MARGIN * math.hypot(*standard_errors) / len(scores)
    return {"iqm": center, "low": float(min(low, center - margin)), "high": float(max(high, center + margin))}


def _worst_cases(finished: Sequence[dict[str, Any]]) -> dict[str, dict[str, float | None]]:
    """An estimate of each worst-case score that all these trials have."""
    names = [*WORST_CASE_SCORES, *(f"sampled_{name}" for name in WORST_CASE_SCORES)]
    estimates = {}
    for name in names:
        if all(trial.get(name) is not None for trial in finished):
            values = np.array([trial[name] for trial in finished])
            low, high = (None if math.isnan(end) else float(end) for end in iqm_interval(values))
            estimates[name] = {"iqm": float(iqm(values)), "low": low, "high": high}
    return estimates


def group_trials(folders: Sequence[TrialFolder]) -> list[Group]:
    """Groups in the order of the experiment file."""
    groups: dict[str, Group] = {}
    for folder in folders:
        trial = folder.summary()
        group = groups.setdefault(to_json(trial["params"]), Group(trial["params"], [], [], np.empty(0)))
        group.trials.append(trial)
        group.folders.append(folder)

    lowest = None  # worked out only if it is needed, since it reads every curve
    for group in groups.values():
        finished = group.count(FINISHED)
        failed = group.count(FAILED)
        if not finished or finished + failed < len(group.trials):
            continue
        if failed and lowest is None:
            lowest = _lowest_return(folders)
        group.returns = np.array([trial["return"] if trial["status"] == FINISHED else lowest for trial in group.trials])
    return list(groups.values())


def _lowest_return(folders: Sequence[TrialFolder]) -> float:
    returns = []
    for folder in folders:
        returns += [point["return"] for point in folder.record()["curve"] if point["return"] is not None]
    return min(returns)


def ranked(groups: Sequence[Group]) -> list[Group]:
    """The best first, and those without a score last."""
    return sorted(groups, key=lambda group: -iqm(group.returns) if len(group.returns) else math.inf)
