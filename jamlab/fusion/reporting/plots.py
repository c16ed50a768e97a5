"""Plots of a fusion. Each draws on the axes that it is given, so that the report and the reproduction can lay them out.

Levels are drawn as positions on the axis. `show_unit` then labels them as the user's levels.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Locator, LogLocator, MaxNLocator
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
_MOST_LAGS = 30
_RATE_BINS = 50
_MOST_TRACE_POINTS = 400
_MOST_DRAWS = 2500  # more would not change a picture


def stage_style(result: Fitted, stage: Stage) -> Style:
    """Solid lines, as long as the colours last."""
    turn, place = divmod(result.placed[::-1].index(stage), len(COLOURS))
    return line_style(turn) | {"color": COLOURS[place]}


def curve(
    axes: Axes, curves: Curves, levels: Array, label: str, color: str, *, shaded: bool = True, linestyle: Any = "-"
) -> None:
    """The mean curve with its 90% band or, if not `shaded`, as a dashed line alone."""
    band = curve_answers.band(curves, levels, _MOST_DRAWS)
    axes.plot(levels, band["mean"], color=color, label=plain_label(label), linestyle=linestyle if shaded else "--")
    if shaded:
        axes.fill_between(levels, band["low"], band["high"], color=color, alpha=0.18, linewidth=0)
    axes.set(xlabel=LEVEL, ylabel=RATE, ylim=(-0.04, 1.04))


def observed(axes: Axes, stage: Stage, colour: str, label: str | None = None) -> None:
    """A stage's observed rates, with larger markers for more trials."""
    shown = stage.coarsened(_MOST_MARKERS)
    sizes = 8 + 14 * np.sqrt(shown.trials / shown.trials.max())
    axes.scatter(shown.levels, shown.successes / shown.trials, sizes, color=colour, label=label, zorder=3)


def methods(axes: Axes, result: Fitted) -> None:
    """The chosen method's curve with its band, the other methods, and the reference's data."""
    for (name, fit), colour in zip(result.distinct_fits.items(), COLOURS, strict=False):
        curve(axes, fit.curves, result.positions, name, colour, shaded=fit is result.fit)
    observed(axes, result.placed[-1], "black", plain_label(f"{result.reference.name} data"))
    if result.settings.require:
        levels, rates, _ = np.transpose(result.settings.requirements)
        axes.plot(result.axis.position(levels), rates, "X", color="#c2410c", ms=9, label="requirement")
    legend(axes, result.direction)


def stages(axes: Axes, result: Fitted, by_stage: Mapping[str, Curves]) -> None:
    """Each stage's data, and the curve that `by_stage` has for it."""
    for stage in result.placed:
        style = stage_style(result, stage)
        curve(axes, by_stage[stage.name], result.positions, stage.name, **style)
        observed(axes, stage, style["color"])
    legend(axes, result.direction)


def show_unit(axes: Axes, axis: Axis) -> None:
    """Plots are drawn in positions. Where those run across, label them as levels."""
    label = axes.get_xlabel()
    if label not in (LEVEL, STEEPEST_POINT):
        return
    axes.set_xlabel(plain_label(axis.label.replace(LEVEL, label, 1)))
    if not axis.log:
        return
    low, high = axis.level(axes.get_xlim())
    locator: Locator
    if high > 1000 * low:
        locator = LogLocator(subs=(1,))
    elif high > 6 * low:
        locator = LogLocator(subs=(1, 2, 5))
    else:
        locator = MaxNLocator(6)
    ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
    axes.set_xticks(axis.position(ticks), [f"{tick:g}" for tick in ticks])


def legend(axes: Axes, direction: int = 1) -> None:
    """In the corner that a success curve leaves empty."""
    _, labels = axes.get_legend_handles_labels()
    size = 8 if len(labels) < 8 else 6
    columns = _legend_columns(len(labels))
    axes.legend(loc="upper left" if direction > 0 else "upper right", fontsize=size, ncols=columns, frameon=False)


def trace(axes: Axes, draws: Array, name: str) -> None:
    """A line for each chain of draws shaped (chain, draw)."""
    stride = math.ceil(draws.shape[1] / _MOST_TRACE_POINTS)
    axes.plot(np.arange(draws.shape[1])[::stride], draws[:, ::stride].T, linewidth=0.5, alpha=0.8)
    axes.set(xlabel="Draw", ylabel=name)


