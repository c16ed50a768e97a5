"""Whole episodes between two sides, on copies of the game that an evaluator offers.

A `Side` is anything that answers a turn with actions: a policy, or a learner that takes notes. Every round of episodes
is seeded anew and played to its end, so nothing of a game needs to be kept between rounds.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.evaluator import Evaluator
from jamlab.envs.games.referee import GameCopies, Player, RefereedCopies, Turn, endless, players_of, require_zero_sum
from jamlab.envs.policy import Policy, RandomPolicy
from jamlab.envs.registry import find_sharing
from jamlab.envs.rollout import UNLIMITED_STEPS
from jamlab.envs.shared_simulator import Sharing
from jamlab.errors import InputError

NO_GAME = (
    "it offers no two-player game. Make a PettingZoo parallel environment known with jamlab.envs.register_game, "
    "or give the evaluator a method game()"
)


class Side(Protocol):
    """One player of a round of episodes."""

    def begin(self, episodes: int) -> None:
        """So many episodes start side by side."""

    def act(self, turn: Turn, earned: NDArray[np.float64], rng: np.random.Generator) -> NDArray[Any]:
        """An action for each of the turn's copies. `earned` is the player's return so far, in every copy."""

    def end(self, returns: NDArray[np.float64]) -> None:
        """All episodes have ended, with these returns."""


class PolicySide:
    """A policy as a side. One with memory must be given one episode at a time, since copies may fall out of step."""

    def __init__(self, policy: Policy, greedy: bool = True) -> None:
        self.policy = policy
        self.greedy = greedy

    def begin(self, episodes: int) -> None:
        self.policy.begin(episodes)
        self._earned: NDArray[np.float64] | None = None

    def act(self, turn: Turn, earned: NDArray[np.float64], rng: np.random.Generator) -> NDArray[Any]:
        if self._earned is not None:
            self.policy.rewarded(earned - self._earned)
        self._earned = earned.copy()
        return self.policy.respond(turn.observations, turn.infos, rng, self.greedy)

    def end(self, returns: NDArray[np.float64]) -> None:
        pass


@dataclass(frozen=True)
class Played:
    """What came of some episodes."""

    returns: dict[Player, NDArray[np.float64]]
    steps: int


class Match:
    """An evaluator's game, ready to be played. Raises `InputError` if it has none.

    Attributes:
        players: The one whose side the environment is, and then its opponent.
        spaces: Each player's observation and action spaces.
        side_by_side: Whether several episodes may run at once.
        metadata: The game's. Under `only_mask` it may list, by player, the parts of a Dict observation that matter
            only through the action mask. A table then shares one strategy among them, and learns sooner. Under
            `observation_counts` it may give, by player, the most pairs of an observation and a mask that can occur,
            where that is fewer than the spaces allow. `representation: auto` goes by it.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        for key in ("wrappers", "mixture"):
            if evaluator.options.get(key):
                raise InputError(f"env.{key}: cannot go around a two-player game; build that into the game itself")
        # Found first, since that may take the only connection to a simulator.
        self.side_by_side = find_sharing(evaluator) is Sharing.NONE
        game = evaluator.game()
        if game is None:
            raise InputError(NO_GAME)
        self.metadata = getattr(game, "metadata", {})
        first, second = players_of(game)
        self.players = (second, first) if evaluator.seat == second else (first, second)
        self.spaces = {player: (game.observation_space(player), game.action_space(player)) for player in self.players}
        self._copies: GameCopies
        if hasattr(type(game), "vector_form"):  # a wrapper would hand on that of the game inside it
            self._copies = game.vector_form()
        else:
            self._copies = RefereedCopies(game, evaluator.game)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close every copy of the game."""
        self._copies.close()

    def random_sides(self) -> dict[Player, Side]:
        """Both players, each taking any allowed action."""
        return {player: PolicySide(RandomPolicy(actions)) for player, (_, actions) in self.spaces.items()}

    def play(self, sides: Mapping[Player, Side], episodes: int, rng: np.random.Generator) -> Played:
        """So many episodes: in one round if the game and both sides allow it, or else one after the other."""
        has_memory = any(isinstance(side, PolicySide) and not side.policy.memoryless for side in sides.values())
        if self.side_by_side and not has_memory:
            return self._round(sides, episodes, rng)
        rounds = [self._round(sides, 1, rng) for _ in range(episodes)]
        returns = {player: np.concatenate([played.returns[player] for played in rounds]) for player in self.players}
        return Played(returns, sum(played.steps for played in rounds))

    def _round(self, sides: Mapping[Player, Side], episodes: int, rng: np.random.Generator) -> Played:
        returns = {player: np.zeros(episodes) for player in self.players}
        stakes = np.zeros(episodes)
        lengths = np.zeros(episodes, np.int64)
        for side in sides.values():
            side.begin(episodes)
        turns = self._copies.reset(episodes, rng)
        step = 0
        while turns:
            step += 1
            if step > UNLIMITED_STEPS:
                raise endless()
            actions = {}
            for player, turn in turns.items():
                actions[player] = sides[player].act(turn, returns[player], rng)
                lengths[turn.copies] = step
            turns, rewards = self._copies.step(actions)
            for player in self.players:
                returns[player] += rewards[player]
                stakes += np.abs(rewards[player])
        require_zero_sum(returns, stakes)
        for player, side in sides.items():
            side.end(returns[player])
        return Played(returns, int(lengths.sum()))
