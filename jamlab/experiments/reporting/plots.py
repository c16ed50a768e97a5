"""The figures of a sweep's report, each one column wide.

Each function only draws on a pair of axes. `column_figure` or `row_figures` makes the figure around them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from jamlab.experiments.reporting.sweeps import Band, Setting, band
from jamlab.experiments.store.groups import Group
from jamlab.pages import COLOURS, line_style, plain_label
from jamlab.pages.column_figures import FONT_SIZE, LINE, WIDTH, column_figure, text_width, wrapped
from jamlab.pages.figures import BAND_OPACITY
from jamlab.pages.row_figures import Panels, numbers_of, row_figures

Summary = Mapping[str, Any]  # a setting's, as `Group.summary` gives it

_MANY_STEPS = 20_000  # from here on, ticks read "20k"
_LIGHT_CELL = 0.55  # the place on the colour scale above which black text reads better than white

# Of a heat map, in inches.
_WIDEST_CASE_NAME = 1.2
_COLOUR_BAR_WIDTH = 0.72  # with its numbers and its label
_MARGINS = 1.1  # the colour bar and the label of the vertical axis
_LEAST_HEIGHT = 1.3


class Curve(NamedTuple):
    """A band under its `name`, with the number of its `line_style`."""

    name: str
    band: Band
    style: int


class GridAxis(NamedTuple):
    """One side of a heat map: its `title`, and the names of its `cases`."""

    title: str
    cases: list[str]


def draw_curves(axes: Axes, groups: Sequence[tuple[str, Group]], name: str = "return") -> None:
    """Draw each named group's curve of the score called `name`, on the caller's own axes."""
    curves = [Curve(text, band(group, name), style) for style, (text, group) in enumerate(groups)]
    _draw_bands(axes, curves)
    if name == "return":
        _draw_optima(axes, [group for _, group in groups])
    else:
        axes.set_ylabel(name.replace("_", " "))


def learning_curves(title: str, curves: Sequence[Curve], groups: Sequence[Group], among: Sequence[Band]) -> Figure:
    """The curves, and the optimum of their `groups`. The axes also take in the bands `among`, to be read alike."""

    def draw(axes: Axes) -> None:
        _draw_bands(axes, curves)
        _draw_optima(axes, groups)
        for other in among:
            steps = np.tile(other.steps, 3)
            returns = np.concatenate([other.iqm, other.low, other.high])
            axes.update_datalim(np.column_stack([steps, returns]))
        axes.autoscale_view()
        _, last_step = axes.get_xlim()
        if last_step >= _MANY_STEPS:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    return column_figure(draw, plain_label(title))


def _draw_bands(axes: Axes, curves: Sequence[Curve]) -> None:
    """The interquartile mean over seeds, with its 95% band."""
    for curve in curves:
        steps, iqm, low, high, _ = curve.band
        if len(steps):
            style = line_style(curve.style)
            axes.plot(steps, iqm, label=plain_label(curve.name), linewidth=1.3, **style)
            axes.fill_between(steps, low, high, color=style["color"], alpha=BAND_OPACITY, linewidth=0)
    axes.set(xlabel="environment steps", ylabel="true return")


def _draw_optima(axes: Axes, groups: Sequence[Group]) -> None:
    """A line for each different optimum, and one entry in the legend."""
    trials = [trial for group in groups for trial in group.trials]
    is_bound = any(trial.get("optimum_is_upper_bound") for trial in trials)
    label = "optimum (upper bound)" if is_bound else "optimum"
    optima = sorted({trial["optimal_return"] for trial in trials} - {None})
    for index, optimum in enumerate(optima):
        axes.axhline(optimum, color="black", linewidth=0.7, label=label if index == 0 else None)


def final_scores(panels: Panels[Setting]) -> list[Figure]:
    """A row for each setting: its seeds' returns, their interquartile mean and its interval."""

    def draw(axes: Axes, places: list[float], settings: list[Setting]) -> None:
        returns = [setting.group.returns for setting in settings]
        seed_places = np.repeat(places, [len(of_setting) for of_setting in returns])
        axes.plot(np.concatenate(returns), seed_places, "|", color="#999999", markersize=7)

        summaries = [setting.summary for setting in settings]
        lows = numbers_of(summaries, "low")
        highs = numbers_of(summaries, "high")
        axes.hlines(places, lows, highs, color=COLOURS[0], linewidth=2, zorder=3)
        axes.plot(numbers_of(summaries, "iqm"), places, "o", color=COLOURS[0], markersize=4, zorder=4)

    return row_figures(panels, draw, "final true return")


def worst_cases(panels: Panels[Summary]) -> list[Figure]:
    """A row for each setting: its return as trained and against its worst opponent, and the game's value."""

    def draw(axes: Axes, places: list[float], summaries: list[Summary]) -> None:
        def iqm_of(score: str) -> NDArray[np.float64]:
            return numbers_of([summary.get(score) or {} for summary in summaries], "iqm")

        trained = numbers_of(summaries, "iqm")
        worst = iqm_of("worst_case_return")
        axes.hlines(places, worst, trained, color="#bbbbbb", linewidth=2)
        for values, marker, colour, size, label in (
            (trained, "o", COLOURS[0], 4, "as trained"),
            (worst, "s", COLOURS[1], 4, "worst case"),
            (iqm_of("sampled_worst_case_return"), "D", COLOURS[2], 3.5, "worst case, with drawn actions"),
            (worst + iqm_of("exploitability"), "|", "black", 9, "game's value"),
        ):
            if not np.isnan(values).all():
                axes.plot(values, places, marker, color=colour, markersize=size, label=label)

    return row_figures(panels, draw, "return (IQM)")


def heat_map(cells: NDArray[np.float64], rows: GridAxis, columns: GridAxis) -> Figure:
    """The scores in `cells` as colours and, if they all fit, as numbers too. A cell without a score is NaN."""
    row_names = [wrapped(plain_label(name), _WIDEST_CASE_NAME) for name in rows.cases]
    column_names = [wrapped(plain_label(name), _WIDEST_CASE_NAME) for name in columns.cases]
    row_places = range(len(row_names))
    column_places = range(len(column_names))
    most_line_breaks = max(name.count("\n") for name in row_names)
    cell_height = LINE * (most_line_breaks + 1.4)
    cell_width = (WIDTH - _MARGINS - max(map(text_width, row_names))) / len(column_names)

    def draw(axes: Axes) -> None:
        axes.grid(False)
        mesh = axes.pcolormesh(column_places, row_places, cells, cmap="viridis")
        colour_bar = axes.figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.05, 1)))
        colour_bar.ax.tick_params(labelsize=FONT_SIZE, length=2, pad=1)
        colour_bar.set_label("return (IQM)", fontsize=FONT_SIZE, labelpad=2)
        axes.set_xticks(column_places, column_names)
        axes.set_yticks(row_places, row_names)
        axes.set(xlabel=plain_label(columns.title), ylabel=plain_label(rows.title))
        axes.set_ylim(len(row_names) - 0.5, -0.5)  # the first row on top

        texts = {place: f"{score:.3g}" for place, score in np.ndenumerate(cells) if not np.isnan(score)}
        if max(map(text_width, texts.values())) < cell_width:
            for (row, column), text in texts.items():
                is_light = np.greater(mesh.norm(cells[row, column]), _LIGHT_CELL)
                colour = "black" if is_light else "white"
                axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=FONT_SIZE - 1)

    return column_figure(draw, height=max(_LEAST_HEIGHT, len(row_names) * cell_height), right=_COLOUR_BAR_WIDTH)
