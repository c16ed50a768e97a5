"""Exact values, without sampling: the optimum by backward induction, and any policy by propagating probabilities."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jamlab.envs.uav_network.information import Floats, Indices
from jamlab.envs.uav_network.network import Network, State
from jamlab.envs.uav_network.observation import is_unknown
from jamlab.envs.uav_network.step_kernel import carry_out

# From seen states to one action each, or to one row of action probabilities each.
Chooser = Callable[[State], NDArray[Any]]

_ENTRIES_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Optimum:
    value: float
    actions: Indices  # [situation, relay, move class]

    def __call__(self, state: State) -> Indices:
        return self.actions[state]


def needs_recall(network: Network) -> bool:
    """Whether the past says more about the jammers than the observation does."""
    jammers, steps = network.scenario.jammers, range(network.steps)
    return any(
        is_unknown(jammer, step, True) != is_unknown(jammer, step, False) for jammer in jammers for step in steps
    )


def solve(network: Network, recall: bool = False) -> Optimum:
    """The best policy that keeps to the relay's rules, if states that it cannot tell apart are equally likely.

    With `recall` it is told all of the past, which no policy can beat, and it reads true situations, not observed ones.
    """
    rules, per_step, scores = network.rules, network.per_step, network.rewarded.mean_score
    cells, classes, _ = rules.allowed.shape
    cell_of_action = np.arange(network.actions.size) // network.per_cell
    actions = np.empty((network.steps, per_step, cells, classes), dtype=np.int64)
    value = np.zeros((per_step, cells))  # by the jammers' state and the relay's cell, before the class is drawn
    for step in reversed(range(network.steps)):
        branches = np.moveaxis(network.successors, 2, 0)
        future = reduce(np.add, (value[branch] for branch in branches)) / len(branches)
        returns = scores[step * per_step : (step + 1) * per_step] / network.steps
        returns = (returns + future[:, network.cue, cell_of_action]).reshape(*(m.states for m in network.jammers), -1)
        for axis, jammer in enumerate(network.scenario.jammers):
            if is_unknown(jammer, step, recall):
                returns[:] = returns.mean(axis=axis, keepdims=True)
        returns = returns.reshape(per_step, cells, -1)
        best_settings, best = returns.argmax(axis=2), returns.max(axis=2)
        for cell, penalty in enumerate(rules.penalty):
            after_move = best[:, None, :] - penalty
            destination = after_move.argmax(axis=2)
            actions[step, :, cell] = destination * network.per_cell + np.take_along_axis(best_settings, destination, 1)
            value[:, cell] = after_move.max(axis=2) @ rules.class_probabilities
    actions = actions if recall else actions[:, network.sight.implied]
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
    rules, sight, per_step = network.rules, network.sight, network.per_step
    cells, classes, _ = rules.allowed.shape
    reached = np.zeros((*sight.sighting.shape, cells))  # [backlog, the jammers' state, relay]
    reached[0, network.first_situations, network.start_cell] = 1 / len(network.first_situations)
    moves, views_shape = np.zeros(rules.cost.shape), (network.steps * network.sightings, cells, classes)
    to_cell, entries = cell_of_each_action(network), []
    for step in range(network.steps):
        weights = reached[..., None] * rules.class_probabilities
        backlog, jammers, *context = live = weights.nonzero()
        # The policy is asked once for each view. A source is all that, with the action, decides what follows.
        observed = step * network.sightings + sight.sighting[backlog, jammers]
        views, view = np.unique(np.ravel_multi_index((observed, *context), views_shape), return_inverse=True)
        sources, source = np.unique(sight.next_backlog[backlog, jammers] * per_step + jammers, return_inverse=True)
        met, seen = sparse.csc_array((weights[live], (source, view))), State(*np.unravel_index(views, views_shape))
        view_mass, flows = np.bincount(view, weights[live]), np.zeros((len(sources), network.actions.size))
        for part, taken in carried_out(network, choose, seen):
            flows += met[:, part] @ taken
            np.add.at(moves, seen.relay[part], view_mass[part, None] * (taken @ to_cell))
        source, action = flows.nonzero()
        (backlog, jammers), mass = np.divmod(sources[source], per_step), flows[source, action]
        entries.append((step * per_step + jammers, action, mass, np.full(len(mass), step)))
        reached = np.zeros_like(reached)
        for branch in np.moveaxis(network.successors, 2, 0):
            np.add.at(reached, (backlog, branch[jammers, network.cue[action]], action // network.per_cell), mass)
        reached /= network.successors.shape[2]
    situation, action, probability, steps = map(np.concatenate, zip(*entries, strict=True))
    return Occupancy(situation, action, probability, steps, moves)


def cell_of_each_action(network: Network) -> Floats:
    """By action and cell: 1 where the action takes the relay."""
    return np.eye(len(network.rules.allowed)).repeat(network.per_cell, axis=0)


def carried_out(network: Network, choose: Chooser, seen: State) -> Iterator[tuple[slice, Any]]:
    """Part by part, the chance in each state of each action, once forbidden moves are redirected.

    The matrix is sparse if the chooser names one action for each state.
    """
    size, destinations = network.actions.size, network.rules.destination
    at_once = 1 + _ENTRIES_AT_ONCE // size
    for start in range(0, len(seen.relay), at_once):
        part = slice(start, start + at_once)
        _, relay, move_class = state = State(*(column[part] for column in seen))
        answer, rows = choose(state), np.arange(len(relay))
        if answer.ndim == 1:
            _, action = carry_out(destinations, network.per_cell, relay, move_class, answer)
            yield part, sparse.csr_array((np.ones(len(rows)), (rows, action)), (len(rows), size))
        else:
            reaches = destinations[relay, move_class][:, None] == np.arange(len(destinations))[:, None]
            shares = reaches / answer.sum(axis=1, dtype=float)[:, None, None]  # [state, cell reached, cell asked for]
            yield part, (shares @ answer.reshape(len(rows), -1, network.per_cell)).reshape(len(rows), size)
