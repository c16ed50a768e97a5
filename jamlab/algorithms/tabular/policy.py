"""A trained table as a NumPy policy.

Each block's best action is found once, so acting compares blocks only. Under an action mask it reads the whole row.
"""

import json
from collections.abc import Sequence
from typing import Any, Self

import gymnasium
import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.exported_source import plain_source
from jamlab.algorithms.policies import NEEDS_WRAPPERS, StoredPolicy
from jamlab.algorithms.spaces.codec import NEEDS_INFO
from jamlab.algorithms.tabular.indexing import Indexer
from jamlab.envs.masks import MASK_KEY, allowed_rows, mask_rows
from jamlab.envs.wrapper_statistics import freeze_statistics
from jamlab.errors import InputError


class TablePolicy(StoredPolicy):
    """The allowed action of highest value, once each block's `penalty` in the observed context is taken off."""

    kind = "table"
    standalone_source = """
def act(observation, info=None):
    parts = [observation[key] for key in ARRAYS["keys"]] if len(ARRAYS["keys"]) else np.ravel(observation)
    number = np.ravel_multi_index(tuple(np.array(parts) - ARRAYS["starts"]), ARRAYS["sizes"])
    row = number // ARRAYS["contexts"] if ARRAYS["share_rows"] else number
    penalty = ARRAYS["penalty"][number % ARRAYS["contexts"]]
    values = (ARRAYS["values"][row].reshape(len(penalty), -1) - penalty[:, None]).ravel()
    if ARRAYS["mask"] == "info" and info is None:
        raise ValueError("this policy obeys info['action_mask']; give it `info` after the observation")
    holder = observation if ARRAYS["mask"] == "observation" else info
    mask = holder.get("action_mask") if holder else None
    if mask is not None:
        [allowed] = mask_rows(mask, [len(values)])
        values = np.where(allowed, values, -np.inf)
    return int(ARRAYS["first_action"] + values.argmax())
"""

    def __init__(
        self, values: NDArray[np.float64], penalty: NDArray[np.float64], indexer: Indexer, first_action: int = 0
    ) -> None:
        self.values = values
        self.penalty = penalty
        self.indexer = indexer
        self.first_action = first_action
        self.wrapper_statistics: dict[str, Any] = {}  # those that change what the table sees
        self.mask: str | None = None  # where training found `action_mask`: "observation" or "info"
        blocks = values.reshape(len(values), penalty.shape[1], -1)  # [row, block, action in the block]
        self._best_values = blocks.max(axis=2)
        self._best_actions = blocks.argmax(axis=2) + np.arange(0, values.shape[1], blocks.shape[2])

    def prepare(self, env: gymnasium.Env) -> None:
        freeze_statistics(env, self.wrapper_statistics)

    def source(self) -> str:
        if self.wrapper_statistics:
            raise InputError(NEEDS_WRAPPERS)
        return f"{plain_source(mask_rows)}\n\n{super().source()}"

    def act(self, observations: Any, rng: np.random.Generator | None = None, greedy: bool = True) -> NDArray[np.int64]:
        return self.respond(observations, None)

    def respond(
        self,
        observations: Any,
        infos: Sequence[dict[str, Any]] | None,
        rng: np.random.Generator | None = None,
        greedy: bool = True,
    ) -> NDArray[np.int64]:
        rows, contexts = self.indexer.locate(observations)
        masks = self._masks(observations, infos)
        if masks is not None:
            block_size = self.values.shape[1] // self.penalty.shape[1]
            values = self.values[rows] - self.penalty[contexts].repeat(block_size, axis=1)
            allowed = allowed_rows(masks, values.shape[1])
            return self.first_action + np.where(allowed, values, -np.inf).argmax(axis=1)
        blocks = (self._best_values[rows] - self.penalty[contexts]).argmax(axis=1)
        return self.first_action + self._best_actions[rows, blocks]

    def _masks(self, observations: Any, infos: Sequence[dict[str, Any]] | None) -> Any:
        """A mask in `info` is obeyed even if training had none."""
        if self.mask == "observation":
            return observations[MASK_KEY]
        if self.mask == "info" and infos is None:
            raise ValueError(NEEDS_INFO)
        masks = [info.get(MASK_KEY) for info in infos or ()]
        return masks if any(mask is not None for mask in masks) else None

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.floating]:
        actions = self.act(observations) - self.first_action
        probabilities = np.zeros((len(actions), self.values.shape[1]), np.float32)
        probabilities[np.arange(len(actions)), actions] = 1
        return probabilities

    def unconstrained(self) -> "TablePolicy":
        """The same table, read without regard to the move class."""
        return TablePolicy(self.values, np.zeros_like(self.penalty), self.indexer, self.first_action)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "values": self.values,
            "penalty": self.penalty,
            "first_action": np.array(self.first_action),
            **{name: np.array(value) for name, value in vars(self.indexer).items()},
            "wrapper_statistics": np.array(json.dumps(self.wrapper_statistics)),
            "mask": np.array(self.mask or ""),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        indexer = Indexer(
            keys=tuple(arrays["keys"].tolist()),
            starts=tuple(arrays["starts"].tolist()),
            sizes=tuple(arrays["sizes"].tolist()),
            contexts=int(arrays["contexts"]),
            share_rows=bool(arrays["share_rows"]),
        )
        # Earlier releases' files may lack the last three.
        policy = cls(arrays["values"], arrays["penalty"], indexer, int(arrays.get("first_action", 0)))
        policy.wrapper_statistics = json.loads(str(arrays.get("wrapper_statistics", {})))
        policy.mask = str(arrays.get("mask", "")) or None
        return policy
