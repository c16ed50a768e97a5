"""Exact values, without sampling: the optimum by backward induction, and any policy by propagating probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.uav_network.information import Floats, Indices
from jamlab.envs.uav_network.network import Network, State
from jamlab.envs.uav_network.stepping import carry_out

# From states to one action each, or to one row of action probabilities each.
Chooser = Callable[[State], NDArray[Any]]

_ENTRIES_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Optimum:
    value: float
    actions: Indices  # [situation, relay, move class]

    def __call__(self, state: State) -> Indices:
        return self.actions[state]


def solve(network: Network) -> Optimum:
    """The best policy among those that keep to the relay's rules."""
    rules, per_step, scores = network.rules, network.per_step, network.rewarded.mean_score
    cells, classes, _ = rules.allowed.shape
    cell_of_action = np.arange(network.actions.size) // network.per_cell
    actions = np.empty((network.steps, per_step, cells, classes), dtype=np.int64)
    value = np.zeros((per_step, cells))  # by the jammers' state and the relay's cell, before the class is drawn
    for step in reversed(range(network.steps)):
        branches = np.moveaxis(network.successors, 2, 0)
        future = reduce(np.add, (value[branch] for branch in branches)) / len(branches)
        returns = scores[step * per_step : (step + 1) * per_step] / network.steps
        returns = (returns + future[:, network.cue, cell_of_action]).reshape(per_step, cells, -1)
        best_settings, best = returns.argmax(axis=2), returns.max(axis=2)
        for cell, penalty in enumerate(rules.penalty):
            after_move = best[:, None, :] - penalty
            destination = after_move.argmax(axis=2)
            actions[step, :, cell] = destination * network.per_cell + np.take_along_axis(best_settings, destination, 1)
            value[:, cell] = after_move.max(axis=2) @ rules.class_probabilities
    return Optimum(
        float(value[network.first_situations, network.start_cell].mean()), actions.reshape(-1, cells, classes)
    )


@dataclass(frozen=True)
class Occupancy:
    """How often a policy meets each situation and carries out each action, in an average mission."""

    situation: Indices
    action: Indices
    probability: Floats  # sums to 1 over each step
    step: Indices
    moves: Floats  # [cell, destination]: the expected number of each move

    def by_step(self, values: NDArray[Any]) -> Floats:
        """The mean at each step of one value per entry."""
        return np.bincount(self.step, self.probability * values).astype(float)

    def curve(self, table: NDArray[Any]) -> Floats:
        """The mean at each step of a table by situation and action."""
        return self.by_step(table[self.situation, self.action])


def propagate(network: Network, choose: Chooser) -> Occupancy:
    rules, per_step, size = network.rules, network.per_step, network.actions.size
    cells = len(rules.cost)
    reached = np.zeros((per_step, cells))
    reached[network.first_situations, network.start_cell] = 1 / len(network.first_situations)
    moves = np.zeros(rules.cost.shape)
    entries = []
    for step in range(network.steps):
        weights = reached[:, :, None] * rules.class_probabilities
        live = np.argwhere(weights > 0)
        carried_out = np.zeros(per_step * size)
        for chunk in np.array_split(live, 1 + len(live) * size // _ENTRIES_AT_ONCE):
            jammers, relay, move_class = chunk.T
            row, asked, chance = _choices(choose(State(step * per_step + jammers, relay, move_class)))
            mass = weights[jammers, relay, move_class][row] * chance
            destination, action = carry_out(rules.destination, network.per_cell, relay[row], move_class[row], asked)
            np.add.at(carried_out, jammers[row] * size + action, mass)
            np.add.at(moves, (relay[row], destination), mass)
        (taken,) = carried_out.nonzero()
        (jammers, action), mass = np.divmod(taken, size), carried_out[taken]
        entries.append((step * per_step + jammers, action, mass, np.full(len(taken), step)))
        reached = np.zeros_like(reached)
        for branch in np.moveaxis(network.successors, 2, 0):
            np.add.at(reached, (branch[jammers, network.cue[action]], action // network.per_cell), mass)
        reached /= network.successors.shape[2]
    situation, action, probability, steps = map(np.concatenate, zip(*entries, strict=True))
    return Occupancy(situation, action, probability, steps, moves)


def _choices(answer: NDArray[Any]) -> tuple[Indices, Indices, Floats | float]:
    """A chooser's answer as state numbers, actions and their chances."""
    if answer.ndim == 1:
        return np.arange(len(answer)), answer, 1.0
    row, action = answer.nonzero()
    return row, action, answer[row, action] / answer.sum(axis=1, dtype=float)[row]
