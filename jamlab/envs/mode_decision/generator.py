"""Other radars, from a seed. They are made up, and describe no real equipment."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from jamlab.settings import Settings

FEWEST_STATES, MOST_STATES = 3, 20
# Dirichlet weights of a move down, none and up
_EFFECTIVE, _INEFFECTIVE = (6.0, 2.0, 1.5), (1.5, 2.0, 5.0)
_SPANS = {
    "carrier (GHz)": (1, 8),
    "width (us)": (0.5, 50),
    "bandwidth (MHz)": (1, 100),
    "repetition (kHz)": (0.5, 100),
    "peak power (W)": (50, 800),
}
_WIDTH_SHARES = (0.1, 0.6)  # of a parameter's span, that one state's range covers


class Recipe(Settings):
    """A bare number is the seed."""

    seed: int = Field(ge=0)
    states: int | None = Field(None, ge=FEWEST_STATES, le=MOST_STATES)  # None: the seed chooses
    actions: int = Field(5, ge=2, le=20)

    @model_validator(mode="before")
    @classmethod
    def _seed_alone(cls, given: Any) -> Any:
        return {"seed": given} if isinstance(given, int | float | str) else given

    def generate(self) -> dict[str, Any]:
        """A scenario's `states`, `transitions`, `pulses` and `start`.

        As in the paper, states move to neighbours, one action per state tends to lower the threat, and the
        others tend to raise it. Missions start anywhere: from the first state, those of a large radar would
        never meet the others, and one constant action would do.
        """
        rng = np.random.default_rng(self.seed)
        drawn = int(rng.integers(FEWEST_STATES, MOST_STATES + 1))
        states = self.states or drawn
        tables = np.zeros((self.actions, states, states))
        for state, effective in enumerate(rng.integers(self.actions, size=states)):
            reached = np.clip([state - 1, state, state + 1], 0, states - 1)
            for action in range(self.actions):
                moves = rng.dirichlet(_EFFECTIVE if action == effective else _INEFFECTIVE)
                np.add.at(tables[action, state], reached, _hundredths(moves))
        return {
            "states": [f"state {number}" for number in range(1, states + 1)],
            "transitions": {f"mode {number}": (table / 100).tolist() for number, table in enumerate(tables, 1)},
            "pulses": {name: _ranges(*span, states, rng) for name, span in _SPANS.items()},
            "start": "uniform",
        }


def _hundredths(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Whole numbers that sum to 100, so that the written file is short and still exact."""
    return np.diff(np.round(100 * shares.cumsum()), prepend=0)


def _ranges(least: float, most: float, states: int, rng: np.random.Generator) -> list[list[float]]:
    widths = (most - least) * rng.uniform(*_WIDTH_SHARES, states)
    lows = rng.uniform(least, most - widths)
    return np.column_stack([lows, lows + widths]).round(2).tolist()
