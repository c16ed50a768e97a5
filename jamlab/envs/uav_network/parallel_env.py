"""The game of `game.py` as a PettingZoo parallel environment, between the `radar` and the `jammers`.

The dynamics are written once, for many missions, in `UavGameCopies`. `UavNetworkGame` flies a batch of one.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.error import InvalidAction, ResetNeeded
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from jamlab.envs.games.referee import ACTIVE_KEY, Turn
from jamlab.envs.uav_network.env import UavNetworkEnv
from jamlab.envs.uav_network.game import arena_of, with_channels
from jamlab.envs.uav_network.network import Network
from jamlab.envs.uav_network.options import UavNetworkOptions
from jamlab.envs.uav_network.player import familiar_situations

RADAR = "radar"
JAMMERS = "jammers"


class UavGameCopies:
    """Many missions of the game at once, as `GameCopies`. They all end together."""

    def __init__(self, network: Network, observe_mask: bool) -> None:
        self.arena = arena_of(network)
        self._observe_mask = observe_mask
        self._familiar = familiar_situations(network, self.arena)
        # A radar that sees a channel before it acts must move after the jammers.
        machines = zip(network.scenario.jammers, network.jammers, strict=True)
        self.takes_turns = any(jammer.seen_after == 0 and machine.states > 1 for jammer, machine in machines)
        self._opening = [JAMMERS] if self.takes_turns else [RADAR, JAMMERS]
        self.acting: list[str] = []

    def reset(self, count: int, rng: np.random.Generator) -> dict[str, Turn]:
        self._rng = rng
        self._state = self.arena.start(count, rng)
        self.acting = self._opening
        return self._turns()

    def step(self, actions: Mapping[str, NDArray[Any]]) -> tuple[dict[str, Turn], dict[str, NDArray[Any]]]:
        reward = np.zeros(len(self._state.relay))
        if JAMMERS in self.acting:
            self._state = with_channels(self.arena, self._state, actions[JAMMERS])
        if RADAR in self.acting:
            outcome = self.arena.advance(self._state, actions[RADAR], self._rng)
            self._state = outcome.state
            reward = outcome.reward
            self.acting = [] if outcome.ended[0] else self._opening
        else:
            self.acting = [RADAR]
        return self._turns(), {RADAR: reward, JAMMERS: -reward}

    def close(self) -> None:
        pass

    def observe(self, player: str) -> dict[str, NDArray[Any]]:
        """A player's observation in every mission."""
        arena = self.arena
        state = self._state
        if player == RADAR:
            seen = arena.seen(state)
            return arena.observe(seen._replace(situation=self._familiar[seen.situation]), self._observe_mask)
        backlog, situation = np.divmod(state.situation, arena.situations)
        step = situation // arena.per_step
        return {"step": step, "backlog": backlog, "relay": state.relay, "move_class": state.move_class}

    def _turns(self) -> dict[str, Turn]:
        copies = np.arange(len(self._state.relay))
        return {player: Turn(copies, self.observe(player)) for player in self.acting}


class UavNetworkGame(ParallelEnv):
    """The UAV network against jammers that choose their channels. It takes the arguments of `jamlab/UavNetwork-v0`.

    The `radar` sees and acts as in that environment. The `jammers` see the `step`, the `relay`, the `move_class` and
    the `backlog` of their own channels that the radar has yet to learn of. Their action is a pair of `channels_ghz`,
    with the second jammer's as the faster digit, and their reward is the negative of the radar's.

    If the radar sees a channel at once, each step of a mission is two of the game: the jammers', and then the
    radar's. `info["active_agent"]` says whose it is, and the other's action is ignored.
    """

    render_mode = None

    def __init__(self, **options: Any) -> None:
        self.options = UavNetworkOptions.parse(options)
        self.network = self.options.network()
        # The game's tables are those of hopping jammers, which may be over the limit on size.
        hopping = self.network.scenario.changed(jammer1={"behaviour": "hop"}, jammer2={"behaviour": "hop"})
        UavNetworkOptions.parse(options | {"scenario": hopping.model_dump()})
        self._mission = self.vector_form()
        self._rng = np.random.default_rng()
        self.possible_agents = [RADAR, JAMMERS]
        self.agents: list[str] = []
        self.metadata: dict[str, Any] = {"name": "uav_network_v0", "render_modes": []}
        if not self.network.rules.cost.any():
            self.metadata["only_mask"] = {RADAR: ["relay", "move_class"]}

        arena = self._mission.arena
        cells, classes, _ = arena.rules.allowed.shape
        sizes = {"step": arena.steps, "backlog": len(arena.sight.sighting), "relay": cells, "move_class": classes}
        jammers_see = spaces.Dict({name: spaces.Discrete(size) for name, size in sizes.items()})
        radar = UavNetworkEnv(**options)
        # The radar's mask follows from the relay and the move class, which its space cannot say.
        situations = self.network.steps * self.network.sightings
        self.metadata["observation_counts"] = {RADAR: situations * cells * classes}
        self.observation_spaces = {RADAR: radar.observation_space, JAMMERS: jammers_see}
        self.action_spaces = {RADAR: radar.action_space, JAMMERS: spaces.Discrete(arena.per_step)}

    def observation_space(self, agent: str) -> Space[Any]:
        """What a player sees."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        """What a player can do."""
        return self.action_spaces[agent]

    def vector_form(self) -> UavGameCopies:
        """The same game for many missions at once."""
        return UavGameCopies(self.network, self.options.observe_mask)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """Start a mission."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._mission.reset(1, self._rng)
        self.agents = list(self.possible_agents)
        return self._observations(), self._infos()

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        """Carry out the action of each player whose turn it is."""
        if not self.agents:
            raise ResetNeeded("no episode is running; call reset() first")
        batches = {}
        for player in self._mission.acting:
            if actions[player] not in self.action_spaces[player]:
                raise InvalidAction(f"{player}: {actions[player]!r} is not in {self.action_spaces[player]}")
            batches[player] = np.array([actions[player]], np.int64)
        turns, rewards = self._mission.step(batches)
        terminated = dict.fromkeys(self.possible_agents, not turns)
        truncated = dict.fromkeys(self.possible_agents, False)
        if not turns:
            self.agents = []
        paid = {player: reward.item() for player, reward in rewards.items()}
        return self._observations(), paid, terminated, truncated, self._infos()

    def _observations(self) -> dict[str, Any]:
        observations = {}
        for player in self.possible_agents:
            observations[player] = {name: rows[0] for name, rows in self._mission.observe(player).items()}
        return observations

    def _infos(self) -> dict[str, Any]:
        acting = self._mission.acting
        return {player: {ACTIVE_KEY: acting[0]} if len(acting) == 1 else {} for player in self.possible_agents}
