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

    A network's action is one index from 0 for each entry of `branches`. With no branches it is continuous, and runs
    from -1 to 1 where the environment's action has both bounds.
    """

    parts: list[dict[str, Any]]  # each has a `path`, and `size` and `scale` (numbers) or `starts` and `sizes` (one-hot)
    actions: dict[str, Any]  # `shape` and `dtype`, and `starts` and `sizes` (discrete) or `low` and `high`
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
    def action_size(self) -> int:
        """The length of a network's action."""
        if self.branches:
            return len(self.branches)
        return len(self.actions["low"])

    @cached_property
    def observation_size(self) -> int:
        """The length of one encoded observation."""
        return sum(part["size"] if "size" in part else sum(part["sizes"]) for part in self.parts)

    @cached_property
    def features(self) -> int:
        """The number of a network's inputs."""
        observation = self.observation_size
        action = sum(self.branches) if self.branches else self.action_size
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
        if self.branches and not self.actions["shape"]:
            return self.actions["starts"][0]
        return None

    def encode(self, observations: Any) -> NDArray[np.float32]:
        """Observations as rows of `observation_size` numbers."""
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
        encoded = _one_hot(taken, self.branches) if self.branches else self._clipped(taken)
        present = inputs[:, : self.observation_size]
        earlier = inputs[:, self.observation_size :]
        past = np.concatenate([present, encoded, earlier], axis=1, dtype=np.float32)
        return past[:, : self.features - self.observation_size]  # the oldest step drops out

    def best(self, outputs: NDArray[Any], allowed: NDArray[np.bool_] | None = None) -> NDArray[Any]:
        """The network's actions: each branch's allowed choice of highest output, or else the first outputs."""
        if not self.branches:
            return outputs[:, : self.action_size]
        if allowed is not None:
            outputs = np.where(allowed, outputs, -np.inf)
        if len(self.branches) == 1:
            return outputs.argmax(1, keepdims=True)
        return np.stack([branch.argmax(axis=1) for branch in self.split(outputs)], axis=1)

    def decode(self, actions: Any) -> NDArray[Any]:
        """The network's actions as a batch of the environment's."""
        actions = np.reshape(actions, (-1, self.action_size))
        if self.branches:
            actions = actions + self.actions["starts"]
        else:
            low, high, bounded = self.bounds
            # From -1 to 1 onto the bounds. Without both bounds, onto -1 to 1 again, which changes nothing.
            start = np.where(bounded, low, -1)
            end = np.where(bounded, high, 1)
            actions = np.clip(start + (actions + 1) / 2 * (end - start), low, high)
        return actions.astype(self.actions["dtype"]).reshape(-1, *self.actions["shape"])

    def split(self, rows: NDArray[Any]) -> list[NDArray[Any]]:
        """Views of outputs or masks, one for each branch."""
        edges = [0, *itertools.accumulate(self.branches)]
        return [rows[:, start:end] for start, end in itertools.pairwise(edges)]

    @cached_property
    def bounds(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_]]:
        """A continuous action's lowest and highest values in the environment, and where both are finite."""
        low = np.array(self.actions["low"])
        high = np.array(self.actions["high"])
        return low, high, np.isfinite(low) & np.isfinite(high)

    @cached_property
    def _statistics(self) -> list[NDArray[Any]]:
        assert self.normalisation is not None
        return [np.array(self.normalisation["mean"]), np.array(self.normalisation["deviation"])]

    def _clipped(self, actions: NDArray[Any]) -> NDArray[Any]:
        _, _, bounded = self.bounds
        return np.where(bounded, np.clip(actions, -1, 1), actions)


def _one_hot(indices: NDArray[Any], sizes: Any) -> NDArray[np.float32]:
    if ((indices < 0) | (indices >= sizes)).any():
        raise ValueError("a discrete value lies outside the space that the network was made for")
    rows = np.zeros((len(indices), sum(sizes)), np.float32)
    first_columns = np.cumsum(sizes) - sizes
    rows[np.arange(len(indices))[:, None], indices.astype(int) + first_columns] = 1
    return rows
