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
    """The next situations and relay cells, the rewards, the endings, the actions carried out and the information.

    The arguments up to `log_span` are the network's tables, and the rest have an entry for each mission.
    """
    count = len(asked)
    action_count = len(cues)
    per_cell = action_count // len(costs)
    per_step = len(successors)
    steps = len(rewarded_square) // per_step

    next_situations = situations.copy()
    next_relays = np.empty(count, np.int64)
    rewards = np.empty(count)
    ended = np.empty(count, np.bool_)
    actions = np.empty(count, np.int64)
    information = np.empty(count)
    for mission in range(count):
        if not 0 <= asked[mission] < action_count:
            raise IndexError  # numba checks no bounds
        situation = situations[mission]
        relay = relays[mission]
        cell, action = carry_out(destinations, per_cell, relay, move_classes[mission], asked[mission])
        next_relays[mission] = cell
        actions[mission] = action

        # Equation 19 or 20, with the SIR scaled by this step's echo
        echo = echoes[mission]
        entry = (situation, action)
        information[mission] = (information_square[entry] * echo + information_linear[entry]) * echo
        rewarded = (rewarded_square[entry] * echo + rewarded_linear[entry]) * echo
        rewards[mission] = log_score(rewarded, log_floor, log_span) / steps - costs[relay, cell]

        step, jammers = divmod(situation, per_step)
        ended[mission] = step == steps - 1
        if not ended[mission]:
            next_jammers = successors[jammers, cues[action], branches[mission]]
            next_situations[mission] = (step + 1) * per_step + next_jammers
    return next_situations, next_relays, rewards, ended, actions, information
