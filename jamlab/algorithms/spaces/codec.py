"""Observations to a network's inputs, and its outputs to actions.

Each part of an observation becomes numbers (a discrete one becomes one-hot), and the parts are laid side by side. With
`history`, earlier observations and actions follow. Exported policies include this file, so it uses NumPy alone, and
what it imports from jamlab must be fit for `exported_source.module_source`.
"""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.masks import MASK_KEY, mask_rows

NEEDS_INFO = (
    "this policy obeys info['action_mask']; give it `info` after the observation, "
    "or {'action_mask': env.action_masks()}"
)


@dataclass(frozen=True)
class Codec:
    """All fields are plain JSON. The methods take one observation or a batch, and return one row for each.

    A network's action is one row: an index from 0 for each entry of `branches`, and then `numbers` real numbers, which
    run from -1 to 1 where the environment's action has both bounds. Its outputs are in the same order: one for each
    choice, one for each number, and then the numbers' log deviations if it has any.
    """

    parts: list[dict[str, Any]]  # each has a `path`, and `size` and `scale` (numbers) or `starts` and `sizes` (one-hot)
    # `starts` and `sizes` of the choices, `low` and `high` of the numbers, and the form that `_assembled` reads
    actions: dict[str, Any]
    mask: str | None = None  # where `action_mask` is: "observation" or "info"
    history: int = 0  # how many earlier observations, each with the action taken on it, follow the present one
    normalisation: dict[str, Any] | None = None  # `mean` and `deviation`, if the policy does a wrapper's work
    wrapper_statistics: dict[str, Any] = field(default_factory=dict)  # what other wrappers gathered in training
    needs_wrappers: bool = False  # whether those statistics change what the policy sees

    @cached_property
    def branches(self) -> tuple[int, ...]:
        """The number of choices in each part of a discrete action. A network has one output for each choice."""
        return tuple(self.actions.get("sizes", ()))

    @cached_property
    def numbers(self) -> int:
        """How many real numbers an action has."""
        return len(self.actions.get("low", ()))

    @cached_property
    def action_size(self) -> int:
        """The length of a network's action."""
        return len(self.branches) + self.numbers

    @cached_property
    def is_one_choice(self) -> bool:
        """Whether a network's action is a single index."""
        return len(self.branches) == 1 and not self.numbers

    @cached_property
    def is_one_box(self) -> bool:
        """Whether the environment's action is a single array of numbers."""
        return not self.branches and "members" not in self.actions

    @cached_property
    def observation_size(self) -> int:
        """The length of one encoded observation."""
        return sum(part["size"] if "size" in part else sum(part["sizes"]) for part in self.parts)

    @cached_property
    def features(self) -> int:
        """The number of a network's inputs."""
        observation = self.observation_size
        action = sum(self.branches) + self.numbers
        return observation + self.history * (observation + action)

    @cached_property
    def mask_size(self) -> int:
        """The length of a mask, or 0 if there is none."""
        return sum(self.branches) if self.mask else 0

    @cached_property
    def is_plain(self) -> bool:
        """Whether a network's inputs are just the observation's numbers."""
        if self.mask or self.history or self.normalisation or len(self.parts) != 1:
            return False
        [part] = self.parts
        return not part["path"] and part.get("scale") == 1

    @property
    def first_action(self) -> int | None:
        """The lowest action of a `Discrete` space, or None for any other space."""
        if self.branches and self.actions.get("shape") == []:
            return self.actions["starts"][0]
        return None

    def encode(self, observations: Any) -> NDArray[np.float32]:
        """Observations as rows of `observation_size` numbers."""
        if self.is_plain:
            return np.array(observations, np.float32, order="C").reshape(-1, self.features)
        columns = [self._encode_part(part, observations) for part in self.parts]
        if len(columns) == 1:
            return columns[0]
        return np.concatenate(columns, axis=1)

    def _encode_part(self, part: dict[str, Any], observations: Any) -> NDArray[np.float32]:
        values = observations
        for key in part["path"]:
            values = values[key]
        if "sizes" in part:
            indices = np.reshape(values, (-1, len(part["sizes"]))) - part["starts"]
            return _one_hot(indices, part["sizes"])
        values = np.asarray(values).reshape(-1, part["size"])
        if self.normalisation:
            mean, deviation = self._statistics
            values = (values - mean) / deviation
        if part["scale"] != 1:
            values = values / part["scale"]
        return values.astype(np.float32)

    def allowed(self, observations: Any, infos: Any = None) -> NDArray[np.bool_] | None:
        """Rows of `mask_size` flags, or None without a mask. `infos` has one dictionary for each observation."""
        if self.mask is None:
            return None
        if self.mask == "observation":
            return mask_rows(observations[MASK_KEY], self.branches)
        if infos is None:
            raise ValueError(NEEDS_INFO)
        everything = [True] * self.mask_size
        return np.concatenate([mask_rows(info.get(MASK_KEY, everything), self.branches) for info in infos])

    def with_past(self, rows: NDArray[np.float32], past: NDArray[np.float32] | None) -> NDArray[np.float32]:
        """A network's inputs. `past` is what `remember` returned, or None at the start of an episode."""
        if not self.history:
            return rows
        if past is None:
            past = np.zeros((len(rows), self.features - self.observation_size), np.float32)
        return np.concatenate([rows, past], axis=1)

    def remember(self, inputs: NDArray[np.float32], actions: Any) -> NDArray[np.float32] | None:
        """The past of the next step, from this step's inputs and the network's actions."""
        if not self.history:
            return None
        taken = np.reshape(actions, (len(inputs), -1))
        columns = [inputs[:, : self.observation_size]]
        if self.branches:
            columns.append(_one_hot(taken[:, : len(self.branches)], self.branches))
        if self.numbers:
            columns.append(self._clipped(taken[:, len(self.branches) :]))
        columns.append(inputs[:, self.observation_size :])
        past = np.concatenate(columns, axis=1, dtype=np.float32)
        return past[:, : self.features - self.observation_size]  # the oldest step drops out

    def best(
        self, outputs: NDArray[Any], allowed: NDArray[np.bool_] | None = None, squashed: bool = False
    ) -> NDArray[Any]:
        """The network's actions: each branch's allowed choice of highest output, and then the numbers' outputs.

        If `squashed`, the numbers pass through tanh.
        """
        if not self.numbers:
            return self.best_choices(outputs, allowed)
        first_number = sum(self.branches)
        numbers = outputs[:, first_number : first_number + self.numbers]
        if squashed:
            numbers = np.tanh(numbers)
        if not self.branches:
            return numbers
        return np.concatenate([self.best_choices(outputs[:, :first_number], allowed), numbers], axis=1)

    def best_choices(self, outputs: NDArray[Any], allowed: NDArray[np.bool_] | None) -> NDArray[Any]:
        """The same from the choices' outputs alone."""
        if allowed is not None:
            outputs = np.where(allowed, outputs, -np.inf)
        if len(self.branches) == 1:
            return outputs.argmax(1, keepdims=True)
        return np.stack([branch.argmax(axis=1) for branch in self.split(outputs)], axis=1)

    def decode(self, actions: Any) -> NDArray[Any]:
        """The network's actions as the environment's, one for each row. Dictionaries and tuples are held as objects."""
        rows = np.asarray(actions).reshape(-1, self.action_size)
        if not self.numbers:
            rows = rows + self._starts
        elif not self.branches:
            rows = self._stretched(rows)
        else:
            choices, numbers = np.split(rows, [len(self.branches)], axis=1)
            rows = np.concatenate([choices + self._starts, self._stretched(numbers)], axis=1)
        if "members" in self.actions:
            return np.fromiter((_assembled(self.actions, row) for row in rows), object, len(rows))
        return rows.astype(self._blank.dtype, copy=False).reshape(-1, *self._blank.shape)

    def decode_box(self, numbers: list[float]) -> NDArray[Any]:
        """`decode` for one action, if `is_one_box`. There NumPy's calls would take as long as a small step."""
        action = self._blank.copy()
        flat = action.ravel()
        for index, (start, span, low, high) in enumerate(self._ranges):
            flat[index] = min(max(start + (numbers[index] + 1) / 2 * span, low), high)
        return action

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.array(self.actions["starts"])

    @cached_property
    def _blank(self) -> NDArray[Any]:
        """An action of the environment's, if that is a single array."""
        return np.zeros(self.actions["shape"], self.actions["dtype"])

    @cached_property
    def _ranges(self) -> list[list[float]]:
        low, high, _ = self.bounds
        return np.column_stack([*self._stretch, low, high]).tolist()

    def _stretched(self, numbers: NDArray[Any]) -> NDArray[Any]:
        low, high, _ = self.bounds
        start, span = self._stretch
        return np.minimum(np.maximum(start + (numbers + 1) / 2 * span, low), high)

    @cached_property
    def _stretch(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """From -1 to 1 onto the bounds. Without both bounds, onto -1 to 1 again, which changes nothing."""
        low, high, bounded = self.bounds
        start = np.where(bounded, low, -1)
        return start, np.where(bounded, high, 1) - start

    def split(self, rows: NDArray[Any]) -> list[NDArray[Any]]:
        """Views of outputs or masks, one for each branch."""
        edges = [0, *itertools.accumulate(self.branches)]
        return [rows[:, start:end] for start, end in itertools.pairwise(edges)]

    @cached_property
    def bounds(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_]]:
        """The numbers' lowest and highest values in the environment, and where both are finite."""
        low = np.array(self.actions.get("low", ()))
        high = np.array(self.actions.get("high", ()))
        return low, high, np.isfinite(low) & np.isfinite(high)

    @cached_property
    def _statistics(self) -> list[NDArray[Any]]:
        assert self.normalisation is not None
        return [np.array(self.normalisation["mean"]), np.array(self.normalisation["deviation"])]

    def _clipped(self, actions: NDArray[Any]) -> NDArray[Any]:
        _, _, bounded = self.bounds
        return np.where(bounded, np.clip(actions, -1, 1), actions)


def _assembled(form: dict[str, Any], row: NDArray[Any]) -> Any:
    """One action of the environment's, or a part of one.

    The form of a tuple has `members`, and that of a dictionary also their `keys`. That of an array has its `shape` and
    `dtype`, and inside one of the others the `columns` of the row that it takes.
    """
    if "members" not in form:
        array = row[form["columns"]].astype(form["dtype"]).reshape(form["shape"])
        is_discrete = array.ndim == 0 and array.dtype.kind != "f"
        return array.item() if is_discrete else array
    members = [_assembled(member, row) for member in form["members"]]
    if "keys" in form:
        return dict(zip(form["keys"], members, strict=True))
    return tuple(members)


def _one_hot(indices: NDArray[Any], sizes: Any) -> NDArray[np.float32]:
    if ((indices < 0) | (indices >= sizes)).any():
        raise ValueError("a discrete value lies outside the space that the network was made for")
    rows = np.zeros((len(indices), sum(sizes)), np.float32)
    first_columns = np.cumsum(sizes) - sizes
    rows[np.arange(len(indices))[:, None], indices.astype(int) + first_columns] = 1
    return rows
