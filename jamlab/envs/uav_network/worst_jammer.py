"""The jammers' exact best reply to a policy without memory, under the rules in `game`."""

from dataclasses import dataclass

import numpy as np

from jamlab.envs.policy import draw_actions
from jamlab.envs.uav_network.exact import Chooser, carried_out, cell_of_each_action
from jamlab.envs.uav_network.information import Floats, Indices
from jamlab.envs.uav_network.network import Network, State


@dataclass(frozen=True)
class WorstJammer:
    """`value` is the policy's expected return against it."""

    arena: Network
    value: float
    pairs: Indices  # [step, backlog, relay, move class]: the pair of channels that it picks
    arrivals: Floats  # the same, then [destination]: where the policy then takes the relay

    @property
    def usual_ghz(self) -> tuple[Floats, Floats]:
        """The frequencies of the pair that it picks most often at each step."""
        arena, usual = self.arena, []
        reached = np.zeros(self.pairs.shape[1:3])
        reached[0, arena.start_cell] = 1
        for pairs, arrivals in zip(self.pairs, self.arrivals, strict=True):
            mass = reached[:, :, None] * arena.rules.class_probabilities
            usual.append(np.bincount(pairs.ravel(), mass.ravel()).argmax())
            following = arena.sight.next_backlog[np.arange(len(pairs))[:, None, None], pairs]
            reached = np.zeros_like(reached)
            np.add.at(reached, following, mass[..., None] * arrivals)
        return arena.jammer_ghz(np.arange(arena.steps) * arena.per_step + usual)

    def play(self, choose: Chooser, missions: int, seed: int) -> Floats:
        """The returns of missions flown against it, by a chooser that reads the arena's observations."""
        arena, random, returns = self.arena, np.random.default_rng(seed), np.zeros(missions)
        state = arena.start(missions, random)
        for pairs in self.pairs:
            picked = pairs[state.situation // arena.situations, state.relay, state.move_class]
            state = state._replace(situation=state.situation - state.situation % arena.per_step + picked)
            answer = choose(arena.seen(state))
            outcome = arena.advance(state, answer if answer.ndim == 1 else draw_actions(answer, random), random)
            state, returns = outcome.state, returns + outcome.reward
        return returns


def find_worst_jammer(arena: Network, choose: Chooser, familiar: Indices) -> WorstJammer:
    """Backward induction for the jammers. `familiar` turns the arena's observed situations into the chooser's."""
    rules, sight, (cells, classes, _) = arena.rules, arena.sight, arena.rules.allowed.shape
    scores = arena.rewarded.mean_score.reshape(arena.steps, arena.per_step, -1) / arena.steps
    to_cell = cell_of_each_action(arena)
    backlog, relay, move_class = np.indices((len(sight.sighting), cells, classes))
    value, pairs, arrivals = np.zeros((len(sight.sighting), cells)), [], []
    for step in reversed(range(arena.steps)):
        situations, row = np.unique(familiar.reshape(arena.steps, -1)[step], return_inverse=True)
        index, *context = np.indices((len(situations), cells, classes)).reshape(3, -1)
        columns = np.column_stack([scores[step].T, to_cell])
        means = [taken @ columns for _, taken in carried_out(arena, choose, State(situations[index], *context))]
        reward, arrival = np.split(np.reshape(np.vstack(means), (len(situations), cells, classes, -1)), [-cells], 3)
        reward = reward - np.einsum("srcd,rd->src", arrival, rules.cost)[..., None]

        shown = row[sight.sighting]  # [backlog, pair]
        returns = reward[shown, :, :, np.arange(arena.per_step)]
        returns += np.einsum("bprcd,bpd->bprc", arrival[shown], value[sight.next_backlog])
        value = returns.min(axis=1) @ rules.class_probabilities
        pairs.append(returns.argmin(axis=1))
        arrivals.append(arrival[shown[backlog, pairs[-1]], relay, move_class])
    return WorstJammer(arena, float(value[0, arena.start_cell]), np.array(pairs[::-1]), np.array(arrivals[::-1]))
