"""Where the relay may go in one step, and at what price."""

import numpy as np

from jamlab.envs.moves import MoveRules
from jamlab.envs.uav_network.scenario import Relay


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
