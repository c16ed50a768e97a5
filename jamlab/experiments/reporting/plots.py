"""The figures of a sweep's report, each one column wide."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from jamlab.experiments.reporting.sweeps import Band, band
from jamlab.experiments.store.groups import Group
from jamlab.pages import COLOURS, line_style, plain_label
from jamlab.pages.column_figures import FONT_SIZE, LINE, WIDTH, column_figure, text_width, wrapped
from jamlab.pages.row_figures import Panels, row_figures

Summary = Mapping[str, Any]


def draw_curves(axes: Axes, groups: Sequence[tuple[str, Group]], name: str = "return") -> None:
    """Any of the groups' curves."""
    bands = [(text, band(group, name), index) for index, (text, group) in enumerate(groups)]
    _draw_bands(axes, bands, [group for _, group in groups] if name == "return" else [])
    axes.set_ylabel("true return" if name == "return" else name.replace("_", " "))


def learning_curves(
    title: str, bands: Sequence[tuple[str, Band, int]], groups: Sequence[Group], among: Sequence[Band]
) -> Figure:
    """Each band has a name and the number of its style. The axes take in those that it is `among`, to be read alike."""

    def draw(axes: Axes) -> None:
        _draw_bands(axes, bands, groups)
        for each in among:
            axes.update_datalim(
                np.column_stack([np.tile(each.steps, 3), np.concatenate([each.iqm, each.low, each.high])])
            )
        axes.autoscale_view()
        if axes.get_xlim()[1] >= 20_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    return column_figure(draw, plain_label(title))


def _draw_bands(axes: Axes, bands: Sequence[tuple[str, Band, int]], groups: Sequence[Group]) -> None:
    """The interquartile mean over seeds with its 95% band, and the optimum of each of the `groups` as a line."""
    for text, each, index in bands:
        if len(each.steps):
            style = line_style(index)
            axes.plot(each.steps, each.iqm, label=plain_label(text), linewidth=1.3, **style)
            axes.fill_between(each.steps, each.low, each.high, color=style["color"], alpha=0.16, linewidth=0)
    trials = [trial for group in groups for trial in group.trials]
    text = "optimum (upper bound)" if any(trial.get("optimum_is_upper_bound") for trial in trials) else "optimum"
    for index, optimum in enumerate(sorted({trial["optimal_return"] for trial in trials} - {None})):
        axes.axhline(optimum, color="black", linewidth=0.7, label=None if index else text)
    axes.set(xlabel="environment steps", ylabel="true return")


def final_scores(panels: Panels[tuple[Summary, NDArray[np.float64]]]) -> list[Figure]:
    """A row for each setting, which is its summary and its seeds' returns."""

    def draw(axes: Axes, places: list[float], rows: list[tuple[Summary, NDArray[np.float64]]]) -> None:
        seeds = np.repeat(places, [len(returns) for _, returns in rows])
        axes.plot(np.concatenate([returns for _, returns in rows]), seeds, "|", color="#999999", markersize=7)
        middle, low, high = (_column([summary for summary, _ in rows], key) for key in ("iqm", "low", "high"))
        axes.hlines(places, low, high, color=COLOURS[0], linewidth=2, zorder=3)
        axes.plot(middle, places, "o", color=COLOURS[0], markersize=4, zorder=4)

    return row_figures(panels, draw, "final true return")


def worst_cases(panels: Panels[Summary]) -> list[Figure]:
    """A row for each setting, which is its summary."""

    def draw(axes: Axes, places: list[float], rows: list[Summary]) -> None:
        worst, gap, drawn = (
            _column([row.get(name) or {} for row in rows], "iqm")
            for name in ("worst_case_return", "exploitability", "sampled_worst_case_return")
        )
        axes.hlines(places, worst, trained := _column(rows, "iqm"), color="#bbbbbb", linewidth=2)
        for values, mark, colour, size, text in (
            (trained, "o", COLOURS[0], 4, "as trained"),
            (worst, "s", COLOURS[1], 4, "worst case"),
            (drawn, "D", COLOURS[2], 3.5, "worst case, with drawn actions"),
            (worst + gap, "|", "black", 9, "game's value"),
        ):
            if not np.isnan(values).all():
                axes.plot(values, places, mark, color=colour, markersize=size, label=text)

    return row_figures(panels, draw, "return (IQM)")


def heat_map(cells: NDArray[np.float64], rows: tuple[str, list[str]], columns: tuple[str, list[str]]) -> Figure:
    """Each axis is a name and the names of its cases."""
    down, across = ([wrapped(plain_label(text), 1.2) for text in texts] for _, texts in (rows, columns))
    row_height = LINE * (max(text.count("\n") for text in down) + 1.4)
    room = (WIDTH - 1.1 - max(map(text_width, down))) / len(across)

    def draw(axes: Axes) -> None:
        axes.grid(False)
        mesh = axes.pcolormesh(range(len(across)), range(len(down)), cells, cmap="viridis")
        scale = axes.figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.05, 1)))
        scale.ax.tick_params(labelsize=FONT_SIZE, length=2, pad=1)
        scale.set_label("return (IQM)", fontsize=FONT_SIZE, labelpad=2)
        axes.set_xticks(range(len(across)), across)
        axes.set_yticks(range(len(down)), down)
        axes.set(xlabel=plain_label(columns[0]), ylabel=plain_label(rows[0]), ylim=(len(down) - 0.5, -0.5))
        texts = {place: f"{value:.3g}" for place, value in np.ndenumerate(cells) if not np.isnan(value)}
        for (row, column), text in texts.items() if max(map(text_width, texts.values())) < room else ():
            colour = "black" if np.greater(mesh.norm(cells[row, column]), 0.55) else "white"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=FONT_SIZE - 1)

    return column_figure(draw, height=max(1.3, len(down) * row_height), right=0.72)


def _column(rows: Sequence[Summary], key: str) -> NDArray[np.float64]:
    return np.array([row.get(key) for row in rows], float)
