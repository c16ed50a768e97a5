"""From observations to places in a table.

An observation's discrete parts are read as the digits of one number, from which `Indexer` takes a row and a context.
`TableShape` works out the table's size from the spaces, and refuses those that no table can hold.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from jamlab.envs.masks import MASK_KEY
from jamlab.errors import InputError, RunError

RELAY_KEYS = ("situation", "relay", "move_class")
MAX_ENTRIES = 16_000_000
BYTES_PER_ENTRY = 64  # a learner's arrays, and a checkpoint's copy of them


@dataclass(frozen=True)
class Indexer:
    """An observation gives a row of the table, and a context that says which blocks of actions are open.

    Under `MoveRules` a block is the actions that share a cell, and the context is the present cell and the move
    class. Any other environment has one block and one context.
    """

    keys: tuple[str, ...]  # of a dictionary observation's parts
    starts: tuple[int, ...]
    sizes: tuple[int, ...]
    contexts: int  # observations are numbered with the context as the last digit
    share_rows: bool  # whether observations that differ only in their context have the same row

    def locate(self, observations: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rows and the contexts of a batch."""
        parts: Any = observations
        if self.keys:
            parts = [observations[key] for key in self.keys]
        elif not isinstance(observations, tuple):
            parts = np.reshape(observations, (len(observations), -1)).T
        if any(self.starts):
            parts = [part - start for part, start in zip(parts, self.starts, strict=True)]
        try:
            number: Any = np.ravel_multi_index(tuple(parts), self.sizes)
        except ValueError:
            raise RunError("an observation lies outside the observation space that the table was made for") from None
        shared_row, context = np.divmod(number, self.contexts)
        row = shared_row if self.share_rows else number
        return row, context


@dataclass(frozen=True)
class TableShape:
    """The size of a table. Its `actions` come in `blocks` of equal size, and the relay has `classes` of move."""

    indexer: Indexer
    rows: int
    actions: int
    blocks: int
    classes: int
    first_action: int

    @classmethod
    def of(cls, observations: Space, actions: Space, share_rows: bool) -> Self:
        """The shape for an environment's spaces. Raises `InputError` if they are not discrete, or too large."""
        if not isinstance(actions, spaces.Discrete):
            raise InputError(f"a table needs discrete actions, not {actions}")
        keys, parts = _discrete_parts(observations)
        starts = tuple(int(part.start) for part in parts)
        sizes = tuple(int(part.n) for part in parts)
        blocks = 1
        classes = 1
        if keys == RELAY_KEYS:
            _, blocks, classes = sizes
        contexts = blocks * classes
        rows = math.prod(sizes)
        if share_rows:
            rows //= contexts
        _refuse_oversized(rows, int(actions.n))
        indexer = Indexer(keys, starts, sizes, contexts, share_rows)
        return cls(indexer, rows, int(actions.n), blocks, classes, int(actions.start))


def _refuse_oversized(rows: int, actions: int) -> None:
    if rows * actions > MAX_ENTRIES:
        raise InputError(
            f"the Q table would have {rows:,} rows by {actions:,} actions, about "
            f"{rows * actions * BYTES_PER_ENTRY // 10**6:,} MB; the limit is {MAX_ENTRIES:,} entries"
        )


def has_relay(observations: Space) -> bool:
    """Whether the observations are those that go with `MoveRules`."""
    return isinstance(observations, spaces.Dict) and set(observations) - {MASK_KEY} == set(RELAY_KEYS)


def _discrete_parts(observations: Any) -> tuple[tuple[str, ...], list[Any]]:
    keys: tuple[str, ...] = ()
    if isinstance(observations, spaces.Dict):
        keys = RELAY_KEYS if has_relay(observations) else tuple(key for key in observations if key != MASK_KEY)
        parts = [observations[key] for key in keys]
    elif isinstance(observations, spaces.Tuple | spaces.MultiDiscrete):
        parts = [observations[index] for index in range(len(observations))]
    else:
        parts = [observations]
    if not parts or not all(isinstance(part, spaces.Discrete) for part in parts):
        raise InputError(f"a table needs observations made of whole numbers, not {observations}; try sac, ddqn or ppo")
    return keys, parts
