"""The paper's method: sample each stage in turn, and carry the posterior forward as the next prior.

What is carried is the product of two one-dimensional kernel densities, for α and for β. Dropping their correlation
is what discounts the earlier stages; a joint density would be plain pooling.

One-dimensional kernel density estimates, tabulated on a grid.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jamlab.fusion.curves import Curves, Family
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import Array, Flag, Stage, level_range
from jamlab.fusion.sampling import densities
from jamlab.fusion.sampling.chains import Target, sample
from jamlab.fusion.sampling.diagnostics import Diagnostics
from jamlab.fusion.settings import FitSettings, Kernel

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


PRIOR_SD = 20.0
_EDGE_DRAWS = 20  # a kernel density says little beyond the outermost few draws


def paper(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    family = Family.of(settings)
    constants = np.r_[family.constants(), PRIOR_SD]
    low, high = level_range(stages)
    by_stage, checks = {}, []
    flags: list[Flag] = []
    earlier = None
    for stream, stage in enumerate(stages):
        if earlier is None:
            # Raise the whole curve, or tilt it about the middle level.
            directions = np.array([[1, 0], [-(low + high) / 2 / (high - low), 1 / (high - low)]])
            target = _target(stage, np.empty((0, 0)), constants, np.zeros(2), directions, scatter=1.0)
        else:
            target = _carried_target(stage, [kernel_density(column, settings.kernel) for column in earlier], constants)
        draws, diagnostics = sample(target, settings, executor, stream)
        checks.append(diagnostics)
        by_stage[stage.name] = Curves(draws[..., 0], draws[..., 1], family)
        columns = draws.reshape(-1, 2).T
        flags += _prior_flags(columns) if earlier is None else _edge_flags(stage, columns, earlier)
        earlier = columns
    priors = {"alpha": f"normal, sd {PRIOR_SD:g}", "beta": f"normal, sd {PRIOR_SD:g}", "carried": settings.kernel}
    return Fit(by_stage[stages[-1].name], Diagnostics.worst(checks), priors, by_stage, tuple(flags))


def _target(stage: Stage, table: Array, constants: Array, start: Array, directions: Array, scatter: float) -> Target:
    return Target(f"{densities.__name__}:paper_density", stage.counts(), table, constants, start, directions, scatter)


def _carried_target(stage: Stage, carried: list[KernelDensity], constants: Array) -> Target:
    """A bounded kernel leaves islands of support in the tails, so the chains start at the best point of a grid."""
    counts, table = stage.counts(), np.array([density.table_row() for density in carried])
    alphas, betas = (_spread_over_support(density) for density in carried)
    candidates = np.array(np.meshgrid(alphas, betas)).reshape(2, -1).T.copy()
    start = max(candidates, key=lambda point: densities.paper_density(point, counts, table, constants))
    directions = np.diag([(density.highest - density.lowest) / 8 + density.bandwidth for density in carried])
    return _target(stage, table, constants, start, directions, scatter=0.0)


def _spread_over_support(density: KernelDensity) -> Array:
    positive = density.density > 0
    inside = density.grid[1:-1][positive[:-2] & positive[1:-1] & positive[2:]]
    return inside[np.linspace(0, inside.size - 1, 32).astype(int)]


def _edge_flags(stage: Stage, columns: Array, earlier: Array) -> Iterator[Flag]:
    for name, now, before in zip(("alpha", "beta"), columns, np.sort(earlier), strict=True):
        edge = min(_EDGE_DRAWS, before.size // 20)
        share = np.mean((now < before[edge]) | (now > before[-1 - edge]))
        if share > 0.1:
            yield Flag(
                "edge",
                f"stage '{stage.name}' pulls {share:.0%} of {name}'s draws to the edge of the earlier draws, so the "
                "result depends on the seed and the number of draws; prefer the robust method",
            )


def _prior_flags(columns: Array) -> Iterator[Flag]:
    """The fixed prior is vague only for levels near zero, in units like dB."""
    if np.max(columns.std(axis=1) / PRIOR_SD) > 0.25 or np.max(np.abs(columns.mean(axis=1))) > 2 * PRIOR_SD:
        yield Flag("prior", "the paper's N(0, 20) prior shapes this result, which so depends on the levels' unit")
