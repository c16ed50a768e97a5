"""Drawing entries with probability ∝ priority ** exponent, for any exponent at any time.

A sum tree holds priority ** exponent, so a new exponent means a new tree. Here entries are kept grouped by
the power of two just above their priority. A draw picks a group in proportion to its size times that bound
to the exponent, picks a member evenly, and accepts it with (priority / bound) ** exponent. That is exact,
and nothing depends on the exponent or on the number of entries. It is the composition-rejection method of
stochastic simulation (Slepoy, Thompson and Plimpton, 2008).
"""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

_LOWEST_POWER = -30
_GROUPS = 64
LEAST_PRIORITY = 2.0**_LOWEST_POWER
GREATEST_PRIORITY = 2.0 ** (_LOWEST_POWER + _GROUPS - 1)
_UNGROUPED = -1  # as the first start: even draws need no groups, so they are not kept up until another draw does
_FRACTION_BITS = 52  # of a float64
_EXPONENT_BIAS = 1023


class Priorities:
    """Priorities of the slots 0 to `len(self) - 1`."""

    def __init__(self, capacity: int) -> None:
        self.values = np.zeros(capacity)  # 0 marks a slot not yet used
        self.members = np.zeros(capacity, np.int32)  # slots, sorted by group
        self.places = np.zeros(capacity, np.int32)  # each slot's place in `members`
        self.starts = np.zeros(_GROUPS + 1, np.int64)  # where each group begins; the last is the size

    def __len__(self) -> int:
        return self.starts.item(-1)

    def set(self, slots: NDArray[np.int64], priorities: NDArray[np.floating]) -> float:
        """Change slots, or use the next free ones in order. Returns the greatest priority set, or NaN for bad ones."""
        return _set(self.values, self.members, self.places, self.starts, slots, priorities)

    def set_from_td_errors(self, slots: NDArray[np.int64], td_errors: NDArray[np.floating], floor: float) -> float:
        """`set` to `mean_sizes(td_errors, floor)`, in one compiled call."""
        return _set_from_td_errors(self.values, self.members, self.places, self.starts, slots, td_errors, floor)

    def fill(self, first: int, count: int, priority: float) -> None:
        """Give one priority to a run of slots, which goes on from 0 past the last."""
        _fill(self.values, self.members, self.places, self.starts, first, count, priority)

    def draw(self, count: int, exponent: float, rng: np.random.Generator) -> NDArray[np.int64]:
        """Slots, drawn with replacement."""
        slots = np.empty(count, np.int64)  # numba is slow to hand back an array of its own
        if exponent == 0:
            _draw_evenly(rng.random(count), self.starts, slots)
            return slots
        if self.starts[0] == _UNGROUPED:
            self._regroup()
        filled = 0
        while filled < count:
            # Enough that one round nearly always does, as a priority is on average about two thirds of its bound
            proposals = int((count - filled) * 1.5**exponent) + 16
            uniforms = rng.random((proposals, 2))
            filled = _draw(self.values, self.members, self.starts, exponent, uniforms, slots, filled)
        return slots

    def _regroup(self) -> None:
        """Empty the groups, and add every slot again."""
        values = self.values[: len(self)].copy()
        self.starts[:] = 0
        self.values[:] = 0
        self.set(np.arange(len(values)), values)

    def get_state(self) -> dict[str, NDArray[Any]]:
        """A copy of the used part of each array, by the attribute's name."""
        used = len(self)
        return {
            "values": self.values[:used].copy(),
            "members": self.members[:used].copy(),
            "places": self.places[:used].copy(),
            "starts": self.starts.copy(),
        }


@numba.njit(cache=True)
def mean_sizes(td_errors: NDArray[np.floating], floor: float) -> NDArray[np.float32]:
    """The mean size of each transition's TD errors, plus `floor`. `td_errors` has a row for each critic."""
    sizes = np.zeros(td_errors.shape[1], np.float32)
    for errors in td_errors:
        for index in range(len(sizes)):
            sizes[index] += abs(errors[index]) / np.float32(len(td_errors))
    sizes += np.float32(floor)
    return sizes


@numba.njit(cache=True)
def _group(priority: float) -> int:
    power = int(np.float64(priority).view(np.int64) >> _FRACTION_BITS) - _EXPONENT_BIAS  # quicker than a logarithm
    return power - _LOWEST_POWER


