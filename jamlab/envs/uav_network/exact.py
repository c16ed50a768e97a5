"""Exact values, without sampling: the optimum by backward induction, and any policy by propagating probabilities.

`solve` goes from the last step to the first, and keeps the value of each state of the jammers and cell of the relay.
`propagate` goes from the first step to the last, and keeps the chance of each. It gives an `Occupancy`, over which
any table of the network can then be averaged.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jamlab.envs.policy import draw_actions
from jamlab.envs.uav_network.information import Floats, Indices
from jamlab.envs.uav_network.network import Network, State
from jamlab.envs.uav_network.observation import is_unknown
from jamlab.envs.uav_network.step_kernel import carry_out

# From seen states to one action each, or to one row of action probabilities each.
Chooser = Callable[[State], NDArray[Any]]

_ENTRIES_AT_ONCE = 2_000_000  # states times actions that a chooser is asked for in one call, to bound memory


def draw_from(choose: Chooser, seen: State, random: np.random.Generator) -> Indices:
    """One action for each state: the one that the chooser names, or a draw from its probabilities."""
    answer = choose(seen)
    return answer if answer.ndim == 1 else draw_actions(answer, random)


@dataclass(frozen=True)
class Optimum:
    """The best expected return, and a `Chooser` that reaches it."""

    value: float
    actions: Indices  # [situation, relay, move class]

    def __call__(self, state: State) -> Indices:
        return self.actions[state]


def needs_recall(network: Network) -> bool:
    """Whether the past says more about the jammers than the observation does."""
    for jammer in network.scenario.jammers:
        for step in range(network.steps):
            if is_unknown(jammer, step, recall=True) != is_unknown(jammer, step, recall=False):
                return True
    return False


def solve(network: Network, recall: bool = False) -> Optimum:
    """The best policy that keeps to the relay's rules, if states that it cannot tell apart are equally likely.

    With `recall` it is told all of the past, which no policy can beat, and it reads true situations, not observed ones.
    """
    rules = network.rules
    cells, classes, _ = rules.allowed.shape
    actions = np.empty((network.steps, network.per_step, cells, classes), dtype=np.int64)
    value = np.zeros((network.per_step, cells))  # by the jammers' state and the relay's cell, before the class is drawn
    for step in reversed(range(network.steps)):
        returns = _action_values(network, step, value, recall)
        # The best radar settings at a destination do not depend on where the relay comes from.
        best_settings = returns.argmax(axis=2)
        best_returns = returns.max(axis=2)
        for cell, penalty in enumerate(rules.penalty):
            after_move = best_returns[:, None, :] - penalty  # [the jammers' state, move class, destination]
            destination = after_move.argmax(axis=2)
            settings = np.take_along_axis(best_settings, destination, axis=1)
            actions[step, :, cell] = destination * network.per_cell + settings
            value[:, cell] = after_move.max(axis=2) @ rules.class_probabilities
    if not recall:
        actions = actions[:, network.sight.implied]  # by sighting, in place of the jammers' state
    start_value = value[network.first_situations, network.start_cell].mean()
    return Optimum(float(start_value), actions.reshape(-1, cells, classes))


def _action_values(network: Network, step: int, next_value: Floats, recall: bool) -> Floats:
    """The reward at `step` plus the value after it, by the jammers' state, the destination and the radar's settings."""
    per_step = network.per_step
    branches = np.moveaxis(network.successors, 2, 0)
    future = np.zeros((*branches.shape[1:], next_value.shape[1]))  # [the jammers' state, cue, cell]
    for branch in branches:
        future += next_value[branch]
    future /= len(branches)
    cell_of_action = np.arange(network.actions.size) // network.per_cell
    rewards = network.rewarded.mean_score[step * per_step : (step + 1) * per_step] / network.steps
    returns = rewards + future[:, network.cue, cell_of_action]

    # The radar must act alike in the states of a jammer that it cannot tell apart, so it gets their mean.
    first, second = network.jammers
    returns = returns.reshape(first.states, second.states, -1)
    for axis, jammer in enumerate(network.scenario.jammers):
        if is_unknown(jammer, step, recall):
            returns[:] = returns.mean(axis=axis, keepdims=True)
    return returns.reshape(per_step, -1, network.per_cell)


@dataclass(frozen=True)
class Occupancy:
    """How often a policy meets each situation and carries out each action, in an average mission.

    All arrays but `moves` have an entry for each pair that it may meet, in the order of the steps.
    """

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
    """Follow the chance of every state through a mission under a policy."""
    cells = len(network.rules.allowed)
    reached = np.zeros((*network.sight.sighting.shape, cells))  # [backlog, the jammers' state, relay]
    reached[0, network.first_situations, network.start_cell] = 1 / len(network.first_situations)
    moves = np.zeros((cells, cells))
    entries = []
    for step in range(network.steps):
        next_backlog, jammers, action, mass = _decide(network, choose, step, reached, moves)
        entries.append((step * network.per_step + jammers, action, mass, np.full(len(mass), step)))

        reached = np.zeros_like(reached)
        branches = np.moveaxis(network.successors, 2, 0)
        for branch in branches:
            next_jammers = branch[jammers, network.cue[action]]
            np.add.at(reached, (next_backlog, next_jammers, action // network.per_cell), mass)
        reached /= len(branches)
    situations, actions, probabilities, steps = map(np.concatenate, zip(*entries, strict=True))
    return Occupancy(situations, actions, probabilities, steps, moves)


def _decide(
    network: Network, choose: Chooser, step: int, reached: Floats, moves: Floats
) -> tuple[Indices, Indices, Indices, Floats]:
    """Each next backlog, state of the jammers and action that occur together at `step`, and their chance.

    The relay's expected moves are added to `moves`.
    """
    sight = network.sight
    cells, classes, _ = network.rules.allowed.shape
    chances = reached[..., None] * network.rules.class_probabilities
    backlog, jammers, relay, move_class = chances.nonzero()
    chances = chances[backlog, jammers, relay, move_class]

    # A view is what the policy sees of a state. It is asked once for each.
    observed = step * network.sightings + sight.sighting[backlog, jammers]
    views_shape = (network.steps * network.sightings, cells, classes)
    view_numbers = np.ravel_multi_index((observed, relay, move_class), views_shape)
    views, view_of_state = np.unique(view_numbers, return_inverse=True)
    seen = State(*np.unravel_index(views, views_shape))
    view_chances = np.bincount(view_of_state, chances)

    # A source is all of a state that, with the action, decides what follows.
    source_numbers = sight.next_backlog[backlog, jammers] * network.per_step + jammers
    sources, source_of_state = np.unique(source_numbers, return_inverse=True)
    joint_chances = sparse.csc_array((chances, (source_of_state, view_of_state)))  # [source, view]

    to_cell = cell_of_each_action(network)
    flows = np.zeros((len(sources), network.actions.size))  # the chance of each source and action
    for part, taken in carried_out(network, choose, seen):
        flows += joint_chances[:, part] @ taken
        np.add.at(moves, seen.relay[part], view_chances[part, None] * (taken @ to_cell))
    source, action = flows.nonzero()
    next_backlog, jammers = np.divmod(sources[source], network.per_step)
    return next_backlog, jammers, action, flows[source, action]


def cell_of_each_action(network: Network) -> Floats:
    """By action and cell: 1 where the action takes the relay."""
    return np.eye(len(network.rules.allowed)).repeat(network.per_cell, axis=0)


def carried_out(network: Network, choose: Chooser, seen: State) -> Iterator[tuple[slice, Floats | sparse.csr_array]]:
    """Part by part, the chance in each state of each action, once forbidden moves are redirected.

    The matrix is sparse if the chooser names one action for each state.
    """
    size = network.actions.size
    destinations = network.rules.destination
    cells = np.arange(len(destinations))
    at_once = 1 + _ENTRIES_AT_ONCE // size
    for start in range(0, len(seen.relay), at_once):
        part = slice(start, start + at_once)
        state = State(*(column[part] for column in seen))
        count = len(state.relay)
        answer = choose(state)
        if answer.ndim == 1:
            _, action = carry_out(destinations, network.per_cell, state.relay, state.move_class, answer)
            yield part, sparse.csr_array((np.ones(count), (np.arange(count), action)), (count, size))
        else:
            # Each by state, cell reached and cell asked for
            reaches = destinations[state.relay, state.move_class][:, None] == cells[:, None]
            shares = reaches / answer.sum(axis=1, dtype=float)[:, None, None]
            asked = answer.reshape(count, -1, network.per_cell)
            yield part, (shares @ asked).reshape(count, size)
