"""The paper's method: sample each stage in turn, and carry the posterior forward as the next prior.

What is carried is the product of two one-dimensional kernel densities, for α and for β. Dropping their correlation
is what discounts the earlier stages; a joint density would be plain pooling.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from jamlab.fusion.curves import Curves, Family
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.methods.kernel_density import KernelDensity, kernel_density
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import Array, Flag, Stage, level_range
from jamlab.fusion.sampling import densities
from jamlab.fusion.sampling.chains import Target, sample
from jamlab.fusion.sampling.diagnostics import Diagnostics
from jamlab.fusion.settings import FitSettings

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
