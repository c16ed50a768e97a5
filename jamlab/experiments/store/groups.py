"""A sweep's trials, grouped by setting and ranked."""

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
        return label(self.params) or "all defaults"

    def count(self, status: str) -> int:
        return sum(trial["status"] == status for trial in self.trials)

    def summary(self) -> dict[str, Any]:
        finished = [trial for trial in self.trials if trial["status"] == FINISHED]
        first, scored = finished[0] if finished else {}, len(self.returns) > 0
        estimate = _estimate(self.returns, finished)
        score = estimate["iqm"]
        cut = sum(trial.get("episodes_cut", 0) for trial in finished)
        versions = {name for trial in self.trials for name in (trial["algorithm_version"] or "").split(", ")}
        optimum = first.get("optimal_return")
        # A run that never converged counts as slowest, so it can make the median unknown.
        steps = float(np.median([trial.get("steps_to_converge") or math.inf for trial in self.trials]))
        return {
            "params": self.params,
            "algorithm": self.folders[0].spec().algorithm["id"],
            "algorithm_versions": sorted(versions - {""}),
            **estimate,
            "success": sum(t.get("success") or 0 for t in finished) / len(self.trials)
            if scored and "success" in first
            else None,
            "optimal_return": optimum,
            "optimum_is_upper_bound": first.get("optimum_is_upper_bound", False),
            "share_of_optimum": score / optimum if score is not None and optimum and optimum > 0 else None,
            "steps_to_converge": steps if math.isfinite(steps) else None,
            "seeds": len(self.trials),
            "failed": self.count(FAILED),
            "stopped": self.count(STOPPED),
            **(_worst_cases(finished) if scored else {}),
            **({"evaluations": self._evaluations(finished)} if scored and "evaluations" in first else {}),
        } | ({"episodes_cut": cut / len(finished)} if cut else {})

    def _evaluations(self, finished: Sequence[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Under each condition of `evaluate_on`. A failed trial counts with the lowest return at hand."""
        summaries = {}
        for name, first in finished[0]["evaluations"].items():
            seeds = [trial["evaluations"][name] for trial in finished]
            lowest = min(*self.returns, *(each["return"] for each in seeds))
            seeds += [{"return": lowest, "success": 0.0}] * self.count(FAILED)
            summaries[name] = over_seeds(seeds) | {key: first[key] for key in ("yardstick", "yardstick_return")}
        return summaries


def over_seeds(scores: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The interquartile mean of each seed's `return` with its 95% interval, and the mean `success` if there is one."""
    successes = [each["success"] for each in scores if "success" in each]
    success = float(np.mean(successes)) if len(successes) == len(scores) else None
    return _estimate(np.array([each["return"] for each in scores]), scores) | {"success": success}


def _estimate(returns: NDArray[np.float64], scores: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    if len(returns) < 2:
        return {"iqm": float(returns[0]) if len(returns) else None, "low": None, "high": None}
    score, (low, high) = float(iqm(returns)), iqm_interval(returns)
    # A few seeds can agree by chance, so the interval is never narrower than their scoring episodes allow.
    margin = IQM_MARGIN * math.hypot(*(each.get("return_standard_error") or 0 for each in scores)) / len(scores)
    return {"iqm": score, "low": float(min(low, score - margin)), "high": float(max(high, score + margin))}


def _worst_cases(finished: Sequence[dict[str, Any]]) -> dict[str, dict[str, float | None]]:
    estimates = {}
    for name in (prefix + name for prefix in ("", "sampled_") for name in WORST_CASE_SCORES):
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
    lowest = None
    for group in groups.values():
        if group.count(FINISHED) and group.count(FINISHED) + group.count(FAILED) == len(group.trials):
            if group.count(FAILED) and lowest is None:
                rows = (row for folder in folders for row in folder.record()["curve"])
                lowest = min(row["return"] for row in rows if row["return"] is not None)
            group.returns = np.array([t["return"] if t["status"] == FINISHED else lowest for t in group.trials])
    return list(groups.values())


def ranked(groups: Sequence[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: -iqm(group.returns) if len(group.returns) else math.inf)
