"""The closing table, for the terminal and the report alike."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jamlab.experiments.spec.labels import Labels, told_apart
from jamlab.experiments.statistics import ENOUGH_SEEDS
from jamlab.experiments.store.trial_folder import FAILED, STOPPED
from jamlab.pages import Page

TOO_FEW_SEEDS = f"With fewer than {ENOUGH_SEEDS} seeds the intervals are rough: too few seeds to tell settings apart."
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
MOST_KEY_COLUMNS = 4


class ShownSweep(dict[str, Any]):
    """A `SweepResult` that a notebook shows as its finding and its closing table."""

    def _repr_html_(self) -> str:
        page = Page(self["name"])
        page.note(self["finding"])
        headings, rows, notes = closing_table(self["groups"], self["labels"])
        page.table(headings, rows, " ".join([*notes, *self["warnings"]]))
        page.paragraph(f"For DataFrames and figures: load_results({self['folder']!r})")
        return page._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # so that a pickle opens without jamlab


def decimals(*returns: float | None) -> int:
    """How many to show of returns of this size."""
    size = max(abs(each or 0) for each in returns)
    return 2 if size >= 2 else 3 if size >= 0.02 or not size else min(2 - math.floor(math.log10(size)), 12)


def closing_table(
    summaries: Sequence[Mapping[str, Any]], labels: Mapping[str, str] | None = None
) -> tuple[list[str], list[list[str]], list[str]]:
    """Headings, rows and footnotes."""
    headings, settings = _setting_columns([summary["params"] for summary in summaries], Labels(labels))
    headings += ["IQM", "95% interval", "success", "of optimum", "converged", "seeds"]
    worst_cases = [name for name in WORST_CASE_COLUMNS if any(name in summary for summary in summaries)]
    headings[-2:-2] = [WORST_CASE_COLUMNS[name] for name in worst_cases]
    rows = []
    for summary, setting in zip(summaries, settings, strict=True):
        lost = [f"{summary[status]} {status}" for status in (FAILED, STOPPED) if summary[status]]
        digits = decimals(summary["iqm"], summary["optimal_return"])
        rows.append(
            [
                *setting,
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


def _setting_columns(settings: Sequence[Mapping[str, Any]], labels: Labels) -> tuple[list[str], list[list[str]]]:
    """A column for each key, unless they are many, or the labels would leave two rows alike: then one for the name."""
    keys = list(dict.fromkeys(key for params in settings for key in params))
    rows = [[labels.value(key, params[key]) if key in params else "" for key in keys] for params in settings]
    alike = len(set(map(tuple, rows))) < len(rows)
    if len(keys) > MOST_KEY_COLUMNS or alike or any(map(labels.joins_keys, settings)):
        return ["setting"], [[name] for name in told_apart([labels.name(params) for params in settings], settings)]
    return [labels.heading(key, keys) for key in keys], rows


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
    form = f".{decimals(scores['iqm'], scores['yardstick_return'])}f"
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
