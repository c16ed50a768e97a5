"""A sweep's trials, grouped by setting and ranked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.worst_case import WORST_CASE_SCORES
from jamlab.experiments.spec.labels import label
from jamlab.experiments.statistics import interval, iqm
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
        score = float(iqm(self.returns)) if scored else None
        low, high = interval(iqm, self.returns) if scored else (math.nan, math.nan)
        if scored and not math.isnan(low):
            # A few seeds can agree by chance, so the interval is never narrower than their scoring episodes allow.
            errors = [trial.get("return_standard_error") or 0 for trial in finished]
            margin = IQM_MARGIN * math.hypot(*errors) / len(errors)
            low, high = min(low, iqm(self.returns) - margin), max(high, iqm(self.returns) + margin)
        cut = sum(trial.get("episodes_cut", 0) for trial in finished)
        versions = {name for trial in self.trials for name in (trial["algorithm_version"] or "").split(", ")}
        optimum = first.get("optimal_return")
        # A run that never converged counts as slowest, so it can make the median unknown.
        steps = float(np.median([trial.get("steps_to_converge") or math.inf for trial in self.trials]))
        return {
            "params": self.params,
            "algorithm": self.folders[0].spec().algorithm["id"],
            "algorithm_versions": sorted(versions - {""}),
            "iqm": score,
            "low": None if math.isnan(low) else float(low),
            "high": None if math.isnan(high) else float(high),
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
        } | ({"episodes_cut": cut / len(finished)} if cut else {})


def _worst_cases(finished: Sequence[dict[str, Any]]) -> dict[str, dict[str, float | None]]:
    estimates = {}
    for name in (prefix + name for prefix in ("", "sampled_") for name in WORST_CASE_SCORES):
        if all(trial.get(name) is not None for trial in finished):
            values = np.array([trial[name] for trial in finished])
            low, high = (None if math.isnan(end) else float(end) for end in interval(iqm, values))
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
