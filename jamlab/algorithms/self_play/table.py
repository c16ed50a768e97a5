"""One player as a table, with a row for each view that it has met.

Each row takes the closed-form step of magnetic mirror descent, and its magnet then moves a little toward it:

    logits ← (logits + η·advantages + η·α·magnet) / (1 + η·α + η·temperature)

Only the action that was drawn shows its advantage, so that is divided by its chance, with the implicit exploration of
Neu (2015), "Explore no more". η is a multiple of Exp3's step, and falls with the row's own visits, as the temperature
does. What is saved is the average of a view's strategies, in which the later ones weigh more.
"""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.self_play.experience import Experience, Floats, Indices, Scale, Views
from jamlab.algorithms.self_play.settings import SelfPlaySettings
from jamlab.algorithms.self_play.strategy import masked_softmax, row_keys
from jamlab.algorithms.self_play.survey import Design
from jamlab.errors import RunError

MAX_TABLE_ENTRIES = 16_000_000
STEP = 2.0  # in Exp3's steps
LONGEST_STEP = 0.5  # of a whole batch, whose draws all come from one strategy
MAGNET_RATE = 0.2  # how far the magnet follows, for a step of 1
TEMPERATURE = 0.1
# The nth visit of a view weighs about n ** (power - 1)
AVERAGE_POWER = 4
VALUE_POWER = 8


class _Rows:
    """Arrays that get a row of zeros for each new key. Row 0 is left so, for any key that is not there."""

    def __init__(self, **first_rows: NDArray[Any]) -> None:
        self.numbers: dict[int, int] = {}
        self.arrays = {name: row[None].copy() for name, row in first_rows.items()}

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]

    def find(self, keys: NDArray[np.uint64]) -> Indices:
        return np.array([self.numbers.get(key, 0) for key in keys.tolist()])

    def find_or_add(self, keys: NDArray[np.uint64]) -> Indices:
        rows = np.array([self.numbers.setdefault(key, len(self.numbers) + 1) for key in keys.tolist()])
        for name, array in self.arrays.items():
            if len(array) <= len(self.numbers):
                self.arrays[name] = np.zeros((2 * len(self.numbers), *array.shape[1:]), array.dtype)
                self.arrays[name][: len(array)] = array
        return rows

    def get_state(self) -> dict[str, NDArray[Any]]:
        arrays = {name: array[: len(self.numbers) + 1].copy() for name, array in self.arrays.items()}
        return arrays | {"keys": np.array(list(self.numbers), np.uint64)}

    def set_state(self, state: dict[str, NDArray[Any]]) -> None:
        self.numbers = {key: row for row, key in enumerate(state["keys"].tolist(), 1)}
        self.arrays = {name: state[name].copy() for name in self.arrays}


class TablePlayer:
    """Learns one side of a game. Views that differ only in what masks their actions share their logits."""

    def __init__(self, design: Design, settings: SelfPlaySettings) -> None:
        self.design = design
        self.settings = settings
        per_action = np.zeros(design.codec.branches, np.float32)
        number = np.zeros(())
        self._strategies = _Rows(logits=per_action, magnet=per_action, visits=number)
        self._views = _Rows(average=per_action, value=number, visits=number)
        self._advantage_scale = Scale()

    def probabilities(self, views: Views) -> NDArray[np.float32]:
        """The present strategy."""
        rows = self._strategies.find(self._strategy_keys(views))
        return masked_softmax(self._strategies["logits"][rows], views.allowed)

    def learn(self, experience: Experience) -> None:
        """One update of each view that was met."""
        table = self._views
        rows = table.find_or_add(experience.views.keys)
        self._refuse_oversized()
        counts = np.bincount(experience.view)
        earlier_share = table["visits"][rows] / (table["visits"][rows] + counts)
        table["visits"][rows] += counts

        targets = experience.targets(table["value"][rows], self.settings.gae_lambda)
        mean_targets = np.bincount(experience.view, targets) / counts
        table["value"][rows] += (1 - earlier_share**VALUE_POWER) * (mean_targets - table["value"][rows])
        advantages = targets - table["value"][rows[experience.view]]
        self._descend(experience, counts, advantages / self._advantage_scale.add(advantages))

        new_share = _column(1 - earlier_share**AVERAGE_POWER)
        table["average"][rows] += new_share * (self.probabilities(experience.views) - table["average"][rows])

    def average(self) -> dict[str, NDArray[Any]]:
        """The average strategy, as `mixed_probabilities` reads it."""
        keys = np.array(list(self._views.numbers), np.uint64)
        order = keys.argsort()
        return {"keys": keys[order], "table": self._views["average"][order + 1]}

    def get_state(self) -> dict[str, Any]:
        """A copy of all that it has learned."""
        scale = copy.copy(vars(self._advantage_scale))
        return {"strategies": self._strategies.get_state(), "views": self._views.get_state(), "scale": scale}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take a copy of what `get_state` gave."""
        self._strategies.set_state(state["strategies"])
        self._views.set_state(state["views"])
        self._advantage_scale = Scale(**state["scale"])

    def _descend(self, experience: Experience, view_counts: Indices, advantages: Floats) -> None:
        table = self._strategies
        settings = self.settings
        views = experience.views
        keys, place_of_view = np.unique(self._strategy_keys(views), return_inverse=True)
        rows = table.find_or_add(keys)
        counts = np.bincount(place_of_view, view_counts)
        table["visits"][rows] += counts
        visits = table["visits"][rows]
        choices = np.bincount(place_of_view, view_counts * views.allowed.sum(axis=1)) / counts
        choices = np.maximum(choices, 2)

        exp3_step = np.sqrt(np.log(choices) / (choices * visits))
        step = np.minimum(settings.step_size * STEP * exp3_step, LONGEST_STEP / counts)
        exploration = step / (settings.step_size * STEP)
        place = place_of_view[experience.view]
        gains = step[place] * advantages / (experience.chance + exploration[place])
        np.add.at(table["logits"], (rows[place], experience.action), gains)

        batch_step = _column(counts * step)
        temperature = _column(settings.temperature * TEMPERATURE / (np.log(choices) * visits**0.25))
        magnet = table["magnet"][rows]
        logits = table["logits"][rows] + batch_step * settings.magnet * magnet
        logits /= 1 + batch_step * (settings.magnet + temperature)
        table["logits"][rows] = logits
        table["magnet"][rows] = (magnet + batch_step * MAGNET_RATE * logits) / (1 + batch_step * MAGNET_RATE)

    def _strategy_keys(self, views: Views) -> NDArray[np.uint64]:
        if self.design.strategy_inputs is None:
            return views.keys
        return row_keys(views.inputs[:, self.design.strategy_inputs])

    def _refuse_oversized(self) -> None:
        rows = len(self._views.numbers)
        [actions] = self.design.codec.branches
        if rows * actions > MAX_TABLE_ENTRIES:
            raise RunError(
                f"a player's table has grown to {rows:,} rows of {actions:,} actions, and the limit is "
                f"{MAX_TABLE_ENTRIES:,} entries; set representation: network"
            )


def _column(values: Floats) -> NDArray[np.float32]:
    return values.astype(np.float32)[:, None]
