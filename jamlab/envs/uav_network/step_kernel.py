"""One step of many missions, compiled: in NumPy, the overhead of its two dozen small operations would dominate."""

from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from jamlab.envs.uav_network.information import Floats, Indices, log_score


@register_jitable
def carry_out(destinations: Indices, per_cell: int, relay: Any, move_class: Any, asked: Any) -> tuple[Any, Any]:
    """The cell that the relay reaches, and the action with that cell in it."""
    destination = destinations[relay, move_class, asked // per_cell]
    return destination, destination * per_cell + asked % per_cell


@numba.njit(cache=True)
def advance(
    destinations: Indices,
    costs: Floats,
    cues: Indices,
    successors: Indices,
    information_square: Floats,
    information_linear: Floats,
    rewarded_square: Floats,
    rewarded_linear: Floats,
    log_floor: float,
    log_span: float,
    situations: Indices,
    relays: Indices,
    move_classes: Indices,
    asked: Indices,
    echoes: Floats,
    branches: Indices,
) -> tuple[Indices, Indices, Floats, NDArray[np.bool_], Indices, Floats]:
    """The next situations and relay cells, the rewards, the endings, the actions carried out and the information."""
    count, per_step, per_cell = len(asked), len(successors), len(cues) // len(costs)
    steps = len(rewarded_square) // per_step
    following, reached, actions = situations.copy(), np.empty(count, np.int64), np.empty(count, np.int64)
    rewards, information, ended = np.empty(count), np.empty(count), np.empty(count, np.bool_)
    for mission in range(count):
        if not 0 <= asked[mission] < len(cues):
            raise IndexError
        situation, relay, echo = situations[mission], relays[mission], echoes[mission]
        cell, action = carry_out(destinations, per_cell, relay, move_classes[mission], asked[mission])
        reached[mission], actions[mission] = cell, action

        entry = situation, action
        information[mission] = (information_square[entry] * echo + information_linear[entry]) * echo
        score = log_score((rewarded_square[entry] * echo + rewarded_linear[entry]) * echo, log_floor, log_span)
        rewards[mission] = score / steps - costs[relay, cell]

        step, jammers = divmod(situation, per_step)
        ended[mission] = step == steps - 1
        if not ended[mission]:
            following[mission] = (step + 1) * per_step + successors[jammers, cues[action], branches[mission]]
    return following, reached, rewards, ended, actions, information