def autocorrelation(axes: Axes, draws: Mapping[str, Array]) -> None:
    """A line for each quantity, whose draws are shaped (chain, draw)."""
    for name, chains in draws.items():
        covariance = autocovariance(chains)[: _MOST_LAGS + 1]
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
    axes.legend(loc="lower right", fontsize=8, frameon=False, ncols=_legend_columns(len(by_stage)))


def rate_density(axes: Axes, curves: Curves, levels: Array) -> None:
    """The success rate's distribution at every level; darker is more probable."""
    rates = curve_answers.thinned_rates(curves, levels, 4 * _MOST_DRAWS)
    bins = np.minimum(rates * _RATE_BINS, _RATE_BINS - 1).astype(int)
    counts = np.array([np.bincount(row, minlength=_RATE_BINS) for row in bins])
    extent = (levels[0], levels[-1], 0, 1)
    axes.imshow(np.sqrt(counts.T), origin="lower", aspect="auto", extent=extent, cmap="Blues")
    axes.grid(False)
    axes.set(xlabel=LEVEL, ylabel=RATE)


def rate_histograms(axes: Axes, curves: Mapping[str, Curves], level: float, axis: Axis) -> None:
    """The distribution of the success rate at `level`, under each of the named curves."""
    position = axis.position([level])
    # Rounded, since rates that differ only in their last bits leave no room for the bins.
    rates = {name: draws.rates(position).ravel().round(9) for name, draws in curves.items()}
    edges = np.histogram_bin_edges(np.concatenate(list(rates.values())), 40)
    for name, draws in rates.items():
        counts, _ = np.histogram(draws, edges)
        axes.stairs(counts / draws.size, edges, label=plain_label(name), linewidth=1.5)
    shown_level = float(f"{level:.4g}")
    axes.set(xlabel=plain_label(f"Success rate at {axis.text(shown_level)}"), ylabel="Share of draws")
    axes.legend(loc="upper left", fontsize=8, frameon=False)


def roc(axes: Axes, result: Fitted) -> None:
    """The fused curve as a predictor of each stage's trials."""
    for stage in result.placed:
        false, true, area = curve_answers.roc(result.curves, stage)
        if false.size:
            label = plain_label(f"{stage.name}: AUC {area:.3f}")
            axes.plot(false, true, label=label, **stage_style(result, stage))
    axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    axes.legend(loc="lower right", fontsize=8, frameon=False, ncols=_legend_columns(len(result.placed)))


def next_trials(axes: Axes, levels: Array, shares: list[float]) -> None:
    """The share of the needed level's variance that further trials at each level would remove."""
    axes.plot(levels, 100 * np.array(shares))
    axes.set(xlabel=LEVEL, ylabel="Variance removed (%)", ylim=(0, None))


def _legend_columns(entries: int) -> int:
    return 1 + entries // 11


def _contours(axes: Axes, horizontal: Array, vertical: Array, style: Style) -> None:
    """Outline the densest regions that hold 50% and 90% of the draws, from a smoothed histogram."""
    ranges = [np.quantile(draws, [0.005, 0.995]) for draws in (horizontal, vertical)]
    if not all(high > low for low, high in ranges):  # the chains never moved
        axes.plot(horizontal[0], vertical[0], "o", color=style["color"])
        return
    padded = [(low - 0.1 * (high - low), high + 0.1 * (high - low)) for low, high in ranges]
    counts, x_edges, y_edges = np.histogram2d(horizontal, vertical, 48, padded)
    density = ndimage.gaussian_filter(counts, 1.5)
    densest_first = np.sort(density, axis=None)[::-1]
    draws_inside = np.array([0.9, 0.5]) * horizontal.size
    heights = np.unique(np.interp(draws_inside, densest_first.cumsum(), densest_first))
    x = (x_edges[1:] + x_edges[:-1]) / 2
    y = (y_edges[1:] + y_edges[:-1]) / 2
    line = {"colors": style["color"], "linestyles": [style["linestyle"]], "linewidths": [0.8, 1.6]}
    axes.contour(x, y, density.T, heights, **line)
