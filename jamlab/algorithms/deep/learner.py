"""What the SAC and double-DQN updates share: the batch, the TD gradient and Adam."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from jamlab.algorithms.deep.networks import Pass
from jamlab.algorithms.deep.replay import ACTION


class Adam:
    """Torch's fused Adam kernel on one tensor. `torch.optim` would add more time than the kernel takes."""

    def __init__(self, weights: Tensor, gradients: Tensor, learning_rate: float) -> None:
        self.state = [torch.zeros_like(weights), torch.zeros_like(weights), weights.new_zeros(())]
        mean, square, step = ([tensor] for tensor in self.state)
        self._tensors: Any = [weights], [gradients], mean, square, [], step
        self._options: Any = {"lr": learning_rate, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "eps": 1e-8}

    def step(self) -> None:
        self.state[-1].add_(1)
        torch._fused_adam_(*self._tensors, **self._options, amsgrad=False, maximize=False)


class ReplayLearner(TorchLearner):
    """`now` runs the networks that learn on the observations; `after` runs those for the target on the next ones."""

    networks_now: slice
    networks_after: slice
    curve_names: tuple[str, ...]  # of the values that `learn` returns

    def configure_optimizers(self) -> None:
        self.settings, self.networks = self.config.settings, self.module[DEFAULT_MODULE_ID]
        batch = self.settings.batch_size
        self.now = Pass(self.networks, self.networks_now, batch)
        self.after = Pass(self.networks, self.networks_after, batch)
        features = self.networks.sizes[0]
        self._staging = np.zeros((2 * features + 4, batch), np.float32)
        self._host = torch.from_numpy(self._staging)
        self._batch = self._host.to(self._device)  # on a CPU, the same memory
        self._observations, self._next_observations = self._batch[: ACTION - 1].split(features)
        self._actions, self.rewards, self.continues, self._importance = self._batch[ACTION - 1 :]
        self._action_range = torch.arange(self.networks.sizes[-1], device=self._device, dtype=torch.float32)[:, None]
        self._taken = torch.zeros_like(self.now.outputs[0])
        self.optimizers = self.make_optimizers()

    def make_optimizers(self) -> list[Adam]:
        raise NotImplementedError

    def learn(self, update: int) -> tuple[Tensor, tuple[float, ...]]:
        """One update on the loaded batch. Returns the TD errors and the values of `curve_names`."""
        raise NotImplementedError

    def update_from_rows(
        self, rows: NDArray[np.float32], importance: NDArray[np.floating], update: int
    ) -> tuple[NDArray[np.float32], tuple[float, ...]]:
        """Update number `update`, from 0. Returns each row's mean absolute TD error, and the curves' values."""
        self._staging[:-1], self._staging[-1] = rows.T, importance / len(rows)
        if self._batch is not self._host:
            self._batch.copy_(self._host)
        self.now.inputs.copy_(self._observations)
        self.after.inputs.copy_(self._next_observations)
        errors, values = self.learn(update)
        sizes = np.abs(errors.cpu().numpy())
        return (sizes[0] + sizes[-1]) / 2, values

    def fit_values(self, values: Tensor, targets: Tensor, gradients: Tensor) -> tuple[Tensor, float]:
        """Write the gradient of half the weighted squared TD error (Huber's past the threshold) for each critic.

        Returns the errors, and the loss per critic.
        """
        torch.eq(self._action_range, self._actions, out=self._taken)
        errors = (values * self._taken).sum(1).sub_(targets)
        threshold = self.settings.huber_threshold
        slopes = errors if threshold is None else errors.clamp(-threshold, threshold)
        weighted = slopes * self._importance
        torch.mul(weighted.unsqueeze(1), self._taken, out=gradients)
        return errors, errors.sub(slopes, alpha=0.5).mul_(weighted).sum().item() / len(errors)

    def compute_loss_for_module(self, **kwargs: Any) -> Tensor:
        raise NotImplementedError("gradients are written out, with no loss to differentiate; call `update_from_rows`")

    def _get_optimizer_state(self) -> dict[str, Any]:
        return {"adam": [[tensor.cpu().numpy() for tensor in optimizer.state] for optimizer in self.optimizers]}

    def _set_optimizer_state(self, state: dict[str, Any]) -> None:
        for optimizer, arrays in zip(self.optimizers, state["adam"], strict=True):
            for tensor, array in zip(optimizer.state, arrays, strict=True):
                tensor.copy_(torch.tensor(array))
