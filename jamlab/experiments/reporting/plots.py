"""The figures of a sweep's report."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jamlab.experiments.spec.labels import value_text
from jamlab.experiments.statistics import interval, iqm
from jamlab.experiments.store.groups import Group
from jamlab.pages import COLOURS, new_figure, plain_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_POINTS = 200


def curve_matrix(group: Group, name: str) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Steps, and a curve's values by step and seed: for the seeds that got furthest, at the steps they share."""
    curves = [
        {row["step"]: row[name] for row in f.record()["curve"] if row.get(name) is not None} for f in group.folders
    ]
    furthest = max(max(curve, default=0) for curve in curves)
    curves = [curve for curve in curves if max(curve, default=0) >= 0.9 * furthest]
    steps = sorted(set.intersection(*map(set, curves)))
    steps = steps[:: -max(1, len(steps) // _MOST_POINTS)][::-1]
    return np.array(steps), np.array([[curve[step] for curve in curves] for step in steps]).reshape(-1, len(curves))


def draw_curves(axes: "Axes", groups: Sequence[tuple[str, Group]], name: str = "return") -> None:
    """The interquartile mean over seeds with its 95% band, and for the return the optimum as a line."""
    # Colours go by position, since a setting may lack this curve and share its legend with other panels.
    for (text, group), colour in zip(groups, itertools.cycle(COLOURS)):
        steps, values = curve_matrix(group, name)
        if len(steps):
            axes.plot(steps, iqm(values), color=colour, label=plain_label(text[:60]), linewidth=1.5)
            axes.fill_between(steps, *interval(iqm, values, resamples=400), color=colour, alpha=0.16, linewidth=0)
    optima = {trial["optimal_return"] for _, group in groups for trial in group.trials} - {None}
    bound = any(trial.get("optimum_is_upper_bound") for _, group in groups for trial in group.trials)
    for index, optimum in enumerate(optima if name == "return" else ()):
        text = "optimum (upper bound)" if bound else "optimum"
        axes.axhline(optimum, color="black", linestyle="--", linewidth=0.9, label=None if index else text)
    axes.set(xlabel="environment steps", ylabel="true return" if name == "return" else name.replace("_", " "))


def learning_curves(title: str, groups: Sequence[tuple[str, Group]]) -> "Figure":
    figure, [axes] = new_figure(tight=False)
    draw_curves(axes, groups)
    axes.set_title(plain_label(title[:70]), fontsize=10)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=7, frameon=False, loc="lower right")
    return figure


def final_scores(groups: Sequence[Group]) -> "Figure":
    figure, [axes] = new_figure(width=6.4, height=1.1 + 0.28 * len(groups))
    for row, group in enumerate(groups):
        axes.plot(group.returns, np.full(len(group.returns), row), "|", color="#888888", markersize=9)
        axes.plot(interval(iqm, group.returns), [row, row], color=COLOURS[0], linewidth=2.5)
        axes.plot(iqm(group.returns), row, "o", color=COLOURS[0])
    axes.set_yticks(range(len(groups)), [plain_label(group.label[:60]) for group in groups], fontsize=8)
    axes.set(xlabel="final true return", ylim=(len(groups) - 0.5, -0.5))
    return figure


def worst_cases(panels: Mapping[str, Sequence[tuple[str, dict[str, Any]]]]) -> "Figure":
    """Under each environment's title, a row for each of its settings: a label and a summary."""
    figure, [axes] = new_figure(width=7.6, height=1.2 + 0.24 * sum(len(rows) + 1 for rows in panels.values()))
    row, ticks = 0, {}
    for title, rows in panels.items():
        axes.text(0.01, row, plain_label(title[:140]), fontsize=6.5, va="center", transform=axes.get_yaxis_transform())
        for text, summary in rows:
            ticks[row := row + 1] = plain_label(text[:60])
            worst, drawn = summary["worst_case_return"]["iqm"], summary.get("sampled_worst_case_return")
            axes.plot([worst, summary["iqm"]], [row, row], color="#bbbbbb", linewidth=2.5)
            axes.plot(summary["iqm"], row, "o", color=COLOURS[0], label="as trained")
            axes.plot(worst, row, "s", color=COLOURS[1], label="worst case")
            if drawn:
                axes.plot(drawn["iqm"], row, "D", color=COLOURS[2], label="worst case, with drawn actions")
            if "exploitability" in summary:
                axes.plot(worst + summary["exploitability"]["iqm"], row, "k|", markersize=12, label="game's value")
        row += 1
    axes.set_yticks(list(ticks), list(ticks.values()), fontsize=8)
    axes.set(xlabel="return (IQM)", ylim=(row - 0.4, -0.6))
    marks = {text: mark for mark, text in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(marks.values(), marks.keys(), loc="outside upper center", ncols=4, frameon=False, fontsize=8)
    return figure


def heat_map(groups: Sequence[Group], rows: tuple[str, list[Any]], columns: tuple[str, list[Any]]) -> "Figure":
    """Each axis is a name and its cases. Where other keys vary too, a cell shows their best setting."""
    cells = np.full((len(rows[1]), len(columns[1])), np.nan)
    for group in groups:
        place = np.ix_(*(_cases_of(group, cases) for _, cases in (rows, columns)))
        cells[place] = np.fmax(cells[place], iqm(group.returns))
    figure, [axes] = new_figure()
    axes.grid(False)
    image = axes.imshow(cells, cmap="viridis", aspect="auto")
    figure.colorbar(image, label="return (IQM)")
    for (name, cases), axis in ((rows, axes.yaxis), (columns, axes.xaxis)):
        texts = [plain_label(", ".join(map(value_text, case.values()))[:24]) for case in cases]
        axis.set_ticks(range(len(cases)), texts, fontsize=8)
        axis.set_label_text(plain_label(name))
    for (row, column), value in np.ndenumerate(cells):
        if cells.size <= 100 and not np.isnan(value):
            colour = "black" if np.greater(image.norm(value), 0.55) else "white"
            axes.text(column, row, f"{value:.3g}", ha="center", va="center", color=colour, fontsize=8)
    return figure


def _cases_of(group: Group, cases: list[dict[str, Any]]) -> list[int]:
    """Its own case of an axis. A setting that the axis makes no difference to is in them all."""
    own = {key: group.params[key] for case in cases for key in case if key in group.params}
    return [cases.index(own)] if own in cases else [i for i, case in enumerate(cases) if own.items() <= case.items()]
