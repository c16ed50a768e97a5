"""The paper's method: sample each stage in turn, and carry the posterior forward as the next prior.

The paper is "Radar Anti-Jamming Performance Evaluation Based on Logistic Fusion of Multi-Stage SIR Information". What
is carried is the product of two one-dimensional kernel densities, for α and for β, each tabulated on a grid. Dropping
their correlation is what discounts the earlier stages; a joint density would be plain pooling.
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

PRIOR_SD = 20.0  # of α and of β, in the first stage
_EDGE_DRAWS = 20  # a kernel density says little beyond the outermost few draws
_DENSITY = f"{densities.__name__}:paper_density"
GRID_POINTS = 1024
EPANECHNIKOV_REACH = math.sqrt(5)  # in standard deviations of the kernel


@dataclass(frozen=True, eq=False)
class KernelDensity:
    """A density on an even grid, estimated from draws that run from `lowest` to `highest`."""

    grid: Array
    density: Array
    bandwidth: float  # the kernel's standard deviation, so that both kernels smooth alike
    lowest: float
    highest: float
    kernel: Kernel

    def table_row(self) -> Array:
        """In the layout that `densities.paper_density` reads."""
        if self.kernel == "epanechnikov":  # which is 0 beyond its reach
            with np.errstate(divide="ignore"):
                log_densities = np.log(self.density)
            tail_precision = math.inf
        else:
            log_densities = np.log(np.maximum(self.density, 1e-300))
            tail_precision = self.bandwidth**-2
        step = self.grid[1] - self.grid[0]
        return np.append([self.grid[0], step, self.lowest, self.highest, tail_precision], log_densities)


def kernel_density(draws: Array, kernel: Kernel) -> KernelDensity:
    """Share each draw between its two grid points, then convolve with the kernel (linear binning; Wand 1994)."""
    draws = draws.ravel()
    lowest = float(draws.min())
    highest = float(draws.max())
    bandwidth = max(silverman_bandwidth(draws), 2 * (highest - lowest) / GRID_POINTS)  # no finer than the grid
    reach = EPANECHNIKOV_REACH if kernel == "epanechnikov" else 6
    margin = bandwidth * reach
    grid, step = np.linspace(lowest - margin, highest + margin, GRID_POINTS, retstep=True)

    upper_share, lower_point = np.modf((draws - grid[0]) / step)
    lower = lower_point.astype(int)
    mass = np.bincount(lower, 1 - upper_share, GRID_POINTS) + np.bincount(lower + 1, upper_share, GRID_POINTS)

    distance = np.arange(1 - GRID_POINTS, GRID_POINTS) * step / bandwidth
    if kernel == "epanechnikov":
        weights = np.maximum(1 - (distance / EPANECHNIKOV_REACH) ** 2, 0)
    else:  # cut off before the weights underflow
        weights = np.where(np.abs(distance) < 36, np.exp(-0.5 * np.minimum(distance**2, 36**2)), 0)
    density = np.convolve(mass, weights, "valid") / (draws.size * weights.sum() * step)
    return KernelDensity(grid, density, bandwidth, lowest, highest, kernel)


def silverman_bandwidth(draws: Array) -> float:
    """The rule of thumb of Silverman (1986, "Density Estimation", section 3.4), kept above 0 for equal draws."""
    lower, upper = np.quantile(draws, [0.25, 0.75])
    spread = min(float(draws.std()), (upper - lower) / 1.349)
    bandwidth = 1.06 * spread * draws.size**-0.2
    return max(bandwidth, 1e-12 * float(np.abs(draws).max()), 1e-150)


def paper(stages: Sequence[Stage], settings: FitSettings, executor: Executor) -> Fit:
    """The posterior after the last stage. `by_stage` has the one after each."""
    family = Family.of(settings)
    constants = np.append(family.constants(), PRIOR_SD)
    by_stage = {}
    checks = []
    flags: list[Flag] = []
    earlier = None  # the draws of the stage before, in a row for α and one for β
    for stream, stage in enumerate(stages):
        if earlier is None:
            target = _first_target(stage, constants, *level_range(stages))
        else:
            carried = [kernel_density(row, settings.kernel) for row in earlier]
            target = _carried_target(stage, carried, constants)
        draws, diagnostics = sample(target, settings, executor, stream)
        checks.append(diagnostics)
        by_stage[stage.name] = Curves(draws[..., 0], draws[..., 1], family)
        latest = draws.reshape(-1, 2).T
        flags += _prior_flags(latest) if earlier is None else _edge_flags(stage, latest, earlier)
        earlier = latest
    priors = {"alpha": f"normal, sd {PRIOR_SD:g}", "beta": f"normal, sd {PRIOR_SD:g}", "carried": settings.kernel}
    return Fit(by_stage[stages[-1].name], Diagnostics.worst(checks), priors, by_stage, tuple(flags))


def _first_target(stage: Stage, constants: Array, low: float, high: float) -> Target:
    """With the normal prior, for levels from `low` to `high`."""
    raise_the_curve = [1, 0]
    tilt_about_the_middle = [-(low + high) / 2 / (high - low), 1 / (high - low)]
    directions = np.array([raise_the_curve, tilt_about_the_middle])
    return Target(_DENSITY, stage.counts(), np.empty((0, 0)), constants, np.zeros(2), directions)


def _carried_target(stage: Stage, carried: list[KernelDensity], constants: Array) -> Target:
    """A bounded kernel leaves islands of support in the tails, so the chains start at the best point of a grid."""
    counts = stage.counts()
    table = np.array([density.table_row() for density in carried])
    alphas, betas = (_spread_over_support(density) for density in carried)
    candidates = np.array(np.meshgrid(alphas, betas)).reshape(2, -1).T.copy()
    start = max(candidates, key=lambda point: densities.paper_density(point, counts, table, constants))
    directions = np.diag([(density.highest - density.lowest) / 8 + density.bandwidth for density in carried])
    return Target(_DENSITY, counts, table, constants, start, directions, scatter=0.0)


def _spread_over_support(density: KernelDensity) -> Array:
    """Grid points at which the density, and that of both neighbours, is above 0."""
    positive = density.density > 0
    inside = density.grid[1:-1][positive[:-2] & positive[1:-1] & positive[2:]]
    return inside[np.linspace(0, inside.size - 1, 32).astype(int)]


def _prior_flags(draws: Array) -> Iterator[Flag]:
    """The fixed prior is vague only for levels near zero, in units like dB."""
    nearly_as_wide = np.max(draws.std(axis=1) / PRIOR_SD) > 0.25
    in_its_tail = np.max(np.abs(draws.mean(axis=1))) > 2 * PRIOR_SD
    if nearly_as_wide or in_its_tail:
        yield Flag("prior", "the paper's N(0, 20) prior shapes this result, which so depends on the levels' unit")


def _edge_flags(stage: Stage, latest: Array, earlier: Array) -> Iterator[Flag]:
    for name, now, before in zip(("alpha", "beta"), latest, np.sort(earlier), strict=True):
        edge = min(_EDGE_DRAWS, before.size // 20)
        share = np.mean((now < before[edge]) | (now > before[-1 - edge]))
        if share > 0.1:
            yield Flag(
                "edge",
                f"stage '{stage.name}' pulls {share:.0%} of {name}'s draws to the edge of the earlier draws, so the "
                "result depends on the seed and the number of draws; prefer the robust method",
            )
