"""How a jammer chooses its frequency: a small machine whose state is part of the network's situation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.uav_network.scenario import Jammer


@dataclass(frozen=True)
class JammerMachine:
    """Entries along the last axis of `first` and `successors` are equally likely."""

    frequency_ghz: NDArray[np.float64]  # [step, state]
    first: NDArray[np.int64]  # [branch]
    successors: NDArray[np.int64]  # [state, radar level heard, branch]; one level if it does not listen

    @property
    def states(self) -> int:
        return self.successors.shape[0]

    @property
    def levels_heard(self) -> int:
        return self.successors.shape[1]


def count_frequencies(jammer: Jammer, radar_levels: int) -> int:
    """How many frequencies it may be on at one step."""
    return {"script": 1, "follow": radar_levels}.get(jammer.behaviour, len(jammer.channels_ghz))


def count_states(jammer: Jammer, radar_levels: int) -> int:
    """The machine's size, known without building it."""
    return count_frequencies(jammer, radar_levels) ** (jammer.delay if jammer.behaviour == "follow" else 1)


def build_machine(jammer: Jammer, radar_ghz: tuple[float, ...], steps: int) -> JammerMachine:
    count = count_states(jammer, len(radar_ghz))
    states = np.arange(count)
    if jammer.behaviour == "script":
        return JammerMachine(np.array(jammer.script_ghz)[:, None], states, states[:, None, None])
    if jammer.behaviour == "follow":
        # The state is the queue of levels heard and not yet used, as digits with the oldest first.
        levels = len(radar_ghz)
        frequency = np.tile(np.array(radar_ghz)[states // (count // levels)], (steps, 1))
        deaf_steps = min(jammer.delay, steps)
        frequency[:deaf_steps] = np.array(jammer.script_ghz[:deaf_steps])[:, None]
        queues = (states[:, None] * levels + np.arange(levels)) % count
        return JammerMachine(frequency, states[:1], queues[:, :, None])
    successors = np.tile(states, (count, 1)) if jammer.behaviour == "hop" else (states[:, None] + 1) % count
    return JammerMachine(np.tile(jammer.channels_ghz, (steps, 1)), states, successors[:, None, :])
