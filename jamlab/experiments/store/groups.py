"""A sweep's trials, grouped by setting and ranked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.experiments.spec.labels import label, value_text
from jamlab.experiments.statistics import ENOUGH_SEEDS, interval, iqm
from jamlab.experiments.store.trial_folder import FAILED, FINISHED, STOPPED, TrialFolder
from jamlab.files import to_json

TOO_FEW_SEEDS = (
    f"With fewer than {ENOUGH_SEEDS} seeds the intervals are too narrow: too few seeds to tell settings apart."
)
IQM_MARGIN = 1.96 * 1.1  # under normal errors, an interquartile mean varies 1.1 times as much as a mean
CUT_EPISODES = (
    "Some scoring episodes did not end, and count with the return that they had when they were cut. "
    "Set env.max_episode_steps to choose the limit."
)
FAILED_TRIALS = "A failed trial counts with the lowest return seen anywhere in the sweep, and as no success."
UPPER_BOUND = "* The optimum sees the true state, so under noise it is an upper bound."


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
        optimum = first.get("optimal_return")
        # A run that never converged counts as slowest, so it can make the median unknown.
        steps = float(np.median([trial.get("steps_to_converge") or math.inf for trial in self.trials]))
        return {
            "params": self.params,
            "iqm": score,
            "low": None if math.isnan(low) else float(low),
            "high": None if math.isnan(high) else float(high),
            "success": sum(t["success"] for t in finished) / len(self.trials)
            if scored and "success" in first
            else None,
            "optimal_return": optimum,
            "optimum_is_upper_bound": first.get("optimum_is_upper_bound", False),
            "share_of_optimum": score / optimum if score is not None and optimum and optimum > 0 else None,
            "steps_to_converge": steps if math.isfinite(steps) else None,
            "seeds": len(self.trials),
            "failed": self.count(FAILED),
            "stopped": self.count(STOPPED),
        } | ({"episodes_cut": cut / len(finished)} if cut else {})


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
                lowest = min(row["return"] for folder in folders for row in folder.record()["curve"])
            group.returns = np.array([t["return"] if t["status"] == FINISHED else lowest for t in group.trials])
    return list(groups.values())


def ranked(groups: Sequence[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: -iqm(group.returns) if len(group.returns) else math.inf)


def closing_table(summaries: Sequence[dict[str, Any]]) -> tuple[list[str], list[list[str]], list[str]]:
    """Headings, rows and footnotes, for the terminal and the report alike."""
    keys = list(dict.fromkeys(key for summary in summaries for key in summary["params"]))
    headings = [key.removesuffix(".id") if key.endswith(".id") else label({key: ""}, keys)[:-1] for key in keys]
    headings += ["IQM", "95% interval", "success", "of optimum", "converged", "seeds"]
    rows = []
    for summary in summaries:
        lost = [f"{summary[status]} {status}" for status in (FAILED, STOPPED) if summary[status]]
        digits = 2 if max(abs(summary["iqm"] or 0), abs(summary["optimal_return"] or 0)) >= 2 else 3
        rows.append(
            [
                *(value_text(summary["params"][key]) if key in summary["params"] else "" for key in keys),
                _shown(summary["iqm"], f".{digits}f"),
                "-" if summary["low"] is None else f"{summary['low']:.{digits}f} to {summary['high']:.{digits}f}",
                _shown(summary["success"], ".1%"),
                _shown(summary["share_of_optimum"], ".1%") + "*" * summary["optimum_is_upper_bound"],
                _shown(summary["steps_to_converge"], ",.0f"),
                f"{summary['seeds']}" + (f" ({', '.join(lost)})" if lost else ""),
            ]
        )
    notes = {
        UPPER_BOUND: any(summary["optimum_is_upper_bound"] for summary in summaries),
        CUT_EPISODES: any(summary.get("episodes_cut") for summary in summaries),
        FAILED_TRIALS: any(summary["failed"] for summary in summaries),
        TOO_FEW_SEEDS: any(summary["seeds"] < ENOUGH_SEEDS for summary in summaries),
    }
    return headings, rows, [note for note, applies in notes.items() if applies]


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
