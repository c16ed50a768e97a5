"""What the network can do in one step: the set of actions, and the rules of the relay's motion.

An action is one level of each of five settings, numbered with the relay's cell as the slowest digit. The actions of
one cell are therefore a block, and a rule of motion opens or closes whole blocks.
"""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jamlab.envs.moves import MoveRules
from jamlab.envs.uav_network.scenario import Grid, Relay, Scenario


@dataclass(frozen=True)
class ActionSet:
    """The levels of each setting, from the slowest digit of an action's number to the fastest."""

    relay_x: tuple[float, ...]
    aim_x: tuple[float, ...]
    transmit_ghz: tuple[float, ...]
    forward_ghz: tuple[float, ...]
    width_deg: tuple[float, ...]

    @classmethod
    def from_grid(cls, scenario: Scenario, grid: Grid) -> Self:
        """Evenly spaced levels over the radar's ranges, as many as the grid says."""
        radar = scenario.radar
        return cls(
            relay_x=grid.relay_x,
            aim_x=scenario.target.cells_x,
            transmit_ghz=_even_levels(radar.transmit_ghz, grid.transmit),
            forward_ghz=_even_levels(radar.forward_ghz, grid.forward),
            width_deg=_even_levels(radar.width_deg, grid.width),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of levels of each setting."""
        return tuple(len(getattr(self, field.name)) for field in fields(self))

    @property
    def size(self) -> int:
        """The number of actions."""
        return math.prod(self.shape)

    @property
    def per_cell(self) -> int:
        """How many consecutive actions share one relay cell."""
        return self.size // len(self.relay_x)

    def levels(self, actions: ArrayLike) -> dict[str, NDArray[np.intp]]:
        """Each setting's level number."""
        digits = np.unravel_index(np.asarray(actions), self.shape)
        return {field.name: digit for field, digit in zip(fields(self), digits, strict=True)}

    def decode(self, actions: ArrayLike) -> dict[str, NDArray[np.float64]]:
        """Each setting's value."""
        return {name: np.array(getattr(self, name))[level] for name, level in self.levels(actions).items()}


def _even_levels(span: tuple[float, float], count: int) -> tuple[float, ...]:
    if count == 1:
        return (sum(span) / 2,)
    return tuple(np.linspace(*span, count).tolist())


def build_rules(relay: Relay, cells: int, steps: int) -> MoveRules:
    """Where the relay may go in one step, where a forbidden move ends, and what a move costs.

    Under `motion: classes`, as in the paper, each step draws whether it moves by at most one cell, by two, or by
    more. Under `motion: cost` there is one class, and each cell moved is paid for.
    """
    index = np.arange(cells)
    distance = np.abs(index[:, None] - index)
    if relay.motion == "cost":
        probabilities = np.ones(1)
        allowed = (distance <= relay.limit)[:, None, :]
        cost = distance * relay.cost / steps  # a reward is the score over the number of steps
    else:
        probabilities = np.diff([0, *relay.xi, 1])
        allowed = np.stack([distance <= 1, distance == 2, distance > 2], axis=1)
        for move_class in (1, 2):  # a class that would leave the track falls back to the one before
            empty = ~allowed[:, move_class].any(axis=1)
            allowed[empty, move_class] = allowed[empty, move_class - 1]
        cost = np.zeros(distance.shape)

    if relay.enforced:
        # [cell, move class, cell asked for, cell reached]. No allowed cell is as far off as `cells`.
        miss = np.where(allowed[:, :, None, :], distance, cells)
        destination = miss.argmin(axis=-1)
    else:
        destination = np.broadcast_to(index, allowed.shape).copy()
    return MoveRules(probabilities, allowed, destination, cost)
