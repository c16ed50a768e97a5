"""One-dimensional kernel density estimates, tabulated on a grid."""

import math
from dataclasses import dataclass

import numpy as np

from jamlab.fusion.records import Array
from jamlab.fusion.settings import Kernel

GRID_POINTS = 1024
EPANECHNIKOV_REACH = math.sqrt(5)  # in standard deviations of the kernel


@dataclass(frozen=True, eq=False)
class KernelDensity:
    grid: Array
    density: Array
    bandwidth: float  # the kernel's standard deviation, so that both kernels smooth alike
    lowest: float
    highest: float
    kernel: Kernel

    def table_row(self) -> Array:
        """In the layout that `densities.paper_density` reads."""
        bounded = self.kernel == "epanechnikov"
        with np.errstate(divide="ignore"):
            logs = np.log(self.density if bounded else np.maximum(self.density, 1e-300))
        tail_precision = math.inf if bounded else self.bandwidth**-2
        return np.r_[self.grid[0], self.grid[1] - self.grid[0], self.lowest, self.highest, tail_precision, logs]


def silverman_bandwidth(draws: Array) -> float:
    lower, upper = np.quantile(draws, [0.25, 0.75])
    spread = min(float(draws.std()), (upper - lower) / 1.349)
    return max(1.06 * spread * draws.size**-0.2, 1e-12 * float(np.abs(draws).max()), 1e-150)


def kernel_density(draws: Array, kernel: Kernel) -> KernelDensity:
    """Share each draw between its two grid points, then convolve with the kernel."""
    draws = draws.ravel()
    lowest, highest = float(draws.min()), float(draws.max())
    bandwidth = max(silverman_bandwidth(draws), 2 * (highest - lowest) / GRID_POINTS)
    margin = bandwidth * (EPANECHNIKOV_REACH if kernel == "epanechnikov" else 6)
    grid, step = np.linspace(lowest - margin, highest + margin, GRID_POINTS, retstep=True)
    share, cell = np.modf((draws - grid[0]) / step)
    cells = cell.astype(int)
    mass = np.bincount(cells, 1 - share, GRID_POINTS) + np.bincount(cells + 1, share, GRID_POINTS)
    distance = np.arange(1 - GRID_POINTS, GRID_POINTS) * step / bandwidth
    if kernel == "epanechnikov":
        weights = np.maximum(1 - (distance / EPANECHNIKOV_REACH) ** 2, 0)
    else:
        weights = np.where(np.abs(distance) < 36, np.exp(-0.5 * np.minimum(distance**2, 36**2)), 0)
    density = np.convolve(mass, weights, "valid") / (draws.size * weights.sum() * step)
    return KernelDensity(grid, density, bandwidth, lowest, highest, kernel)
