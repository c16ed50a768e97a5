"""The closing table, for the terminal and the report alike.

It has a row for each setting: the varied keys, the score with its interval, and a column for each condition of
`evaluate_on`. All cells are text. A footnote is added only where a row calls for it.
"""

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
_MOST_DECIMALS = 12

Summary = Mapping[str, Any]  # a setting's, as `Group.summary` gives it
TextTable = tuple[list[str], list[list[str]], list[str]]  # headings, rows and footnotes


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
    """How many decimals to show of returns of this size."""
    size = max(abs(value or 0) for value in returns)
    if size >= 2:
        return 2
    if size >= 0.02 or size == 0:
        return 3
    for_three_digits = 2 - math.floor(math.log10(size))
    return min(for_three_digits, _MOST_DECIMALS)


def closing_table(summaries: Sequence[Summary], labels: Mapping[str, str] | None = None) -> TextTable:
    """Headings, rows and footnotes."""
    key_headings, key_rows = _key_columns([summary["params"] for summary in summaries], Labels(labels))
    worst_cases = [name for name in WORST_CASE_COLUMNS if any(name in summary for summary in summaries)]
    condition_headings, condition_rows, condition_notes = _condition_columns(summaries)

    headings = [*key_headings, "IQM", "95% interval", "success", "of optimum"]
    headings += [WORST_CASE_COLUMNS[name] for name in worst_cases]
    headings += ["converged", "seeds", *condition_headings]
    rows = []
    for summary, keys, conditions in zip(summaries, key_rows, condition_rows, strict=True):
        rows.append([*keys, *_score_cells(summary, worst_cases), *conditions])
    return headings, rows, condition_notes + _footnotes(summaries, bool(worst_cases))


def interval_text(estimate: Mapping[str, Any], digits: int) -> str:
    """Such as `3.92 to 4.31`; a dash for one seed."""
    if estimate["low"] is None:
        return "-"
    return f"{estimate['low']:.{digits}f} to {estimate['high']:.{digits}f}"


def condition_cell(scores: Mapping[str, Any]) -> str:
    """A condition's score, its interval and its yardstick, such as `4.10 (3.92 to 4.31) of 9.50`."""
    digits = decimals(scores["iqm"], scores["yardstick_return"])
    text = _with_interval(scores, digits)
    if scores["yardstick"]:
        text += f" of {scores['yardstick_return']:.{digits}f}"
    return text


def _key_columns(settings: Sequence[Mapping[str, Any]], labels: Labels) -> tuple[list[str], list[list[str]]]:
    """A column for each key, unless they are many, or the labels would leave two rows alike: then one for the name."""
    keys = list(dict.fromkeys(key for params in settings for key in params))
    rows = []
    for params in settings:
        rows.append([labels.value(key, params[key]) if key in params else "" for key in keys])
    two_are_alike = len(set(map(tuple, rows))) < len(rows)
    if len(keys) > MOST_KEY_COLUMNS or two_are_alike or any(map(labels.joins_keys, settings)):
        names = told_apart([labels.name(params) for params in settings], settings)
        return ["setting"], [[name] for name in names]
    return [labels.heading(key, keys) for key in keys], rows


def _score_cells(summary: Summary, worst_cases: Sequence[str]) -> list[str]:
    """From "IQM" to "seeds"."""
    digits = decimals(summary["iqm"], summary["optimal_return"])
    share = _number(summary["share_of_optimum"], ".1%")
    if summary["optimum_is_upper_bound"]:
        share += "*"
    score = _number(summary["iqm"], f".{digits}f")
    cells = [score, interval_text(summary, digits), _number(summary["success"], ".1%"), share]

    for name in worst_cases:
        estimate = summary.get(name)
        if estimate is None:
            cells.append("-")
        elif name == "worst_case_return":  # its interval is as wide as that of exploitability, beside it
            cells.append(_number(estimate["iqm"], f".{digits}f"))
        else:
            cells.append(_with_interval(estimate, digits))

    seeds = str(summary["seeds"])
    lost = [f"{summary[status]} {status}" for status in (FAILED, STOPPED) if summary[status]]
    if lost:
        seeds += f" ({', '.join(lost)})"
    return [*cells, _number(summary["steps_to_converge"], ",.0f"), seeds]


def _condition_columns(summaries: Sequence[Summary]) -> TextTable:
    """A column for each condition of `evaluate_on`, and a footnote that names their yardsticks."""
    by_setting = [summary.get("evaluations", {}) for summary in summaries]
    names = list(dict.fromkeys(name for evaluations in by_setting for name in evaluations))
    rows = []
    conditions_by_yardstick: dict[str, list[str]] = {}
    for evaluations in by_setting:
        rows.append([condition_cell(evaluations[name]) if name in evaluations else "-" for name in names])
        for name, scores in evaluations.items():
            if scores["yardstick"]:
                conditions_by_yardstick.setdefault(scores["yardstick"], []).append(name)
    if not names:
        return [], rows, []

    note = "Each condition shows the IQM and its 95% interval"
    if conditions_by_yardstick:
        uses = [
            f"{yardstick} for {', '.join(dict.fromkeys(conditions))}"
            for yardstick, conditions in conditions_by_yardstick.items()
        ]
        note += f", and after 'of' its own yardstick: {'; '.join(uses)}"
    return names, rows, [f"{note}."]


def _footnotes(summaries: Sequence[Summary], has_worst_cases: bool) -> list[str]:
    notes = []
    if any(summary["optimum_is_upper_bound"] for summary in summaries):
        notes.append(UPPER_BOUND)
    if has_worst_cases:
        notes.append(WORST_CASE)
    if any(summary.get("episodes_cut") for summary in summaries):
        notes.append(CUT_EPISODES)
    if any(summary["failed"] for summary in summaries):
        notes.append(FAILED_TRIALS)
    if any(summary["seeds"] < ENOUGH_SEEDS for summary in summaries):
        notes.append(TOO_FEW_SEEDS)

    versions_by_algorithm: dict[str, set[str]] = {}
    for summary in summaries:
        versions_by_algorithm.setdefault(summary["algorithm"], set()).update(summary["algorithm_versions"])
    for algorithm, versions in versions_by_algorithm.items():
        if len(versions) > 1:
            listed = ", ".join(sorted(versions))
            notes.append(
                f"These trials were trained by {len(versions)} versions of jamlab's {algorithm} ({listed}). "
                "To have them all from today's, give the experiment another name."
            )
    return notes


def _with_interval(estimate: Mapping[str, Any], digits: int) -> str:
    """Such as `4.10 (3.92 to 4.31)`. One seed has no interval."""
    text = _number(estimate["iqm"], f".{digits}f")
    if estimate["low"] is not None:
        text += f" ({interval_text(estimate, digits)})"
    return text


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
