"""A Q table as an RLlib module, and a learner without an optimizer."""

from typing import Any

import numpy as np
import torch
from ray.rllib.core import Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch.utils._pytree import tree_map

from jamlab.algorithms.tabular.indexing import TableShape
from jamlab.algorithms.tabular.policy import TablePolicy
from jamlab.envs.masks import MASK_KEY


class TableModule(TorchRLModule):
    """Its state is NumPy arrays: `TorchRLModule.set_state` would round them through float32."""

    def setup(self) -> None:
        shape = TableShape.of(self.observation_space, self.action_space, self.model_config["share_rows"])
        self.shape = shape
        self.values = np.zeros((shape.rows, shape.actions))
        self.penalty = np.zeros((shape.blocks * shape.classes, shape.blocks))

    def numpy_policy(self) -> TablePolicy:
        """A copy of the table, as a policy."""
        return TablePolicy(self.values.copy(), self.penalty.copy(), self.shape.indexer, self.shape.first_action)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, torch.Tensor]:
        """Greedy actions, for RLlib's own env runners and evaluation."""
        observations = tree_map(lambda part: part.cpu().numpy(), batch[Columns.OBS])
        rows, contexts = self.shape.indexer.locate(observations)
        block_size = self.shape.actions // self.shape.blocks
        values = self.values[rows] - self.penalty[contexts].repeat(block_size, axis=1)
        if MASK_KEY in batch:
            values = np.where(batch[MASK_KEY], values, -np.inf)
        return {Columns.ACTIONS: torch.from_numpy(values.argmax(axis=1) + self.shape.first_action)}

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {"values": self.values, "penalty": self.penalty}

    def set_state(self, state: dict[str, Any]) -> None:
        # In place, since the learner's table holds the same array.
        self.values[:] = state["values"]
        self.penalty[:] = state["penalty"]


class TableLearner(TorchLearner):
    """Holds the module and the `table` that updates it, which the algorithm attaches."""

    table: Any

    def configure_optimizers(self) -> None:
        pass

    def compute_loss_for_module(self, **kwargs: Any) -> torch.Tensor:
        raise NotImplementedError("a table has no loss to differentiate; call `table.update`")

    def _get_optimizer_state(self) -> dict[str, Any]:
        return self.table.get_state()

    def _set_optimizer_state(self, state: dict[str, Any]) -> None:
        self.table.set_state(state)
