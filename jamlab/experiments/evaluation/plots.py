"""The figures of `evaluate` and `compare`, each one column wide."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jamlab.pages import COLOURS, line_style, plain_label
from jamlab.pages.column_figures import column_figure, wrapped
from jamlab.pages.row_figures import row_figures
from jamlab.settings import value_text

Scores = Mapping[str, Any]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def conditions_figure(name: str, points: Sequence[Scores]) -> Figure:
    """The policy, the optimum and the baselines at each value of one key."""
    numeric = all(is_number(each["value"]) for each in points)
    points = sorted(points, key=lambda each: each["value"]) if numeric else points
    places = [each["value"] if numeric else index for index, each in enumerate(points)]

    def draw(axes: Axes) -> None:
        returns = [each["return"] for each in points]
        errors = [1.96 * each.get("return_standard_error", 0) for each in points]
        axes.errorbar(places, returns, errors, fmt="none", color=COLOURS[0])
        axes.plot(places, returns, "o-", markersize=4, color=COLOURS[0], label=plain_label(name), zorder=3)
        if any(each["optimal_return"] is not None for each in points):
            bound = any(each["optimum_is_upper_bound"] for each in points)
            optima = np.array([each["optimal_return"] for each in points], float)
            axes.plot(
                places, optima, "k_-", linewidth=0.7, label="optimum with the state in view" if bound else "optimum"
            )
        for index, baseline in enumerate(dict.fromkeys(key for each in points for key in each["baselines"]), 1):
            returns = [each["baselines"].get(baseline, math.nan) for each in points]
            axes.plot(places, returns, marker=".", linewidth=1, label=plain_label(baseline), **line_style(index))
        if not numeric:
            axes.set_xticks(places, [wrapped(plain_label(value_text(each["value"])), 1.3) for each in points])
        axes.set(xlabel=plain_label(points[0]["key"]), ylabel="true return")

    return column_figure(draw)


def settings_figures(conditions: Mapping[str, Mapping[str, Scores]]) -> list[Figure]:
    """Under each condition, a row for each setting: its interval, and the yardstick."""

    def draw(axes: Axes, places: list[float], rows: list[Scores]) -> None:
        middle, low, high, yardstick = (
            np.array([row[key] for row in rows], float) for key in ("iqm", "low", "high", "yardstick_return")
        )
        axes.hlines(places, low, high, color=COLOURS[0], linewidth=2)
        axes.plot(middle, places, "o", color=COLOURS[0], markersize=4, label="IQM, 95% interval")
        if not np.isnan(yardstick).all():
            axes.plot(yardstick, places, "k|", markersize=9, label="yardstick")

    return row_figures({title: list(rows.items()) for title, rows in conditions.items()}, draw, "true return")


def mission_figures(title: str, curves: Mapping[str, Scores]) -> Iterator[tuple[str, Figure]]:
    """The `return` and the cumulative `regret` of each named `Course.summary`, a few to a figure."""
    for places in np.array_split(np.arange(len(curves)), math.ceil(len(curves) / len(COLOURS))):
        part = dict(list(curves.items())[places[0] : places[-1] + 1])
        yield "return", column_figure(functools.partial(_draw_returns, curves=part), plain_label(title))
        if any(each["yardstick"] for each in part.values()):
            yield "regret", column_figure(functools.partial(_draw_regrets, curves=part), plain_label(title))


def _draw_returns(axes: Axes, curves: Mapping[str, Scores]) -> None:
    numbers = _number_missions(axes, curves, "true return")
    for index, (name, each) in enumerate(curves.items()):
        means, style = np.array(each["missions"]), line_style(index)
        axes.plot(numbers, means, label=plain_label(name), linewidth=1.3, marker="." * (len(means) == 1), **style)
        if errors := each["missions_standard_error"]:
            margin = 1.96 * np.array(errors)
            axes.fill_between(numbers, means - margin, means + margin, color=style["color"], alpha=0.16, linewidth=0)
    for name, returns in dict.fromkeys((e["yardstick"], tuple(e["yardstick_missions"] or ())) for e in curves.values()):
        if name:
            axes.plot(numbers, returns, "k", linewidth=0.7, label=plain_label(name))


def _draw_regrets(axes: Axes, curves: Mapping[str, Scores]) -> None:
    numbers = _number_missions(axes, curves, "cumulative regret")
    for index, (name, each) in enumerate(curves.items()):
        if each["yardstick"]:
            regret, style = np.cumsum(np.subtract(each["yardstick_missions"], each["missions"])), line_style(index)
            axes.plot(numbers, regret, label=plain_label(name), linewidth=1.3, **style)
            if each["time_to_recover"]:
                place = (each["change_at"] or 1) - 1 + each["time_to_recover"]
                axes.plot(numbers[place], regret[place], "o", markersize=4, color=style["color"])


def _number_missions(axes: Axes, curves: Mapping[str, Scores], label: str) -> Any:
    for change_at in sorted({each["change_at"] for each in curves.values()} - {None}):
        axes.axvline(change_at - 0.5, color="#888888", linewidth=0.8)
    axes.set(xlabel="mission", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return np.arange(1, len(next(iter(curves.values()))["missions"]) + 1)


def success_figure(result: Scores) -> Figure:
    """Both policies of a `Comparison` by level, and where each reaches the rate."""

    def draw(axes: Axes) -> None:
        axes.axhline(result["rate"], color="black", linewidth=0.7)
        for index, role in enumerate(("candidate", "reference")):
            policy, style = result[role], line_style(index)
            rates = np.divide(policy["successes"], result["count"])
            axes.plot(result["levels"], rates, marker=".", label=plain_label(f"{role}: {policy['policy']}"), **style)
            if None not in (span := (policy["level_db"]["low"], policy["level_db"]["high"])):
                axes.axvspan(*span, color=style["color"], alpha=0.16, linewidth=0)
        axes.set(xlabel="level (dB)", ylabel="success rate", ylim=(-0.04, 1.04))

    return column_figure(draw)
