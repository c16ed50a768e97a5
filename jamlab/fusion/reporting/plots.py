"""Plots of a fusion. Each draws on the axes that it is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator
from scipy import ndimage

from jamlab.fusion.axis import Axis
from jamlab.fusion.curves import Curves
from jamlab.fusion.decision import curve_answers
from jamlab.fusion.records import Array, Stage
from jamlab.fusion.reporting.fitted import Fitted
from jamlab.fusion.sampling.diagnostics import autocovariance
from jamlab.pages import COLOURS, line_style, plain_label

LEVEL = "Level"
STEEPEST_POINT = "Steepest point"
STEEPNESS = "Steepness"
RATE = "Success rate"
Style = dict[str, Any]
_MOST_MARKERS = 25
_MOST_TRACE_POINTS = 400
_MOST_DRAWS = 2500  # more would not change a picture


def stage_style(result: Fitted, stage: Stage) -> Style:
    """Solid lines, as long as the colours last."""
    turn, place = divmod(result.placed[::-1].index(stage), len(COLOURS))
    return line_style(turn) | {"color": COLOURS[place]}


def curve(
    axes: Axes, curves: Curves, levels: Array, label: str, color: str, *, shaded: bool = True, linestyle: Any = "-"
) -> None:
    band = curve_answers.band(curves, levels, _MOST_DRAWS)
    axes.plot(levels, band["mean"], color=color, label=plain_label(label), linestyle=linestyle if shaded else "--")
    if shaded:
        axes.fill_between(levels, band["low"], band["high"], color=color, alpha=0.18, linewidth=0)
    axes.set(xlabel=LEVEL, ylabel=RATE, ylim=(-0.04, 1.04))


def observed(axes: Axes, stage: Stage, colour: str, label: str | None = None) -> None:
    shown = stage.coarsened(_MOST_MARKERS)
    sizes = 8 + 14 * np.sqrt(shown.trials / shown.trials.max())
    axes.scatter(shown.levels, shown.successes / shown.trials, sizes, color=colour, label=label, zorder=3)


def methods(axes: Axes, result: Fitted) -> None:
    """The chosen method's curve with its band, the other methods, and the reference's data."""
    drawn = set()
    for (name, fit), colour in zip(result.fits.items(), COLOURS, strict=False):
        if id(fit) not in drawn:
            curve(axes, fit.curves, result.positions, name, colour, shaded=fit is result.fit)
        drawn.add(id(fit))
    observed(axes, result.placed[-1], "black", plain_label(f"{result.reference.name} data"))
    if result.settings.require:
        levels, rates, _ = np.transpose(result.settings.requirements)
        axes.plot(result.axis.position(levels), rates, "X", color="#c2410c", ms=9, label="requirement")
    legend(axes, result.direction)


def stages(axes: Axes, result: Fitted, by_stage: Mapping[str, Curves]) -> None:
    for stage in result.placed:
        style = stage_style(result, stage)
        curve(axes, by_stage[stage.name], result.positions, stage.name, **style)
        observed(axes, stage, style["color"])
    legend(axes, result.direction)


def show_unit(axes: Axes, axis: Axis) -> None:
    """Plots are drawn in positions. Where those run across, label them as levels."""
    if axes.get_xlabel() in (LEVEL, STEEPEST_POINT):
        axes.set_xlabel(plain_label(axis.label.replace(LEVEL, axes.get_xlabel(), 1)))
        if axis.log:
            low, high = axis.level(axes.get_xlim())
            ticks = LogLocator(subs=(1,) if high > 1000 * low else (1, 2, 5)) if high > 6 * low else MaxNLocator(6)
            shown = [tick for tick in ticks.tick_values(low, high) if low <= tick <= high]
            axes.set_xticks(axis.position(shown), [f"{tick:g}" for tick in shown])


def legend(axes: Axes, direction: int = 1) -> None:
    """In the corner that a success curve leaves empty."""
    count = len(axes.get_legend_handles_labels()[1])
    size, columns = 8 if count < 8 else 6, 1 + count // 11
    axes.legend(loc="upper left" if direction > 0 else "upper right", fontsize=size, ncols=columns, frameon=False)


def trace(axes: Axes, draws: Array, name: str) -> None:
    stride = -(-draws.shape[1] // _MOST_TRACE_POINTS)
    axes.plot(np.arange(draws.shape[1])[::stride], draws[:, ::stride].T, linewidth=0.5, alpha=0.8)
    axes.set(xlabel="Draw", ylabel=name)


def autocorrelation(axes: Axes, draws: Mapping[str, Array]) -> None:
    for name, chains in draws.items():
        covariance = autocovariance(chains)[:31]
        axes.plot(covariance / (covariance[0] or 1), marker=".", label=name)
    axes.set(xlabel="Lag", ylabel="Autocorrelation")
    axes.legend(loc="upper right", fontsize=8, frameon=False)


def joint_posterior(axes: Axes, result: Fitted, by_stage: Mapping[str, Curves]) -> None:
    """Regions that hold 50% and 90% of each curve's steepest point and steepness."""
    for stage in result.placed:
        if curves := by_stage.get(stage.name):
            style = stage_style(result, stage)
            _contours(axes, curves.inflection.ravel(), -result.direction * curves.beta.ravel(), style)
            axes.plot([], [], label=plain_label(stage.name), **style)
    axes.use_sticky_edges = False
    axes.set(xlabel=STEEPEST_POINT, ylabel=STEEPNESS)
    axes.legend(loc="lower right", fontsize=8, frameon=False, ncols=1 + len(by_stage) // 11)


def rate_density(axes: Axes, curves: Curves, levels: Array) -> None:
    """The success rate's distribution at every level; darker is more probable."""
    rates = curve_answers.thinned_rates(curves, levels, 4 * _MOST_DRAWS)
    counts = np.array([np.bincount(np.minimum(row * 50, 49).astype(int), minlength=50) for row in rates])
    extent = (levels[0], levels[-1], 0, 1)
    axes.imshow(np.sqrt(counts.T), origin="lower", aspect="auto", extent=extent, cmap="Blues")
    axes.grid(False)
    axes.set(xlabel=LEVEL, ylabel=RATE)


def rate_histograms(axes: Axes, curves: Mapping[str, Curves], level: float, axis: Axis) -> None:
    rates = {name: each.rates(axis.position([level])).ravel() for name, each in curves.items()}
    edges = np.histogram_bin_edges(np.concatenate(list(rates.values())).round(9), 40)
    for name, draws in rates.items():
        axes.stairs(np.histogram(draws.round(9), edges)[0] / draws.size, edges, label=plain_label(name), linewidth=1.5)
    axes.set(xlabel=plain_label(f"Success rate at {axis.text(float(f'{level:.4g}'))}"), ylabel="Share of draws")
    axes.legend(loc="upper left", fontsize=8, frameon=False)


def roc(axes: Axes, result: Fitted) -> None:
    for stage in result.placed:
        false, true, area = curve_answers.roc(result.curves, stage)
        if false.size:
            label = plain_label(f"{stage.name}: AUC {area:.3f}")
            axes.plot(false, true, label=label, **stage_style(result, stage))
    axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    axes.legend(loc="lower right", fontsize=8, frameon=False, ncols=1 + len(result.placed) // 11)


def next_trials(axes: Axes, levels: Array, shares: list[float]) -> None:
    axes.plot(levels, 100 * np.array(shares))
    axes.set(xlabel=LEVEL, ylabel="Variance removed (%)", ylim=(0, None))


def _contours(axes: Axes, horizontal: Array, vertical: Array, style: Style) -> None:
    ranges = [np.quantile(draws, [0.005, 0.995]) for draws in (horizontal, vertical)]
    if not all(high > low for low, high in ranges):
        axes.plot(horizontal[0], vertical[0], "o", color=style["color"])
        return
    padded = [(low - 0.1 * (high - low), high + 0.1 * (high - low)) for low, high in ranges]
    counts, columns, rows = np.histogram2d(horizontal, vertical, 48, padded)
    density = ndimage.gaussian_filter(counts, 1.5)
    ordered = np.sort(density, axis=None)[::-1]
    heights = np.unique(np.interp(np.array([0.9, 0.5]) * horizontal.size, ordered.cumsum(), ordered))
    centres = [(edges[1:] + edges[:-1]) / 2 for edges in (columns, rows)]
    axes.contour(
        *centres, density.T, heights, colors=style["color"], linestyles=[style["linestyle"]], linewidths=[0.8, 1.6]
    )
