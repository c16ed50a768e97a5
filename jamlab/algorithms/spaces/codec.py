"""Observations to a network's inputs, and its outputs to actions. NumPy alone: exported policies include this file."""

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
        return len(self.branches or self.actions["low"])

    @cached_property
    def observation_size(self) -> int:
        """The length of one encoded observation."""
        return sum(part["size"] if "size" in part else sum(part["sizes"]) for part in self.parts)

    @cached_property
    def features(self) -> int:
        """The number of a network's inputs."""
        return self.observation_size + self.history * (self.observation_size + (sum(self.branches) or self.action_size))

    @cached_property
    def mask_size(self) -> int:
        """The length of a mask, or 0 if there is none."""
        return sum(self.branches) if self.mask else 0

    @cached_property
    def is_plain(self) -> bool:
        """Whether a network's inputs are just the observation's numbers."""
        bare = len(self.parts) == 1 and not self.parts[0]["path"] and self.parts[0].get("scale") == 1
        return bare and not (self.mask or self.history or self.normalisation)

    def encode(self, observations: Any) -> NDArray[np.float32]:
        """Observations as rows of `observation_size` numbers."""
        columns = []
        for part in self.parts:
            values = observations
            for key in part["path"]:
                values = values[key]
            if "sizes" in part:
                columns.append(_one_hot(np.reshape(values, (-1, len(part["sizes"]))) - part["starts"], part["sizes"]))
                continue
            values = np.asarray(values).reshape(-1, part["size"])
            if self.normalisation:
                values = (values - self._statistics[0]) / self._statistics[1]
            columns.append((values if part["scale"] == 1 else values / part["scale"]).astype(np.float32))
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)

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
        past = np.zeros((len(rows), self.features - self.observation_size), np.float32) if past is None else past
        return np.concatenate([rows, past], axis=1)

    def remember(self, inputs: NDArray[np.float32], actions: Any) -> NDArray[np.float32] | None:
        """The past of the next step, from this step's inputs and the network's actions."""
        if not self.history:
            return None
        taken, now = np.reshape(actions, (len(inputs), -1)), self.observation_size
        taken = _one_hot(taken, self.branches) if self.branches else self._clipped(taken)
        past = np.concatenate([inputs[:, :now], taken, inputs[:, now:]], axis=1, dtype=np.float32)
        return past[:, : self.features - now]

    def best(self, outputs: NDArray[Any], allowed: NDArray[np.bool_] | None = None) -> NDArray[Any]:
        """The network's actions: each branch's allowed choice of highest output, or else the first outputs."""
        if not self.branches:
            return outputs[:, : self.action_size]
        outputs = outputs if allowed is None else np.where(allowed, outputs, -np.inf)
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
            start, end = np.where(bounded, low, -1), np.where(bounded, high, 1)
            actions = np.clip(start + (actions + 1) / 2 * (end - start), low, high)
        return actions.astype(self.actions["dtype"]).reshape(-1, *self.actions["shape"])

    def split(self, rows: NDArray[Any]) -> list[NDArray[Any]]:
        """Views of outputs or masks, one for each branch."""
        return [rows[:, start:end] for start, end in itertools.pairwise([0, *itertools.accumulate(self.branches)])]

    @cached_property
    def bounds(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_]]:
        """A continuous action's lowest and highest values in the environment, and where both are finite."""
        low, high = np.array(self.actions["low"]), np.array(self.actions["high"])
        return low, high, np.isfinite(low) & np.isfinite(high)

    @cached_property
    def _statistics(self) -> list[NDArray[Any]]:
        return [np.array((self.normalisation or {})[name]) for name in ("mean", "deviation")]

    def _clipped(self, actions: NDArray[Any]) -> NDArray[Any]:
        return np.where(self.bounds[2], np.clip(actions, -1, 1), actions)


def _one_hot(indices: NDArray[Any], sizes: Any) -> NDArray[np.float32]:
    if ((indices < 0) | (indices >= sizes)).any():
        raise ValueError("a discrete value lies outside the space that the network was made for")
    rows = np.zeros((len(indices), sum(sizes)), np.float32)
    rows[np.arange(len(indices))[:, None], indices.astype(int) + np.cumsum(sizes) - sizes] = 1
    return rows
