"""The closing table, for the terminal and the report alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from jamlab.experiments.spec.labels import label, value_text
from jamlab.experiments.statistics import ENOUGH_SEEDS
from jamlab.experiments.store.trial_folder import FAILED, STOPPED

TOO_FEW_SEEDS = (
    f"With fewer than {ENOUGH_SEEDS} seeds the intervals are too narrow: too few seeds to tell settings apart."
)
CUT_EPISODES = (
    "Some scoring episodes did not end, and count with the return that they had when they were cut. "
    "Set env.max_episode_steps to choose the limit."
)
FAILED_TRIALS = "A failed trial counts with the lowest return seen anywhere in the sweep, and as no success."
UPPER_BOUND = "* The optimum sees the true state, so under noise it is an upper bound."
WORST_CASE = (
    "Worst case: the return against the opponent that hurts each finished trial's policy most. "
    "Exploitability: how far that is below the most that a policy can be sure of."
)
WORST_CASE_COLUMNS = {
    "worst_case_return": "worst case",
    "exploitability": "exploitability",
    "sampled_exploitability": "with drawn actions",
}


def closing_table(summaries: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]], list[str]]:
    """Headings, rows and footnotes."""
    keys = list(dict.fromkeys(key for summary in summaries for key in summary["params"]))
    headings = [key.removesuffix(".id") if key.endswith(".id") else label({key: ""}, keys)[:-1] for key in keys]
    headings += ["IQM", "95% interval", "success", "of optimum", "converged", "seeds"]
    worst_cases = [name for name in WORST_CASE_COLUMNS if any(name in summary for summary in summaries)]
    headings[-2:-2] = [WORST_CASE_COLUMNS[name] for name in worst_cases]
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
                *(_estimate(summary.get(name), digits, name != "worst_case_return") for name in worst_cases),
                _shown(summary["steps_to_converge"], ",.0f"),
                f"{summary['seeds']}" + (f" ({', '.join(lost)})" if lost else ""),
            ]
        )
    notes = {
        UPPER_BOUND: any(summary["optimum_is_upper_bound"] for summary in summaries),
        WORST_CASE: bool(worst_cases),
        CUT_EPISODES: any(summary.get("episodes_cut") for summary in summaries),
        FAILED_TRIALS: any(summary["failed"] for summary in summaries),
        TOO_FEW_SEEDS: any(summary["seeds"] < ENOUGH_SEEDS for summary in summaries),
    }
    footnotes = [note for note, applies in notes.items() if applies] + _version_notes(summaries)
    names, cells, explained = condition_columns(summaries)
    return headings + names, [row + more for row, more in zip(rows, cells, strict=True)], explained + footnotes


def condition_columns(summaries: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]], list[str]]:
    """Headings, rows and footnotes for the `evaluations` of each setting."""
    evaluations = [summary.get("evaluations", {}) for summary in summaries]
    names = list(dict.fromkeys(name for each in evaluations for name in each))
    yardsticks: dict[str, dict[str, None]] = {}
    for name, scores in (item for each in evaluations for item in each.items()):
        if scores["yardstick"]:
            yardsticks.setdefault(scores["yardstick"], {})[name] = None
    held_against = "; ".join(f"{yardstick} for {', '.join(where)}" for yardstick, where in yardsticks.items())
    note = "Each condition shows the IQM and its 95% interval"
    note += f", and after 'of' its own yardstick: {held_against}." if yardsticks else "."
    rows = [[condition_cell(each[name]) if name in each else "-" for name in names] for each in evaluations]
    return names, rows, [note] if names else []


def condition_cell(scores: Mapping[str, Any]) -> str:
    """Such as `4.10 (3.92 to 4.31) of 9.50`."""
    form = ".2f" if max(abs(scores["iqm"]), abs(scores["yardstick_return"] or 0)) >= 2 else ".3f"
    span = "" if scores["low"] is None else f" ({scores['low']:{form}} to {scores['high']:{form}})"
    return f"{scores['iqm']:{form}}{span}" + (f" of {scores['yardstick_return']:{form}}" if scores["yardstick"] else "")


def _version_notes(summaries: Sequence[Mapping[str, Any]]) -> list[str]:
    versions: dict[str, set[str]] = {}
    for summary in summaries:
        versions.setdefault(summary["algorithm"], set()).update(summary["algorithm_versions"])
    return [
        f"These trials were trained by {len(found)} versions of jamlab's {name} ({', '.join(sorted(found))}). "
        "To have them all from today's, give the experiment another name."
        for name, found in versions.items()
        if len(found) > 1
    ]


def _estimate(estimate: Mapping[str, Any] | None, digits: int, with_interval: bool) -> str:
    if estimate is None:
        return "-"
    middle, low, high = (_shown(estimate[part], f".{digits}f") for part in ("iqm", "low", "high"))
    return f"{middle} ({low} to {high})" if with_interval and estimate["low"] is not None else middle


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
