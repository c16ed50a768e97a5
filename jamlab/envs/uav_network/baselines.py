"""The policies that learners are compared with. Each comes with the network that it plays in."""

import numpy as np

from jamlab.envs.uav_network import exact, game
from jamlab.envs.uav_network.actions import ActionSet
from jamlab.envs.uav_network.information import Indices
from jamlab.envs.uav_network.network import Network, State, build_network
from jamlab.envs.uav_network.player import Player


def optimal(network: Network) -> Player:
    """The exact optimum. Where the past says more than the observation, it is told the past: an upper bound."""
    if not exact.needs_recall(network):
        return Player(network, exact.solve(network))
    # The solution with recall reads true situations, so it plays where the jammers are in view.
    scenario = network.scenario.changed(jammer1={"seen_after": 0}, jammer2={"seen_after": 0})
    in_view = build_network(scenario, network.task, network.actions, network.reward)
    return Player(in_view, exact.solve(network, recall=True))


def minimax(network: Network) -> Player:
    """The mixed strategy with the best return against its own worst jammer."""
    arena = game.arena_of(network)
    return Player(arena, game.solve_game(arena)).moved_to(network)


def uniformly_random(network: Network) -> Player:
    """Every action equally often, whatever the move class."""
    size = network.actions.size
    return Player(unconstrained(network), lambda state: np.broadcast_to(1 / size, (len(state.relay), size)))


def default_scan(network: Network) -> Player:
    """Fixed frequencies, width and relay; the aim runs from right to left and back. Its settings need no grid."""
    scenario = network.scenario
    scan = scenario.default_scan
    actions = ActionSet(
        relay_x=(scenario.relay.start_x,),
        aim_x=scenario.target.cells_x,
        transmit_ghz=(scan.transmit_ghz,),
        forward_ghz=(scan.forward_ghz,),
        width_deg=(scan.ranging_width_deg if network.task == "ranging" else scan.localisation_width_deg,),
    )
    scanning_network = Network(scenario, network.task, actions, network.reward)
    aims = np.arange(actions.size)
    round_trip = np.concatenate([aims[::-1], aims])

    def choose(state: State) -> Indices:
        step = state.situation // scanning_network.sightings
        return round_trip[step % len(round_trip)]

    return Player(scanning_network, choose)


def sir_only(network: Network) -> Player:
    """The best policy for the summed SIR, which is where a learner with that reward ends up."""
    rewarded_by_sir = build_network(network.scenario, network.task, network.actions, "sir")
    return Player(network, exact.solve(rewarded_by_sir))


def unconstrained(network: Network) -> Network:
    """The same network, in which the relay goes wherever it is asked to."""
    scenario = network.scenario.changed(relay={"enforced": False})
    return build_network(scenario, network.task, network.actions, network.reward)
