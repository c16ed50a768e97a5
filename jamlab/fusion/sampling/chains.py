"""Run several chains: tune them during burn-in, and extend them until the diagnostics pass.

Burn-in is split into windows. After each, a chain turns its directions to the axes of the draws that it has just made.
A run that fails its diagnostics is doubled. If it mixes very slowly it starts again, once, with tempering. Each chain
carries its own generator, so its draws are the same in this process and in a Ray task.
"""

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
_TRIALS_AT_THE_TOP = 10  # what all the trials count as, on the flattest rung
_RUNG_RATIO = 4  # of the shares of neighbouring rungs, unless that takes too many
_MOST_RUNGS = 12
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


class _Run(NamedTuple):
    """What one task did with a chain."""

    chain: _Chain  # as it stands afterwards
    draws: Array
    worker: str


def sample(
    target: Target,
    settings: FitSettings,
    executor: Executor,
    stream: int = 0,
    reported: Callable[[Array], Array] = np.asarray,
) -> tuple[Array, Diagnostics]:
    """Draws of `reported(position)`, shaped (chain, draw, parameter). `stream` separates fits that share a seed."""
    chains = [
        _started(target, np.random.default_rng([settings.seed, stream, index])) for index in range(settings.chains)
    ]
    no_draws = reported(np.empty((settings.chains, 0, target.start.size)))
    kept = no_draws
    burn_in, count, thin = settings.burn_in, settings.draws, settings.thin
    per_sweep = sweep_seconds(target.start.size, target.counts.shape[1], settings)
    workers: set[str] = set()
    for extensions in range(settings.extensions + 1):
        rungs = chains[0].shares.size
        seconds = settings.chains * (burn_in + count * thin) * per_sweep * rungs
        runs = executor.map(_advance, [(target, chain, burn_in, count, thin) for chain in chains], seconds)
        chains = [run.chain for run in runs]
        workers.update(run.worker for run in runs)
        new_draws = reported(np.array([run.draws for run in runs]))
        kept = np.concatenate([kept, new_draws], axis=1)
        if kept.shape[1] > max(settings.draws, _DRAWS_KEPT_WHEN_EXTENDING):
            kept = kept[:, 1::2]
            thin *= 2
        diagnostics = replace(diagnose(kept), extensions=extensions, workers=frozenset(workers))
        if diagnostics.passed or extensions == settings.extensions:
            break

        slow = diagnostics.ess < MIN_ESS / 2 and kept.shape[1] >= _DRAWS_BEFORE_TEMPERING
        if slow and target.tempering and rungs == 1:
            chains = [_tempered(chain, target) for chain in chains]
            kept = no_draws
            burn_in, count, thin = settings.burn_in, settings.draws, settings.thin
        else:  # as many again
            burn_in = 0
            count = kept.shape[1]
    return kept, diagnostics


def sweep_seconds(dimensions: int, levels: int, settings: FitSettings) -> float:
    """A rough cost of one sweep. It decides only where the work runs."""
    per_level = 2e-8 if settings.link == "logit" else 1e-7
    return dimensions * (3e-8 * dimensions + per_level * levels)


def _started(target: Target, random: np.random.Generator) -> _Chain:
    """A chain with one rung, somewhere near the target's start."""
    steps = target.scatter * random.standard_normal(len(target.directions))
    start = target.start + steps @ target.directions
    return _Chain(np.ones(1), start[None], target.directions[None], random)


def _tempered(chain: _Chain, target: Target) -> _Chain:
    """Rungs down to the weight of a few trials, where nothing keeps a chain from going anywhere."""
    trials = target.counts[1:].sum()
    log_range = max(math.log(trials / _TRIALS_AT_THE_TOP), 1)
    rungs = min(math.ceil(log_range / math.log(_RUNG_RATIO)) + 1, _MOST_RUNGS)
    shares = np.exp(-np.linspace(0, log_range, rungs))
    positions = np.repeat(chain.positions, rungs, axis=0)
    directions = np.repeat(target.directions[None], rungs, axis=0)
    return _Chain(shares, positions, directions, chain.random)


def _advance(target: Target, chain: _Chain, burn_in: int, count: int, thin: int) -> _Run:
    """Tune a chain for `burn_in` sweeps, and then make `count` draws."""
    density = import_object(target.density)
    # Copies, because Ray hands over read-only arrays and a density may write to its table.
    counts = np.array([target.counts * [[1], [share], [share]] for share in chain.shares], order="C")
    tables = np.array([target.table] * chain.shares.size, order="C")
    constants = np.array(target.constants, dtype=float)
    positions = chain.positions.copy()
    directions = chain.directions.copy()
    random = copy.deepcopy(chain.random)

    for share in _TUNING_WINDOWS:
        length = round(share * burn_in)
        if length == 0:
            continue
        window = slice_sample(density, counts, tables, constants, positions, directions, length, 1, random)
        positions = window[-1]
        settled = window[length // 4 :]  # the first draws may still be on their way in
        directions = np.array([_tuned(directions[rung], settled[:, rung]) for rung in range(chain.shares.size)])
    draws = slice_sample(density, counts, tables, constants, positions, directions, count, thin, random)
    return _Run(_Chain(chain.shares, draws[-1], directions, random), draws[:, 0], process_name())


def _tuned(directions: Array, window: Array) -> Array:
    """Directions along which the window's draws are uncorrelated and have unit variance."""
    if len(window) < 10:
        return directions
    # In the present basis the covariance is well conditioned, whatever the parameters' units.
    coordinates = np.linalg.solve(directions.T, (window - window.mean(axis=0)).T)
    covariance = coordinates @ coordinates.T / len(window)
    # A short window tells its correlations badly, so they are shrunk towards 0.
    shrinkage = len(directions) / (len(directions) + len(window))
    covariance = (1 - shrinkage) * covariance + np.diag(shrinkage * covariance.diagonal() + 1e-12)
    tuned = np.linalg.cholesky(covariance).T @ directions
    if len(tuned) == 2:
        return tuned
    # With more coordinates, most of a direction is noise. Without it a move leaves most stages' densities as they are.
    slight = np.abs(tuned) < _SLIGHT * np.linalg.norm(tuned, axis=0)
    return np.where(slight & ~np.eye(len(tuned), dtype=bool), 0, tuned)
