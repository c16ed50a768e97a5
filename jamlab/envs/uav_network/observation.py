"""What the radar sees of the jammers: their state now, their frequency some steps late, or nothing."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.uav_network.jammers import JammerMachine, count_frequencies
from jamlab.envs.uav_network.scenario import Jammer

NOTHING_GHZ = 0.0  # stands for a frequency where none has been seen


@dataclass(frozen=True)
class Sight:
    """A sighting is the jammers' part of an observation. A backlog is the frequencies used and not yet seen."""

    sighting: NDArray[np.int64]  # [backlog, state]
    next_backlog: NDArray[np.int64]  # [backlog, state]
    implied: NDArray[np.int64]  # [sighting]: the state that it gives away, or any if it gives none away

    def beside(self, other: Self) -> "Sight":
        """Of two jammers together, with `other` as the faster digit."""

        def join(first: NDArray[np.int64], second: NDArray[np.int64], count: int) -> NDArray[np.int64]:
            joint = first[:, None, :, None] * count + second[:, None, :]
            return joint.reshape(len(first) * len(second), -1)

        return Sight(
            join(self.sighting, other.sighting, len(other.implied)),
            join(self.next_backlog, other.next_backlog, len(other.next_backlog)),
            np.add.outer(self.implied * other.sighting.shape[1], other.implied).ravel(),
        )


def count_backlogs(jammer: Jammer, radar_levels: int) -> int:
    return 1 if jammer.seen_after == "never" else count_frequencies(jammer, radar_levels) ** jammer.seen_after


def build_sight(jammer: Jammer, machine: JammerMachine) -> Sight:
    states, nothing = np.arange(machine.states), np.zeros((1, machine.states), np.int64)
    if jammer.seen_after == 0:
        return Sight(states[None], nothing, states)
    if jammer.seen_after == "never":
        return Sight(nothing, nothing, states[:1])
    # A backlog's digits are frequencies, the oldest first. It starts as zeros, so the first sightings are 0.
    levels, count = count_frequencies(jammer, machine.levels_heard), count_backlogs(jammer, machine.levels_heard)
    backlogs = np.arange(count)[:, None]
    following = (backlogs * levels + states // (machine.states // levels)) % count
    return Sight(backlogs // (count // levels) + nothing, following, (np.arange(levels) + jammer.seen_after) % levels)


def sighted_ghz(jammer: Jammer, machine: JammerMachine) -> NDArray[np.float64]:
    """The frequency that the radar has just learnt of, by step and sighting."""
    steps = len(machine.frequency_ghz)
    if jammer.seen_after == 0:
        return machine.frequency_ghz
    if jammer.seen_after == "never":
        return np.full((steps, 1), NOTHING_GHZ)
    used = machine.frequency_ghz[:, :: machine.states // count_frequencies(jammer, machine.levels_heard)]
    return np.pad(used, ((jammer.seen_after, 0), (0, 0)), constant_values=NOTHING_GHZ)[:steps]


def is_unknown(jammer: Jammer, step: int, recall: bool) -> bool:
    """Whether the radar cannot tell the jammer's state from its sighting or, with `recall`, from all of the past."""
    if jammer.seen_after == 0 or jammer.behaviour == "script":
        return False
    if jammer.behaviour == "sweep":
        return step == 0 if recall else jammer.seen_after == "never" or step < jammer.seen_after
    return jammer.behaviour == "hop" or not recall
