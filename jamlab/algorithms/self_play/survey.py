"""What a player of a game recalls, and how it is held.

A player that forgets may have no safe strategy, so by default it recalls all of its own turns in the episode: what it
saw, and what it did. Seeded random play shows how many those are, and an episode with more stops the training.

A network suits any game. A table has a row for each view, so `auto` takes one only where a small one has room for every
view that there can be. That follows from the observation space, or from the game's own `observation_counts`.
"""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jamlab.algorithms.spaces.codec import Codec
from jamlab.algorithms.spaces.encoded_env import make_codec
from jamlab.envs.games.match import Match, PolicySide, Side
from jamlab.envs.games.referee import Player, Turn
from jamlab.envs.global_random import own_global_random
from jamlab.envs.masks import MASK_KEY
from jamlab.envs.policy import RandomPolicy
from jamlab.errors import InputError

SURVEY_STEPS = 2000
MOST_RECALLED = 64  # turns, under `history: all`
SMALL_TABLE_ENTRIES = 1_000_000  # views × actions
_FIRST_EPISODES = 4  # which show how many make up `SURVEY_STEPS`


class TooLongToRecall(InputError):
    """`history: all`, in a game whose episodes are too long for it."""


@dataclass(frozen=True)
class Design:
    """How one player is held.

    Attributes:
        codec: How it sees the game.
        is_table: Otherwise it is a network.
        recalls_all: Whether its history is meant to cover every episode.
        strategy_inputs: The inputs that a table's logits go by, if the game says that the others only mask actions.
        episode_steps: The mean length of an episode under random play.
    """

    codec: Codec
    is_table: bool
    recalls_all: bool
    strategy_inputs: list[int] | None
    episode_steps: float


class _Scout(PolicySide):
    """Plays at random, counts its turns in each episode, and keeps an `info` that has a mask."""

    def __init__(self, actions: spaces.Space[Any]) -> None:
        super().__init__(RandomPolicy(actions))
        self.turns: list[int] = []
        self.info: dict[str, Any] = {}

    def begin(self, episodes: int) -> None:
        super().begin(episodes)
        self._turns = np.zeros(episodes, np.int64)

    def act(self, turn: Turn, earned: NDArray[np.float64], rng: np.random.Generator) -> NDArray[Any]:
        self._turns[turn.copies] += 1
        self.info = next((info for info in turn.infos or () if MASK_KEY in info), self.info)
        return super().act(turn, earned, rng)

    def end(self, returns: NDArray[np.float64]) -> None:
        self.turns += self._turns.tolist()


def survey(match: Match, player: Player, representation: str, history: int | Literal["all"]) -> Design:
    """The design of a player. Raises `InputError` if it can have none, or the game breaks the rules."""
    observations, actions = match.spaces[player]
    if not isinstance(actions, spaces.Discrete):
        raise InputError(f"{player} needs Discrete actions to mix, not {actions}")
    scout = _Scout(actions)
    episode_steps = _against_random_play(match, player, scout)
    recalled = _all_turns(scout.turns) if history == "all" else history
    codec = make_codec(observations, actions, recalled, scout.info)

    is_table = representation != "network" and _takes_a_table(match, player, codec, asked=representation == "table")
    masking_parts = match.metadata.get("only_mask", {}).get(player, ())
    return Design(codec, is_table, history == "all", _inputs_without(codec, masking_parts), episode_steps)


def _takes_a_table(match: Match, player: Player, codec: Codec, asked: bool) -> bool:
    """Whether all views fit in a small table. One that was `asked` for needs only that they are finite in number."""
    observation_bits, mask_bits = _bits_seen(match, player, codec)
    if asked:
        if math.isinf(observation_bits):
            raise InputError(
                f"representation: {player} sees real numbers, and a table learns only from views that repeat. Take "
                "`network`, or give the number of its observations in the game's metadata['observation_counts']"
            )
        return True
    if math.isinf(observation_bits):
        return False
    [actions] = codec.branches
    action_bits = math.log2(actions)
    turn_bits = np.logaddexp2(observation_bits + action_bits, 0)  # one more choice, for a turn that is yet to come
    view_bits = observation_bits + mask_bits + codec.history * turn_bits
    return bool(view_bits + action_bits <= math.log2(SMALL_TABLE_ENTRIES))


def _bits_seen(match: Match, player: Player, codec: Codec) -> tuple[float, int]:
    """The base-2 logarithms of how many observations a player can have, and of how many masks with each."""
    count = match.metadata.get("observation_counts", {}).get(player)
    if count is not None:
        if not isinstance(count, Integral) or count < 1:
            raise InputError(f"metadata['observation_counts']: {player} should have a positive integer, not {count!r}")
        return math.log2(count), 0
    observations, _ = match.spaces[player]
    if isinstance(observations, spaces.Dict) and MASK_KEY in observations.spaces:
        others = [part for name, part in observations.spaces.items() if name != MASK_KEY]
        # A mask that is all there is to see is also what is recalled.
        if not others:
            return codec.mask_size, 0
        observations = spaces.Tuple(others)
    return _bits(observations), codec.mask_size


def _bits(space: spaces.Space[Any]) -> float:
    """The base-2 logarithm of the number of its values, which is infinite only for real numbers."""
    if isinstance(space, spaces.Dict):
        return sum(map(_bits, space.spaces.values()))
    if isinstance(space, spaces.Tuple):
        return sum(map(_bits, space.spaces))
    if isinstance(space, spaces.Discrete):
        return math.log2(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return float(np.log2(space.nvec, dtype=float).sum())
    if isinstance(space, spaces.MultiBinary):
        return math.prod(space.shape)
    if isinstance(space, spaces.Box) and not np.issubdtype(space.dtype, np.floating):
        return float(np.log2(space.high.astype(float) - space.low + 1).sum())
    return math.inf


def _against_random_play(match: Match, player: Player, side: Side) -> float:
    """Play about `SURVEY_STEPS` steps, and return an episode's mean length."""
    sides = match.random_sides() | {player: side}
    rng = np.random.default_rng(0)
    with own_global_random(0):
        steps = match.play(sides, _FIRST_EPISODES, rng).steps
        episodes = _FIRST_EPISODES
        while steps < SURVEY_STEPS:
            more = math.ceil((SURVEY_STEPS - steps) * episodes / steps)
            steps += match.play(sides, more, rng).steps
            episodes += more
    return steps / episodes


def _all_turns(turns: list[int]) -> int:
    """The history that covers episodes with so many turns. If they vary, later ones may be longer, so there is room."""
    longest = max(*turns, 1)
    if longest - 1 > MOST_RECALLED:
        raise TooLongToRecall(
            f"history: a player has up to {longest:,} turns in an episode, and can recall {MOST_RECALLED} at most. "
            "Give the number of earlier turns that matter: 0 if the observation shows the state"
        )
    if min(turns) == longest:
        return longest - 1
    return min(2 * longest - 1, MOST_RECALLED)


def _inputs_without(codec: Codec, names: list[str]) -> list[int] | None:
    """The inputs that do not come from these parts of a Dict observation. None stands for all."""
    if not names or codec.history or not codec.mask:
        return None
    kept: list[int] = []
    start = 0
    for part in codec.parts:
        size = part["size"] if "size" in part else sum(part["sizes"])
        if part["path"][0] not in names:
            kept += range(start, start + size)
        start += size
    return kept
