"""Run several chains: tune them during burn-in, and extend them until the diagnostics pass."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jamlab.fusion.parallel import Executor, process_name
from jamlab.fusion.records import Array
from jamlab.fusion.sampling.diagnostics import MIN_ESS, Diagnostics, diagnose
from jamlab.fusion.sampling.slice_sampler import slice_sample
from jamlab.fusion.settings import FitSettings
from jamlab.settings import import_object

_TUNING_WINDOWS = (0.1, 0.1, 0.15, 0.25, 0.4)  # shares of the burn-in
_DRAWS_BEFORE_TEMPERING = 2000  # per chain
_TRIALS_AT_THE_TOP, _MOST_RUNGS = 10, 12
_SLIGHT = 0.25  # of a coordinate's standard deviation
_DRAWS_KEPT_WHEN_EXTENDING = 10_000  # per chain; a longer run is thinned


@dataclass(frozen=True, eq=False)
class Target:
    """A posterior. The density goes by name, `module:function`, so that workers load it from numba's cache."""

    density: str
    counts: Array
    table: Array
    constants: Array
    start: Array
    directions: Array  # a first guess at the posterior's axes, one a row
    scatter: float = 1.0  # how far apart the chains start, in lengths of those directions
    tempering: bool = False  # whether it may have ridges or modes that only tempering gets round


class _Chain(NamedTuple):
    """A row for each rung. The first is the posterior; the others count the trials at ever smaller shares."""

    shares: Array
    positions: Array
    directions: Array
    random: np.random.Generator


def sample(
    target: Target,
    settings: FitSettings,
    executor: Executor,
    stream: int = 0,
    reported: Callable[[Array], Array] = np.asarray,
) -> tuple[Array, Diagnostics]:
    """Draws of `reported(position)`, shaped (chain, draw, parameter). `stream` separates fits that share a seed."""
    chains = []
    for index in range(settings.chains):
        random = np.random.default_rng([settings.seed, stream, index])
        start = target.start + target.scatter * random.standard_normal(len(target.directions)) @ target.directions
        chains.append(_Chain(np.ones(1), start[None], target.directions[None], random))
    kept = reported(np.empty((settings.chains, 0, target.start.size)))
    burn_in, count, thin = settings.burn_in, settings.draws, settings.thin
    per_sweep = sweep_seconds(target.start.size, target.counts.shape[1], settings)
    workers: set[str] = set()
    for extensions in range(settings.extensions + 1):
        seconds = settings.chains * (burn_in + count * thin) * per_sweep * chains[0].shares.size
        results = executor.map(_advance, [(target, chain, burn_in, count, thin) for chain in chains], seconds)
        chains = [chain for chain, _, _ in results]
        workers.update(worker for _, _, worker in results)
        kept = np.concatenate([kept, reported(np.array([draws for _, draws, _ in results]))], axis=1)
        if kept.shape[1] > max(settings.draws, _DRAWS_KEPT_WHEN_EXTENDING):
            kept, thin = kept[:, 1::2], 2 * thin
        diagnostics = replace(diagnose(kept), extensions=extensions, workers=frozenset(workers))
        if diagnostics.passed:
            break
        burn_in, count = 0, kept.shape[1]
        slow = diagnostics.ess < MIN_ESS / 2 and kept.shape[1] >= _DRAWS_BEFORE_TEMPERING
        if target.tempering and slow and chains[0].shares.size == 1 and extensions < settings.extensions:
            chains = [_tempered(chain, target) for chain in chains]
            kept, burn_in, count, thin = kept[:, :0], settings.burn_in, settings.draws, settings.thin
    return kept, diagnostics


def sweep_seconds(dimensions: int, levels: int, settings: FitSettings) -> float:
    """A rough cost of one sweep. It decides only where the work runs."""
    return dimensions * (3e-8 * dimensions + (2e-8 if settings.link == "logit" else 1e-7) * levels)


def _tempered(chain: _Chain, target: Target) -> _Chain:
    """Rungs down to the weight of a few trials, where nothing keeps a chain from going anywhere."""
    fall = max(math.log(target.counts[1:].sum() / _TRIALS_AT_THE_TOP), 1)
    shares = np.exp(-np.linspace(0, fall, min(math.ceil(fall / math.log(4)) + 1, _MOST_RUNGS)))
    positions, directions = (
        np.repeat(part, shares.size, axis=0) for part in (chain.positions, target.directions[None])
    )
    return _Chain(shares, positions, directions, chain.random)


def _advance(target: Target, chain: _Chain, burn_in: int, count: int, thin: int) -> tuple[_Chain, Array, str]:
    density = import_object(target.density)
    # Copies, because Ray hands over read-only arrays and a density may write to its table.
    counts = np.array([target.counts * [[1], [share], [share]] for share in chain.shares], order="C")
    model = counts, np.array([target.table] * chain.shares.size, order="C"), np.array(target.constants, dtype=float)
    positions, directions, random = chain.positions.copy(), chain.directions.copy(), copy.deepcopy(chain.random)
    for share in _TUNING_WINDOWS:
        if length := round(share * burn_in):
            window = slice_sample(density, *model, positions, directions, length, 1, random)
            by_rung = window[length // 4 :].swapaxes(0, 1)
            positions, directions = window[-1], np.array(list(map(_tuned, directions, by_rung)))
    draws = slice_sample(density, *model, positions, directions, count, thin, random)
    return _Chain(chain.shares, draws[-1], directions, random), draws[:, 0], process_name()


def _tuned(directions: Array, window: Array) -> Array:
    """Directions along which the window's draws are uncorrelated and have unit variance."""
    if len(window) < 10:
        return directions
    # In the present basis the covariance is well conditioned, whatever the parameters' units.
    coordinates = np.linalg.solve(directions.T, (window - window.mean(axis=0)).T)
    covariance = coordinates @ coordinates.T / len(window)
    shrinkage = len(directions) / (len(directions) + len(window))
    covariance = (1 - shrinkage) * covariance + np.diag(shrinkage * covariance.diagonal() + 1e-12)
    tuned = np.linalg.cholesky(covariance).T @ directions
    if len(tuned) == 2:
        return tuned
    # With more coordinates, most of a direction is noise. Without it a move leaves most stages' densities as they are.
    slight = np.abs(tuned) < _SLIGHT * np.linalg.norm(tuned, axis=0)
    return np.where(slight & ~np.eye(len(tuned), dtype=bool), 0, tuned)
