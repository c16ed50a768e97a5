"""Double-greedy acting: one draw decides between exploring and exploiting, and the move class limits both.

An `Actor` knows only each block's best action, so a step costs one pass over the blocks and none over the actions.
`indexing.py` says what rows, contexts and blocks are.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.policy import draw_actions

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


class Transitions(NamedTuple):
    """A batch of steps, as places in the table. Actions count from 0."""

    rows: Indices
    contexts: Indices
    actions: Indices
    rewards: Floats
    next_rows: Indices
    next_contexts: Indices
    terminated: NDArray[np.bool_]
    next_allowed: NDArray[np.bool_] | None = None  # [transition, action], if the environment has a mask

    @classmethod
    def join(cls, batches: list["Transitions"]) -> "Transitions":
        """The batches in a row, as one."""
        if len(batches) == 1:
            return batches[0]
        columns = zip(*batches, strict=True)
        return cls._make(None if parts[0] is None else np.concatenate(parts) for parts in columns)

    def part(self, which: slice | NDArray[np.bool_]) -> "Transitions":
        """The transitions that a slice or an array of flags picks."""
        return Transitions._make(None if column is None else column[which] for column in self)


class Actor(NamedTuple):
    """All that acting needs of a table. It is small, so it is cheap to send to remote runners."""

    best_values: Floats  # [row, block]
    best_actions: Indices  # [row, block]
    penalty: Floats  # [context, block]: the cost of a block, infinite where it is closed
    explorable: NDArray[np.bool_]  # [context, block]
    block_size: int
    exploit_probability: float

    def act(self, rows: Indices, contexts: Indices, rng: np.random.Generator) -> Indices:
        """An action for each environment."""
        return _act(*self, rows, contexts, rng.random(len(rows)))


class MaskedActor(NamedTuple):
    """Acts under a mask that the environment gives at each step, for which it needs the whole table."""

    values: Floats
    visits: Indices
    exploit_probability: float

    def act(self, rows: Indices, allowed: NDArray[np.bool_], rng: np.random.Generator) -> Indices:
        """An allowed action for each environment."""
        values = np.where(allowed, self.values[rows], -np.inf)
        best = values == values.max(axis=1, keepdims=True)
        greedy = np.where(best, self.visits[rows], np.inf).argmin(axis=1)  # a tie goes to the one tried least
        exploring = rng.random(len(rows)) >= self.exploit_probability
        return np.where(exploring, draw_actions(allowed.astype(float), rng), greedy)


@numba.njit(cache=True)
def _act(
    best_values: Floats,
    best_actions: Indices,
    penalty: Floats,
    explorable: NDArray[np.bool_],
    block_size: int,
    exploit_probability: float,
    rows: Indices,
    contexts: Indices,
    draws: Floats,
) -> Indices:
    actions = np.zeros(len(rows), np.int64)
    for index in range(len(rows)):
        row = rows[index]
        context = contexts[index]
        if draws[index] < exploit_probability:
            best = -np.inf
            for block in range(penalty.shape[1]):
                value = best_values[row, block] - penalty[context, block]
                if value > best:
                    best = value
                    actions[index] = best_actions[row, block]
        else:
            # What is left of the draw is uniform again, and picks among the open actions.
            blocks = np.flatnonzero(explorable[context])
            count = len(blocks) * block_size
            uniform = (draws[index] - exploit_probability) / (1 - exploit_probability)
            pick = min(int(uniform * count), count - 1)
            actions[index] = blocks[pick // block_size] * block_size + pick % block_size
    return actions
