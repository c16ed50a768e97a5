"""From observations to places in a table."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from jamlab.errors import InputError, RunError

RELAY_KEYS = ("situation", "relay", "move_class")
MAX_ENTRIES, BYTES_PER_ENTRY = 16_000_000, 64  # a learner's arrays, and a checkpoint's copy of them


@dataclass(frozen=True)
class Indexer:
    """An observation gives a row of the table, and a context that says which blocks of actions are open.

    In the UAV network a block is the actions that share a relay cell, and the context is the relay's cell and move
    class. Any other environment has one block and one context.
    """

    keys: tuple[str, ...]  # of a dictionary observation's parts
    starts: NDArray[np.int64]
    sizes: NDArray[np.uint64]
    strides: NDArray[np.int64]  # [row or context, part]

    def locate(self, observations: Any) -> NDArray[np.int64]:
        """The rows and the contexts of a batch."""
        if self.keys:
            parts = np.array([observations[key] for key in self.keys])
        elif isinstance(observations, tuple):
            parts = np.array(observations)
        else:
            parts = np.reshape(observations, (len(observations), -1)).T
        levels = parts - self.starts[:, None]
        # Compiled code would read or write outside the table. Negative levels are huge as unsigned numbers.
        if (levels.astype(np.uint64) >= self.sizes[:, None]).any():
            raise RunError("an observation lies outside the observation space that the table was made for")
        return self.strides @ levels


@dataclass(frozen=True)
class TableShape:
    indexer: Indexer
    rows: int
    actions: int
    blocks: int
    classes: int
    first_action: int

    @classmethod
    def of(cls, observations: Space, actions: Space, share_rows: bool) -> Self:
        """With `share_rows`, observations that differ only in their context have the same row."""
        if not isinstance(actions, spaces.Discrete):
            raise InputError(f"a table needs discrete actions, not {actions}")
        keys, parts = _discrete_parts(observations)
        sizes = [int(part.n) for part in parts]
        rows, blocks, classes = math.prod(sizes), 1, 1
        strides = [[math.prod(sizes[index + 1 :]) for index in range(len(sizes))], [0] * len(sizes)]
        if keys == RELAY_KEYS:
            situations, blocks, classes = sizes
            strides[1] = [0, classes, 1]
            if share_rows:
                rows, strides[0] = situations, [1, 0, 0]
        _refuse_oversized(rows, int(actions.n))
        indexer = Indexer(keys, np.array([part.start for part in parts]), np.array(sizes, np.uint64), np.array(strides))
        return cls(indexer, rows, int(actions.n), blocks, classes, int(actions.start))


def _refuse_oversized(rows: int, actions: int) -> None:
    if rows * actions > MAX_ENTRIES:
        raise InputError(
            f"the Q table would have {rows:,} rows by {actions:,} actions, about "
            f"{rows * actions * BYTES_PER_ENTRY // 10**6:,} MB; the limit is {MAX_ENTRIES:,} entries"
        )


def has_relay(observations: Space) -> bool:
    return isinstance(observations, spaces.Dict) and set(observations) - {"action_mask"} == set(RELAY_KEYS)


def _discrete_parts(observations: Any) -> tuple[tuple[str, ...], list[Any]]:
    keys: tuple[str, ...] = ()
    if isinstance(observations, spaces.Dict):
        keys = RELAY_KEYS if has_relay(observations) else tuple(observations)
        parts = [observations[key] for key in keys]
    elif isinstance(observations, spaces.Tuple | spaces.MultiDiscrete):
        parts = [observations[index] for index in range(len(observations))]
    else:
        parts = [observations]
    if not parts or not all(isinstance(part, spaces.Discrete) for part in parts):
        raise InputError(f"a table needs observations made of whole numbers, not {observations}; try sac, ddqn or ppo")
    return keys, parts
