"""Pictures of one mission: the map with its beams, the frequency chart and the information curve."""

import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Wedge
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from jamlab.envs.uav_network import links
from jamlab.envs.uav_network.information import Floats
from jamlab.envs.uav_network.network import Network
from jamlab.envs.uav_network.player import Mission
from jamlab.errors import InputError
from jamlab.files import write_atomically
from jamlab.pages.figures import COLOURS, new_figure, png_bytes

MAX_MAPS, MAX_FRAMES = 10, 50  # longer missions are drawn at evenly spaced steps
_SWARM_COLOURS = (COLOURS[0], COLOURS[2])
_JAMMER_COLOURS = (COLOURS[1], COLOURS[3])
_RELAY_COLOUR, _TARGET_COLOUR = COLOURS[4], "black"


def render_mission(network: Network, mission: Mission, curves: Mapping[str, Floats], path: Path) -> None:
    """Write an overview to a `.png` path, or an animation to a `.gif` path. `curves` are scores to compare with."""
    if path.suffix.lower() == ".png":
        write_atomically(path, png_bytes(overview(network, mission, curves), dots_per_inch=90))
    elif path.suffix.lower() == ".gif":
        from PIL import Image

        steps = _spread(len(mission), MAX_FRAMES)
        first, *rest = (Image.fromarray(frame_pixels(network, mission[: step + 1], curves)) for step in steps)
        buffer = io.BytesIO()
        first.save(buffer, format="gif", save_all=True, append_images=rest, duration=1000, loop=0)
        write_atomically(path, buffer.getvalue())
    else:
        raise InputError(f"{path}: name a .png file for a picture or a .gif file for an animation")


