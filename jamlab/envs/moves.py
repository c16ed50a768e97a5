"""Actions that come in blocks, of which each observation opens only some.

An environment offers this to the tabular algorithms with an attribute `move_rules`, and observations that are a
dictionary of `situation`, `relay` (the block that was taken last) and `move_class`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class MoveRules:
    """The arrays of three axes are indexed by the present cell, the move class and the cell asked for."""

    class_probabilities: NDArray[np.float64]
    allowed: NDArray[np.bool_]
    destination: NDArray[np.int64]
    cost: NDArray[np.float64]  # [cell, destination], in units of the reward

    @property
    def penalty(self) -> NDArray[np.float64]:
        """The cost of each allowed move, and infinity for the others."""
        return np.where(self.allowed, self.cost[:, None, :], np.inf)


# One cell and one class: the rules of an environment that has no blocks.
NO_MOTION = MoveRules(np.ones(1), np.ones((1, 1, 1), bool), np.zeros((1, 1, 1), np.int64), np.zeros((1, 1)))
