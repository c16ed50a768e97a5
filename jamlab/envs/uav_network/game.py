"""The network as a zero-sum game against jammers that choose their frequencies, and the radar's safest strategy.

At each step the two jammers, as one player, each pick one of their `channels_ghz`. They know the radar's policy, the
whole past, the relay's cell and the move class, but not the action that the radar is about to draw. The radar sees
each frequency as `seen_after` says. A channel does not bind the jammers' next one, so a late sighting is worth nothing
against the best of them, and backward induction over one matrix game for each step, cell and class is exact.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from jamlab.envs.uav_network.information import Floats, Indices
from jamlab.envs.uav_network.network import Network, State, build_network
from jamlab.envs.uav_network.observation import count_backlogs
from jamlab.errors import RunError

MAX_PAYOFFS, MAX_POSITIONS = 4_000_000, 200_000


@dataclass(frozen=True)
class Minimax:
    """The game's value, and a mixed strategy that is sure of it. Its arrays end in the few actions that it mixes."""

    value: float
    size: int  # of the action set
    row: Indices  # [observed situation]: late sightings share a row
    actions: Indices  # [row, relay, move class, place]
    chances: Floats

    def __call__(self, state: State) -> Floats | Indices:
        entry = self.row[state.situation], state.relay, state.move_class
        if self.actions.shape[-1] == 1:
            return self.actions[entry][:, 0]
        probabilities = np.zeros((len(state.relay), self.size))
        np.add.at(probabilities, (np.arange(len(state.relay))[:, None], self.actions[entry]), self.chances[entry])
        return probabilities


def why_too_large(network: Network) -> str | None:
    """The limit that the network's game is over, if any."""
    first, second = (jammer.model_copy(update={"behaviour": "hop"}) for jammer in network.scenario.jammers)
    choices = network.steps * len(first.channels_ghz) * len(second.channels_ghz)
    for what, count, limit in (
        ("actions", network.actions.size, MAX_PAYOFFS),
        ("runs of frequencies not yet seen", count_backlogs(first, 1) * count_backlogs(second, 1), MAX_POSITIONS),
    ):
        if choices * count > limit:
            return f"steps × pairs of channels × {what} is {choices * count:,}, and the limit is {limit:,}"
    return None


def arena_of(network: Network) -> Network:
    """The same network with hopping jammers. Its tables hold every pair of channels, which the jammers now choose."""
    scenario = network.scenario.changed(jammer1={"behaviour": "hop"}, jammer2={"behaviour": "hop"})
    return build_network(scenario, network.task, network.actions, network.reward)


@lru_cache(maxsize=2)
def solve_game(arena: Network) -> Minimax:
    """The best guarantee among the policies that keep to the relay's rules."""
    rules, (cells, classes, _) = arena.rules, arena.rules.allowed.shape
    in_view = [jammer.seen_after == 0 for jammer in arena.scenario.jammers]
    pairs = np.arange(arena.per_step).reshape([machine.states for machine in arena.jammers])
    shown = [count if now else 1 for count, now in zip(pairs.shape, in_view, strict=True)]
    pairs = (pairs.T if in_view == [False, True] else pairs).reshape(shown[0] * shown[1], -1)  # [seen, unseen]
    scores = arena.rewarded.mean_score.reshape(arena.steps, arena.per_step, cells, -1)

    value, actions, chances = np.zeros(cells), [], []
    for step in reversed(range(arena.steps)):
        payoffs = scores[step, pairs] / arena.steps + value[:, None]
        values, step_actions, step_chances = (_answer if pairs.shape[1] == 1 else _mix)(payoffs, rules.penalty)
        value = values.min(axis=0) @ rules.class_probabilities
        actions.append(step_actions)
        chances.append(step_chances)

    step, first, second = np.indices((arena.steps, *(ghz.shape[1] for ghz in arena.sighted_ghz)))
    row = ((step * shown[0] + first % shown[0]) * shown[1] + second % shown[1]).ravel()
    shape = -1, cells, classes, pairs.shape[1]
    tables = np.stack(actions[::-1]).reshape(shape), np.stack(chances[::-1]).reshape(shape)
    return Minimax(float(value[arena.start_cell]), arena.actions.size, row, *tables)


def _answer(payoffs: Floats, penalty: Floats) -> tuple[Floats, Indices, Floats]:
    """With both channels in view, the best action is enough. `payoffs` is by seen, unseen, destination and setting."""
    after_move = payoffs.max(axis=3)[:, :, None, :] - penalty
    destination = after_move.argmax(axis=3)
    setting = payoffs.argmax(axis=3)[np.arange(len(payoffs))[:, None, None], 0, destination]
    return after_move.max(axis=3), destination * payoffs.shape[3] + setting, np.ones(destination.shape)


def _mix(payoffs: Floats, penalty: Floats) -> tuple[Floats, Indices, Floats]:
    """One matrix game for each seen channel, cell and class."""
    seen_count, unseen_count, cells, per_cell = payoffs.shape
    values = np.empty((seen_count, *penalty.shape[:2]))
    actions, chances = np.zeros((*values.shape, unseen_count), np.int64), np.zeros((*values.shape, unseen_count))
    kinds, kind = np.unique(penalty.reshape(-1, cells), axis=0, return_inverse=True)
    for seen, payoff in enumerate(payoffs):
        useful = np.concatenate([cell * per_cell + _undominated(payoff[:, cell].T) for cell in range(cells)])
        for index, costs in enumerate(kinds):
            allowed = useful[np.isfinite(costs[useful // per_cell])]
            value, mixture = solve_matrix(payoff.reshape(unseen_count, -1)[:, allowed] - costs[allowed // per_cell])
            mixed = np.argsort(-mixture)[:unseen_count]  # a vertex mixes no more actions than there are replies
            where = kind.reshape(penalty.shape[:2]) == index
            values[seen, where] = value
            actions[seen, where, : len(mixed)], chances[seen, where, : len(mixed)] = allowed[mixed], mixture[mixed]
    return values, actions, chances


def _undominated(rows: Floats) -> Indices:
    left, kept = np.argsort(-rows.sum(axis=1), kind="stable"), []
    while len(left):
        kept.append(left[0])
        left = left[(rows[left] > rows[left[0]]).any(axis=1)]
    return np.array(kept)


def solve_matrix(payoff: Floats) -> tuple[float, Floats]:
    """The value of a zero-sum game in which the columns maximise, and their mixture."""
    from scipy.optimize import linprog

    # Payoffs from 1 to 2 keep the solver's tolerances relative, and make the mixture `weights / weights.sum()`.
    scaled = 1 + (payoff - payoff.min()) / (np.ptp(payoff) or 1)
    tolerances = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10, "presolve": False}
    found = linprog(np.ones(payoff.shape[1]), -scaled, -np.ones(len(payoff)), method="highs-ds", options=tolerances)
    if not found.success:
        raise RunError(f"the game against the jammers could not be solved: {found.message}")
    weights = np.maximum(found.x, 0)
    mixture = weights / weights.sum()
    return float((payoff @ mixture).min()), mixture