def overview(network: Network, mission: Mission, curves: Mapping[str, Floats]) -> Figure:
    steps = _spread(len(mission), MAX_MAPS)
    rows = math.ceil(len(steps) / 5)
    figure = Figure(figsize=(11, 3.1 * rows + 3.6), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[3.1 * rows + 0.3, 3.3], squeeze=False)[:, 0]
    maps = top.subplots(rows, min(len(steps), 5), sharex=True, sharey=True, squeeze=False).ravel()
    for axes, step in zip(maps, steps, strict=False):
        draw_map(axes, network, mission[: step + 1])
    for axes in maps[len(steps) :]:
        axes.set_visible(False)
    top.legend(*maps[0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    frequencies, information = bottom.subplots(1, 2)
    draw_frequencies(frequencies, network, mission)
    draw_information(information, network, curves, mission)
    return figure


def frame_pixels(network: Network, mission: Mission, curves: Mapping[str, Floats] | None = None) -> NDArray[np.uint8]:
    """The mission so far, as rows of RGB pixels."""
    figure, (place, frequencies, information) = new_figure(1, 3, width=12, height=4.2)
    figure.set_dpi(80)
    draw_map(place, network, mission)
    place.legend(loc="center right", bbox_to_anchor=(-0.2, 0.5), fontsize=8, frameon=False)
    draw_frequencies(frequencies, network, mission)
    draw_information(information, network, curves or {}, mission)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()


def draw_map(axes: Axes, network: Network, mission: Mission) -> None:
    """The mission's latest step, or the start. A beam is its true pattern, scaled so that its peak reaches the aim."""
    scenario, target, relay = network.scenario, network.scenario.target, network.scenario.relay
    step = max(len(mission) - 1, 0)
    corners = [scenario.jammer2.position, *(swarm.position for swarm in network.swarms)]
    corners += [(x, relay.y) for x in network.actions.relay_x] + [(x, target.y) for x in target.path_x + target.cells_x]
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    reach = float(np.hypot(*(high - low)))
    margin = 0.05 * reach
    axes.set(xlim=(low[0] - margin, high[0] + margin), ylim=(low[1] - margin, high[1] + margin), aspect="equal")
    axes.locator_params(integer=True, nbins=4)
    axes.set_title(f"step {step}" if mission else "start", fontsize=10)

    direction, half_width = links.scan_direction(scenario)[step], scenario.jammer2.beam_width_deg / 2
    scan = (direction - half_width, direction + half_width)
    axes.add_patch(Wedge(scenario.jammer2.position, 2 * reach, *scan, color=_JAMMER_COLOURS[1], alpha=0.25, lw=0))
    axes.plot(network.actions.relay_x, [relay.y] * len(network.actions.relay_x), ".", color="#aaaaaa")
    relay_x = network.actions.relay_x[mission[-1][1].state.relay[0] if mission else network.start_cell]
    for swarm, colour in zip(network.swarms, _SWARM_COLOURS, strict=True):
        if mission:
            axes.fill(*_beam_outline(network, swarm, int(mission[-1][1].action[0])), color=colour, alpha=0.3, lw=0.8)
        axes.plot([swarm.position[0], relay_x], [swarm.position[1], relay.y], ":", color=colour, lw=1)
        axes.plot(
            *swarm.position, "^", color=colour, markersize=10 - 4 * swarm.number, label=f"swarm {swarm.number + 1}"
        )
    axes.plot(relay_x, relay.y, "s", color=_RELAY_COLOUR, label="relay")
    scatterers = np.add(target.path_x[step], target.scatterer_offsets)
    axes.plot(target.path_x[step], target.y, "o", color=_JAMMER_COLOURS[0], mfc="none", ms=8, label="jammer 1")
    axes.plot(scatterers, [target.y] * len(scatterers), ".", color=_TARGET_COLOUR, markersize=4, label="target")
    axes.plot(*scenario.jammer2.position, "D", color=_JAMMER_COLOURS[1], label="jammer 2")


def draw_frequencies(axes: Axes, network: Network, mission: Mission) -> None:
    scenario, steps = network.scenario, np.arange(len(mission))
    situations, actions = _history(mission)
    settings = network.actions.decode(actions)
    jammers, jammer_ghz = (scenario.jammer1, scenario.jammer2), network.jammer_ghz(situations)
    bands = [
        (jammer_ghz[0], jammers[0].bandwidth_mhz, 0.9, _JAMMER_COLOURS[0], 0.35, "jammer 1"),
        (settings["transmit_ghz"], scenario.radar.bandwidth_mhz, 0.45, COLOURS[0], 1, "transmit"),
        (jammer_ghz[1], jammers[1].bandwidth_mhz, 0.9, _JAMMER_COLOURS[1], 0.35, "jammer 2"),
        (settings["forward_ghz"], scenario.radar.bandwidth_mhz, 0.45, _RELAY_COLOUR, 1, "forward"),
    ]
    for centre, megahertz, width, colour, alpha, label in bands if mission else []:
        axes.bar(steps, megahertz / 1000, width, centre - megahertz / 2000, color=colour, alpha=alpha, label=label)
    reached = [*scenario.radar.transmit_ghz, *scenario.radar.forward_ghz]
    reached += [bound(machine.frequency_ghz) for machine in network.jammers for bound in (np.min, np.max)]
    margin = max(scenario.radar.bandwidth_mhz, *(jammer.bandwidth_mhz for jammer in jammers)) / 1600
    _label(axes, network, "frequency (GHz)", (min(reached) - margin, max(reached) + margin))


def draw_information(axes: Axes, network: Network, curves: Mapping[str, Floats], mission: Mission) -> None:
    """The score of each step of the mission, and the mean scores in `curves`."""
    for index, (label, curve) in enumerate(curves.items()):
        width = 1.5 if index else 4  # the first curve stays visible under an equal one
        axes.plot(
            curve, "--" if label == "optimum" else "-", lw=width, color=COLOURS[index % len(COLOURS)], label=label
        )
    measure = network.information
    if mission:
        scores = measure.score([outcome.information[0] for _, outcome in mission])
        axes.plot(scores, "o", color="black", markersize=5, label="this mission")
    top = max(1.0, float(measure.mean_score.max()), *(np.max(line.get_ydata()) for line in axes.lines))
    _label(axes, network, "information score", (-0.02, 1.05 * top))


def _label(axes: Axes, network: Network, quantity: str, limits: tuple[float, float]) -> None:
    axes.set(xlabel="step", ylabel=quantity, xlim=(-0.6, network.steps - 0.4), ylim=limits)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[1]:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize=8, frameon=False)


def _beam_outline(network: Network, swarm: links.Swarm, action: int) -> tuple[Any, Any]:
    scenario, settings = network.scenario, network.actions.decode(action)
    elements = swarm.elements_on[int(network.actions.levels(action)["width_deg"])]
    angles = np.linspace(-90, 90, 721)
    gain = links.beam_gain(scenario, swarm, elements, float(settings["transmit_ghz"]), settings["aim_x"], angles)
    x, y = swarm.position
    radius = np.hypot(settings["aim_x"] - x, scenario.target.y - y) * gain / gain.max()
    facing = np.sign(scenario.target.y - y)
    return x + radius * np.sin(np.radians(angles)), y + facing * radius * np.cos(np.radians(angles))


def _history(mission: Mission) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    situations = [state.situation[0] for state, _ in mission]
    return np.array(situations, np.int64), np.array([outcome.action[0] for _, outcome in mission], np.int64)


def _spread(steps: int, most: int) -> list[int]:
    return np.linspace(0, steps - 1, min(steps, most)).round().astype(int).tolist()