@numba.njit(cache=True)
def _set(
    values: NDArray[np.float64],
    members: NDArray[np.int32],
    places: NDArray[np.int32],
    starts: NDArray[np.int64],
    slots: NDArray[np.int64],
    priorities: NDArray[np.floating],
) -> float:
    if len(priorities) != len(slots):
        return np.nan
    greatest = 0.0
    for given in priorities:
        if not given >= 0:
            return np.nan
    for index, slot in enumerate(slots):
        priority = min(max(float(priorities[index]), LEAST_PRIORITY), GREATEST_PRIORITY)
        greatest = max(greatest, priority)
        if starts[0] == _UNGROUPED:
            if values[slot] == 0:
                starts[_GROUPS] += 1
            values[slot] = priority
            continue
        if values[slot] == 0:  # a new slot joins at the very end, in the top group
            group, place = _GROUPS - 1, starts[_GROUPS]
            starts[_GROUPS] += 1
        else:
            group, place = _group(values[slot]), places[slot]
        # Cross one border at a time: the member at the border fills the hole, and the border shifts.
        target = _group(priority)
        while group != target:
            if group < target:
                group += 1
                starts[group] -= 1
                border = starts[group]
            else:
                border = starts[group]
                starts[group] += 1
                group -= 1
            if border != place:
                members[place] = members[border]
                places[members[place]] = place
                place = border
        values[slot] = priority
        members[place] = slot
        places[slot] = place
    return greatest


@numba.njit(cache=True)
def _set_from_td_errors(
    values: NDArray[np.float64],
    members: NDArray[np.int32],
    places: NDArray[np.int32],
    starts: NDArray[np.int64],
    slots: NDArray[np.int64],
    td_errors: NDArray[np.floating],
    floor: float,
) -> float:
    return _set(values, members, places, starts, slots, mean_sizes(td_errors, floor))


@numba.njit(cache=True)
def _fill(
    values: NDArray[np.float64],
    members: NDArray[np.int32],
    places: NDArray[np.int32],
    starts: NDArray[np.int64],
    first: int,
    count: int,
    priority: float,
) -> None:
    slots = np.empty(count, np.int64)
    priorities = np.empty(count, np.float32)
    for index in range(count):
        slots[index] = (first + index) % len(values)
        priorities[index] = max(0.0, priority)
    _set(values, members, places, starts, slots, priorities)


@numba.njit(cache=True)
def _draw_evenly(uniforms: NDArray[np.float64], starts: NDArray[np.int64], slots: NDArray[np.int64]) -> None:
    starts[0] = _UNGROUPED
    for index in range(len(slots)):
        slots[index] = int(uniforms[index] * starts[_GROUPS])


@numba.njit(cache=True)
def _draw(
    values: NDArray[np.float64],
    members: NDArray[np.int32],
    starts: NDArray[np.int64],
    exponent: float,
    uniforms: NDArray[np.float64],
    slots: NDArray[np.int64],
    filled: int,
) -> int:
    """Go on filling `slots`, with a proposal and a test for each row of `uniforms`. Returns how many are filled."""
    ratio = 2.0**exponent  # between the heights of neighbouring groups
    heights = np.empty(_GROUPS)  # each group's bound to the exponent, relative to the lowest's
    cumulative = np.zeros(_GROUPS + 1)
    for group in range(_GROUPS):
        heights[group] = heights[group - 1] * ratio if group else 1.0
        cumulative[group + 1] = cumulative[group] + heights[group] * (starts[group + 1] - starts[group])
    # Proposals first and tests after: the loads of one loop then overlap their cache misses.
    proposals = np.empty(len(uniforms), np.int64)
    for index in range(len(uniforms)):
        mass = uniforms[index, 0] * cumulative[_GROUPS]
        # A binary search for the group. What is left of the mass then picks the member.
        group = 0
        stride = _GROUPS // 2
        while stride:
            if cumulative[group + stride] <= mass:
                group += stride
            stride //= 2
        place = starts[group] + int((mass - cumulative[group]) / heights[group])
        last_place = starts[group + 1] - 1  # rounding could lead past it
        proposals[index] = members[min(place, last_place)]
    proposed = values[proposals]
    for index in range(len(uniforms)):
        if filled == len(slots):
            break
        chance = uniforms[index, 1]
        # A priority is at least half its bound, so a small chance passes without the slow power. `frexp` gives the
        # priority's share of its bound.
        if chance * ratio < 1 or chance < math.frexp(proposed[index])[0] ** exponent:
            slots[filled] = proposals[index]
            filled += 1
    return filled
