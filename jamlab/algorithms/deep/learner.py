"""What the learners of SAC and double DQN share: RLlib's update, with less bookkeeping."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.apis import TargetNetworkAPI
from torch import Tensor, nn

from jamlab.algorithms.deep.adam import Adam
from jamlab.algorithms.deep.kernels.weights import is_plain, move_towards
from jamlab.algorithms.deep.loss_pass import Differentiated
from jamlab.algorithms.deep.migration import name_optimizer_states
from jamlab.errors import InputError


class ReplayLearner(TorchLearner):
    """A subclass writes `configure_optimizers_for_module`, `compute_loss_for_module` and `update_targets`.

    Attributes:
        settings: The algorithm's settings.
        networks: The RLModule.
        updates: How many updates have been made.
        td_errors: Those of the last batch, (batch) or (critics, batch). They become its priorities.
        compiled: Set it to False to have Python run the loss at every update, as a debugger needs.
    """

    compiled = True
    _needed_outputs: ClassVar[tuple[str, ...]]  # of the module's `forward_train`

    def build(self) -> None:
        if not self._is_built:
            self.settings, self.updates = self.config.settings, 0
            self.td_errors: Tensor | None = None
            self._recorded: dict[tuple[str, ...], list[float]] = defaultdict(list)  # by the names that take turns
            self._huber_threshold = self.settings.huber_threshold or torch.finfo(torch.float32).max
            replaced = type(self).postprocess_gradients_for_module is not TorchLearner.postprocess_gradients_for_module
            self._postprocessing = replaced or self.config.grad_clip is not None or self.config.log_gradients
            super().build()

    def configure_optimizers(self) -> None:
        self.networks = self.module[DEFAULT_MODULE_ID]
        self._batch_share = torch.tensor(1 / self.settings.batch_size, device=self._device)
        if not isinstance(self.networks, TargetNetworkAPI):
            raise InputError(f"module: {type(self.networks).__name__} should implement RLlib's TargetNetworkAPI")
        self.networks.make_target_networks()
        self._target_pairs = [
            (
                source,
                target,
                is_plain(source) and is_plain(target) and (target.data_ptr(), source.data_ptr(), target.numel()),
            )
            for network, follower in self.networks.get_target_network_pairs()
            for source, target in zip(network.state_dict().values(), follower.state_dict().values(), strict=True)
        ]
        super().configure_optimizers()
        targets = {each for _, target in self.networks.get_target_network_pairs() for each in target.parameters()}
        for name, parameter in self.networks.named_parameters():
            if parameter.requires_grad and parameter not in self._params and parameter not in targets:
                raise InputError(f"module: no optimizer trains {name}; see `configure_optimizers_for_module`")

    def train_with_adam(self, name: str, parameters: Iterable[Tensor], learning_rate: float) -> None:
        """Register an optimizer.

        Args:
            name: Its name in checkpoints.
            parameters: What it trains. `grad_clip` treats them as one group.
            learning_rate: Its step size.
        """
        parameters = [parameter for parameter in parameters if parameter.requires_grad]
        optimizer = Adam(parameters, learning_rate)
        self.register_optimizer(
            module_id=DEFAULT_MODULE_ID, optimizer_name=name, optimizer=optimizer, params=parameters
        )

    def td_loss(self, values: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Half the squared TD error, or Huber's loss past `huber_threshold`, averaged.

        It also sets `td_errors`, and records `critic_loss`.

        Args:
            values: (batch), or (critics, batch), whose losses are added.
            targets: (batch), without gradients.
            weights: (batch), the importance weights.
        """
        self.td_errors = values.detach() - targets
        losses = nn.functional.huber_loss(values, targets.expand_as(values), "none", self._huber_threshold)
        loss = (losses * (weights * self._batch_share)).sum()
        self.record(critic_loss=loss.detach() * (targets.numel() / values.numel()))
        return loss

    def batch_mean(self, terms: Tensor) -> Tensor:
        """The sum of all terms over the batch size: the mean over the batch of the sum over any other axis."""
        return terms.sum() * self._batch_share

    def record(self, **values: Tensor | float) -> None:
        """Add numbers to the learning curves, which show their means since the last point."""
        numbers = [value.item() if isinstance(value, Tensor) else value for value in values.values()]
        self._recorded[tuple(values)] += numbers

    def take_curves(self) -> dict[str, float]:
        """The means of what was recorded since the last call."""
        curves: dict[str, list[float]] = defaultdict(list)
        for names, values in self._recorded.items():
            for place, name in enumerate(names):
                curves[name] += values[place :: len(names)]
        self._recorded.clear()
        return {name: sum(values) / len(values) for name, values in curves.items()}

    def update_from_batch(self, batch: dict[str, Tensor], timesteps: dict[str, int]) -> float:
        """One update through all of RLlib's hooks. `update` does the same, and then logs for longer than this takes.

        Args:
            batch: The columns of `BatchColumns.load`.
            timesteps: The counts that RLlib's schedules follow.

        Returns:
            The loss.
        """
        self.before_gradient_based_update(timesteps=timesteps)
        losses = self.losses_of(batch)
        self.apply_gradients(self.postprocess_gradients(self.compute_gradients(losses)))
        self.after_gradient_based_update(timesteps=timesteps)
        return losses[DEFAULT_MODULE_ID].item()

    def update_from(self, found: Differentiated, timesteps: dict[str, int]) -> float:
        """The same for a batch whose loss has been worked out elsewhere."""
        self.td_errors = found.td_errors
        self._recorded[found.names] += found.values
        for step in found.steps:
            step()
        if not found.steps:
            self.apply_gradients(self.postprocess_gradients(found.gradients))
            if found.reused and not self._postprocessing:  # asking Torch for the same tensors takes longer than Adam
                found.steps = [step for optimizer in self._optimizer_parameters for step in optimizer.steps()]
        self.after_gradient_based_update(timesteps=timesteps)
        return found.loss

    def losses_of(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The module's forward pass, and `compute_losses`."""
        if self._device.type != "cpu":
            batch = {name: column.to(self._device) for name, column in batch.items()}
        self.td_errors = None
        outputs = self.networks.forward_train(batch)
        if not self.updates and (missing := [name for name in self._needed_outputs if name not in outputs]):
            raise InputError(f"module: forward_train of {type(self.networks).__name__} gives no {', '.join(missing)}")
        return self.compute_losses(fwd_out={DEFAULT_MODULE_ID: outputs}, batch={DEFAULT_MODULE_ID: batch})

    def compute_gradients(self, loss_per_module: dict[str, Tensor], **kwargs: Any) -> dict[Tensor, Tensor]:
        parameters = [parameter for parameter in self._params if parameter.requires_grad]
        gradients = torch.autograd.grad(loss_per_module[DEFAULT_MODULE_ID], parameters, allow_unused=True)
        return {each: gradient for each, gradient in zip(parameters, gradients, strict=True) if gradient is not None}

    def postprocess_gradients(self, gradients_dict: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        if not self._postprocessing:  # RLlib is slow to find that out
            return gradients_dict
        return self.postprocess_gradients_for_module(
            module_id=DEFAULT_MODULE_ID, config=self.config, module_gradients_dict=gradients_dict
        )

    def apply_gradients(self, gradients_dict: dict[Tensor, Tensor]) -> None:
        """RLlib's would replace gradients that are not finite, and so hide a run that has diverged."""
        for parameter in self._params:
            parameter.grad = gradients_dict.get(parameter)
        for optimizer in self._optimizer_parameters:
            optimizer.step()

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        if self._optimizer_lr_schedules:
            super().after_gradient_based_update(timesteps=timesteps)
        self.updates += 1
        self.update_targets()

    def update_targets(self) -> None:
        """Called after each update."""
        raise NotImplementedError

    def move_targets(self, share: float) -> None:
        """Move each target network this share of the way to the network that it follows."""
        for source, target, compiled in self._target_pairs:
            if share < 1 and compiled:
                move_towards(*compiled, share)
            elif share < 1 and target.is_floating_point():
                target.lerp_(source, share)
            else:
                target.copy_(source)

    def _set_optimizer_state(self, state: dict[str, Any]) -> None:
        super()._set_optimizer_state(name_optimizer_states(state, list(self._named_optimizers)))
