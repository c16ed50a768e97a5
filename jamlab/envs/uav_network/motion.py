"""Where the relay may go in one step, and at what price."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.uav_network.scenario import Relay


@dataclass(frozen=True)
class MoveRules:
    """The arrays of three axes are indexed by the relay's cell, the move class and the cell asked for."""

    class_probabilities: NDArray[np.float64]
    allowed: NDArray[np.bool_]
    destination: NDArray[np.int64]
    cost: NDArray[np.float64]  # [cell, destination], in units of the reward

    @property
    def penalty(self) -> NDArray[np.float64]:
        """The cost of each allowed move, and infinity for the others."""
        return np.where(self.allowed, self.cost[:, None, :], np.inf)


def build_rules(relay: Relay, cells: int, steps: int) -> MoveRules:
    index = np.arange(cells)
    distance = np.abs(index[:, None] - index)
    if relay.motion == "cost":
        probabilities = np.ones(1)
        allowed = (distance <= relay.limit)[:, None, :]
        cost = distance * relay.cost / steps
    else:
        probabilities = np.diff([0, *relay.xi, 1])
        allowed = np.stack([distance <= 1, distance == 2, distance > 2], axis=1)
        for move_class in (1, 2):  # a class that would leave the track falls back to the one before
            empty = ~allowed[:, move_class].any(axis=1)
            allowed[empty, move_class] = allowed[empty, move_class - 1]
        cost = np.zeros(distance.shape)
    nearest_allowed = np.where(allowed[:, :, None, :], distance, cells).argmin(axis=-1)
    destination = nearest_allowed if relay.enforced else np.broadcast_to(index, allowed.shape).copy()
    return MoveRules(probabilities, allowed, destination, cost)


# One cell and one class: the rules of an environment that has no relay.
NO_MOTION = MoveRules(np.ones(1), np.ones((1, 1, 1), bool), np.zeros((1, 1, 1), np.int64), np.zeros((1, 1)))
