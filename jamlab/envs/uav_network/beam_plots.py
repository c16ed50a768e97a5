"""Pictures of array patterns, with the predicted and the realised pointing marked."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from jamlab.envs.uav_network.beams import LinearArray, PlanarArray

FLOOR_DB = -40


def plot_linear(axes: Axes, array: LinearArray, repeats: Sequence[int]) -> None:
    """Add the pattern of one summed code to `axes`. The dashed line is the formula's prediction."""
    angles = np.linspace(-90, 90, 1801)
    code = array.code(repeats)
    label = f"p = {', '.join(map(str, repeats))}: peak at {array.realised_pointing(code):.2f}°"
    (line,) = axes.plot(angles, _decibels(array.pattern(code, angles)), linewidth=1, label=label)
    axes.axvline(array.predicted_pointing(repeats), color=line.get_color(), linestyle="--", linewidth=0.8)
    axes.set(xlabel="angle (°)", ylabel="power (dB)", xlim=(-90, 90), ylim=(FLOOR_DB, 1))
    axes.legend(loc="upper left", fontsize=8)


def plot_planar(
    axes: Axes, array: PlanarArray, azimuth_repeats: Sequence[int], elevation_repeats: Sequence[int]
) -> None:
    """Draw the pattern over the forward hemisphere. The cross is the formula's prediction."""
    angles = np.linspace(-90, 90, 361)
    code = array.code(azimuth_repeats, elevation_repeats)
    power = _decibels(array.pattern(code, angles, angles))
    image = axes.imshow(power, origin="lower", extent=(-90, 90, -90, 90), vmin=FLOOR_DB, vmax=0)
    predicted_elevation, predicted_azimuth = array.predicted_pointing(azimuth_repeats, elevation_repeats)
    axes.plot(predicted_azimuth, predicted_elevation, "r+")
    elevation, azimuth = array.realised_pointing(code)
    axes.set(xlabel="azimuth (°)", ylabel="elevation (°)")
    axes.set_title(f"peak at elevation {elevation:.2f}°, azimuth {azimuth:.2f}°", fontsize=9)
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label="power (dB)")


def _decibels(power: NDArray[np.float64]) -> NDArray[np.float64]:
    least_power = 10 ** ((FLOOR_DB - 10) / 10)  # a null stays finite, and below the picture
    return 10 * np.log10(np.maximum(power, least_power))
