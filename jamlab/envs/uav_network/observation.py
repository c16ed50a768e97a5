"""What the radar sees of the jammers: their state now, their frequency some steps late, or nothing.

A jammer that is seen late has a backlog: the frequencies that it has used and the radar has yet to learn of. At each
step the oldest of them is the sighting, and the present one joins the end. Backlogs are numbered, so that a `Sight`
can hold all this in tables.
"""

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

        def join(first: NDArray[np.int64], second: NDArray[np.int64], second_count: int) -> NDArray[np.int64]:
            joint = first[:, None, :, None] * second_count + second[None, :, None, :]
            return joint.reshape(len(first) * len(second), -1)

        return Sight(
            sighting=join(self.sighting, other.sighting, len(other.implied)),
            next_backlog=join(self.next_backlog, other.next_backlog, len(other.next_backlog)),
            implied=np.add.outer(self.implied * other.sighting.shape[1], other.implied).ravel(),
        )


def count_backlogs(jammer: Jammer, radar_levels: int) -> int:
    """How many backlogs the jammer can have, known without building them."""
    if jammer.seen_after == "never":
        return 1
    return count_frequencies(jammer, radar_levels) ** jammer.seen_after


def build_sight(jammer: Jammer, machine: JammerMachine) -> Sight:
    """The radar's sight of one jammer."""
    states = np.arange(machine.states)
    zeros = np.zeros((1, machine.states), np.int64)
    if jammer.seen_after == 0:
        return Sight(sighting=states[None], next_backlog=zeros, implied=states)
    if jammer.seen_after == "never":
        return Sight(sighting=zeros, next_backlog=zeros, implied=states[:1])

    # A backlog's digits are frequencies, the oldest first. It starts as zeros, so the first sightings are 0.
    frequencies = count_frequencies(jammer, machine.levels_heard)
    count = count_backlogs(jammer, machine.levels_heard)
    backlogs = np.arange(count)[:, None]
    oldest = backlogs // (count // frequencies)
    present = states // (machine.states // frequencies)
    return Sight(
        sighting=np.tile(oldest, machine.states),
        next_backlog=(backlogs * frequencies + present) % count,
        # Only a sweep gives its state away: it has gone on by one channel a step since the sighting.
        implied=(np.arange(frequencies) + jammer.seen_after) % frequencies,
    )


def sighted_ghz(jammer: Jammer, machine: JammerMachine) -> NDArray[np.float64]:
    """The frequency that the radar has just learnt of, by step and sighting."""
    steps = len(machine.frequency_ghz)
    if jammer.seen_after == 0:
        return machine.frequency_ghz
    if jammer.seen_after == "never":
        return np.full((steps, 1), NOTHING_GHZ)
    states_per_frequency = machine.states // count_frequencies(jammer, machine.levels_heard)
    used = machine.frequency_ghz[:, ::states_per_frequency]
    delayed = np.pad(used, ((jammer.seen_after, 0), (0, 0)), constant_values=NOTHING_GHZ)
    return delayed[:steps]


def is_unknown(jammer: Jammer, step: int, recall: bool) -> bool:
    """Whether the radar cannot tell the jammer's state from its sighting or, with `recall`, from all of the past."""
    if jammer.seen_after == 0 or jammer.behaviour == "script":
        return False
    if jammer.behaviour == "hop":
        return True  # the past says nothing of the next channel
    if jammer.behaviour == "follow":
        return not recall  # its state is the radar's own past
    # One channel of a sweep gives away all that follow.
    if recall:
        return step == 0
    return jammer.seen_after == "never" or step < jammer.seen_after
