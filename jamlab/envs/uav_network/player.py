"""A policy in a network, and all that follows from the pair.

Letting a policy play against other jammers than those it was trained on, whose situations are numbered otherwise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.policy import Policy, draw_actions
from jamlab.envs.uav_network import exact, game
from jamlab.envs.uav_network.information import Floats, Indices
from jamlab.envs.uav_network.links import linear
from jamlab.envs.uav_network.network import Network, Outcome, State
from jamlab.envs.uav_network.worst_jammer import WorstJammer, find_worst_jammer
from jamlab.errors import InputError


def familiar_situations(trained: Network, tested: Network) -> Indices:
    """For each observed situation of `tested`, that of `trained` with the same step and the nearest frequencies."""
    for what, trained_on, given in (
        ("action set", _spelled(trained), _spelled(tested)),
        ("number of steps", trained.steps, tested.steps),
        ("relay.motion", trained.scenario.relay.motion, tested.scenario.relay.motion),
    ):
        if trained_on != given:
            raise InputError(f"the policy was trained with the {what} {trained_on} and cannot play with {given}")
    first, second = map(_nearest_sightings, trained.sighted_ghz, tested.sighted_ghz)
    steps = np.arange(tested.steps)[:, None, None]
    sightings = first[:, :, None] * trained.sighted_ghz[1].shape[1] + second[:, None, :]
    return (steps * trained.sightings + sightings).ravel()


def _spelled(network: Network) -> str:
    return f"{network.actions.size} ({' × '.join(map(str, network.actions.shape))})"


def _nearest_sightings(trained: Floats, tested: Floats) -> Indices:
    """By step and tested sighting."""
    if np.array_equal(trained, tested):
        return np.broadcast_to(np.arange(tested.shape[1]), tested.shape)
    nearest = []
    for known, met in zip(trained, tested, strict=True):
        frequencies, sightings = np.unique(known, return_index=True)
        nearest.append(sightings[np.abs(met[:, None] - frequencies).round(9).argmin(axis=1)])
    return np.array(nearest)


Mission = list[tuple[State, Outcome]]  # one pair a step, each for a single mission


@dataclass(frozen=True)
class Player(Policy):
    """Its actions are numbered as in its own `network`, which for a baseline may differ from the environment's."""

    network: Network
    choose: exact.Chooser
    home: "Player | None" = None  # the same policy in the network that it was made for, if that is another

    def moved_to(self, network: Network) -> "Player":
        """The same policy among other jammers. It is shown the nearest situation that it knows."""
        home = self.home or self
        familiar = familiar_situations(home.network, network)
        return Player(network, lambda state: home.choose(state._replace(situation=familiar[state.situation])), home)

    @cached_property
    def worst_jammer(self) -> WorstJammer:
        home, arena = self.home or self, game.arena_of(self.network)
        return find_worst_jammer(arena, home.choose, familiar_situations(home.network, arena))

    def play_worst_jammer(self, missions: int, seed: int = 0) -> Floats:
        """The returns of that many missions against it. Their expectation is `worst_jammer.value`."""
        return self.worst_jammer.play(self.moved_to(self.worst_jammer.arena).choose, missions, seed)

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.floating]:
        answer = self.choose(State(*(np.asarray(observations[name]) for name in State._fields)))
        return answer if answer.ndim == 2 else np.equal.outer(answer, np.arange(self.network.actions.size)) * 1.0

    @cached_property
    def occupancy(self) -> exact.Occupancy:
        return exact.propagate(self.network, self.choose)

    @property
    def expected_return(self) -> float:
        motion_cost = (self.occupancy.moves * self.network.rules.cost).sum()
        return float(self.occupancy.curve(self.network.rewarded.mean_score).mean() - motion_cost)

    @property
    def score_curve(self) -> Floats:
        """The mean information score at each step, whichever reward the player was trained on."""
        return self.occupancy.curve(self.network.information.mean_score)

    @property
    def raw_information(self) -> float:
        """The mean Fisher information of a step. The score is its logarithm, which flatters."""
        return float(self.occupancy.curve(self.network.information.mean_value).mean())

    @property
    def usual_width_deg(self) -> float:
        """The realised width that swarm 2's beam has most often."""
        widths, level = np.unique(self.network.width_deg[self.occupancy.action], return_inverse=True)
        return float(widths[np.bincount(level, self.occupancy.probability).argmax()])

    @property
    def clear_shares(self) -> tuple[float, float]:
        """The share of steps at which the radar's band lies wholly outside that of jammer 1, and of jammer 2."""
        network, occupancy, scenario = self.network, self.occupancy, self.network.scenario
        settings = network.actions.decode(occupancy.action)
        shares = []
        for jammer, jammer_ghz, carrier_ghz in zip(
            (scenario.jammer1, scenario.jammer2),
            network.jammer_ghz(occupancy.situation),
            (settings["transmit_ghz"], settings["forward_ghz"]),
            strict=True,
        ):
            gap_mhz = (
                1000 * np.abs(carrier_ghz - jammer_ghz) - (jammer.bandwidth_mhz + scenario.radar.bandwidth_mhz) / 2
            )
            shares.append(float(occupancy.by_step(gap_mhz.round(6) >= 0).mean()))
        return shares[0], shares[1]

    @property
    def move_shares(self) -> Floats:
        """The shares of moves of at most one cell, of two, and of more."""
        cell, destination = np.indices(self.occupancy.moves.shape)
        kind = np.clip(np.abs(cell - destination) - 1, 0, 2)
        return np.bincount(kind.ravel(), self.occupancy.moves.ravel(), minlength=3) / self.network.steps

    def success_probabilities(self, levels_db: Sequence[float], threshold: float) -> Floats:
        """The chance that one look, at a random step of a mission, gives more information than `threshold`.

        A level is the echo's power over jammer 1's, before any countermeasure; the jammers and the noise stay as they
        are. The echo always fluctuates here: as Swerling 1, unless the scenario names another law.
        """
        scenario, occupancy = self.network.scenario, self.occupancy
        looks = self.network.information.select(occupancy.situation, occupancy.action)
        looks = replace(looks, fluctuation=scenario.fluctuation or "swerling1")
        own_level = scenario.radar.echo_db - scenario.jammer1.power_db
        curves = [occupancy.by_step(looks.probability_above(threshold, linear(db - own_level))) for db in levels_db]
        return np.clip([curve.mean() for curve in curves], 0, 1)

    def fly(self, seed: int) -> Mission:
        random = np.random.default_rng(seed)
        state, mission = self.network.start(1, random), []
        for _ in range(self.network.steps):
            answer = self.choose(self.network.seen(state))
            outcome = self.network.advance(state, answer if answer.ndim == 1 else draw_actions(answer, random), random)
            mission.append((state, outcome))
            state = outcome.state
        return mission
