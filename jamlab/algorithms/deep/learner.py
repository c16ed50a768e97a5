"""What the learners of the neural algorithms share: RLlib's update, with less bookkeeping.

`NetworkLearner` is beneath them all. `ReplayLearner` adds TD errors and target networks.

An update has one of three paths, which all take the same step:

- `update_from_batch` runs the loss in plain Torch.
- `update_from` starts from the gradients of a compiled loss, and hands them to RLlib's hooks and the optimizers.
- For a shipped loss it then skips those too: while nothing has been replaced, it repeats the last update's calls of
  the kernels on the same addresses.
"""

import copy
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.apis import TargetNetworkAPI
from torch import Tensor, nn

from jamlab.algorithms.deep.adam import Adam, RepeatedSteps, parameters_of
from jamlab.algorithms.deep.choices import choices_of
from jamlab.algorithms.deep.compiled_or_plain import obstacle_to_compiling
from jamlab.algorithms.deep.kernels.weight_updates import Addresses, move_towards
from jamlab.algorithms.deep.loss_pass import Differentiated
from jamlab.algorithms.deep.migration import name_optimizer_states, optimizer_state_for
from jamlab.algorithms.deep.modules import NetworkModule
from jamlab.algorithms.deep.networks import LISTENER
from jamlab.algorithms.deep.shipped_loss import is_shipped, shipped
from jamlab.errors import InputError


@shipped
class NetworkLearner(TorchLearner):
    """A subclass writes `configure_optimizers_for_module` and `compute_loss_for_module`.

    Attributes:
        settings: The algorithm's settings.
        networks: The RLModule.
        choices: Picks and values discrete actions among a network's outputs. None for continuous ones.
        updates: How many updates have been made.
        td_errors: Those of the last batch, (batch) or (critics, batch). In replay they become its priorities.
        compiled: True has a subclass's loss compiled, and promises that the Python values which it reads stay the same
            within an iteration. False asks for plain Torch. With None, only the shipped losses are compiled.
        obstacle: Why the loss runs in plain Torch, or None if it is compiled.
    """

    compiled: bool | None = None
    is_private = False  # whether no code but jamlab's can reach it, so that its tensors need no `Watch`
    _needed_outputs: ClassVar[tuple[str, ...]]  # of the module's `forward_train`
    _needed_api: ClassVar[type]  # that the module implements

    def build(self) -> None:
        if not self._is_built:
            self.settings = self.config.settings
            self._updates = 0
            self.td_errors: Tensor | None = None
            # By the names of one call of `record`, with each call's values one after the other
            self._recorded: dict[tuple[str, ...], list[float]] = defaultdict(list)
            # The latest results with the steps that followed them. There may be two kinds of update.
            self._repeated: deque[tuple[Differentiated, RepeatedSteps]] = deque(maxlen=2)
            self._repeating = False  # whether this update is on the same tensors as the last
            self._rates_from_settings: set[str] = set()  # the optimizers of `train_with_adam`
            super().build()

    @property
    def updates(self) -> int:
        """How many updates have been made. A compiled loss cannot read it."""
        recorder = LISTENER.get()
        if recorder:
            recorder.obstacle = "it reads `updates`, which is another number at every update"
        return self._updates

    @updates.setter
    def updates(self, count: int) -> None:
        self._updates = count

    def configure_optimizers(self) -> None:
        self.networks = self.module[DEFAULT_MODULE_ID]
        self.choices = choices_of(self.networks.action_space)
        self._batch_share = torch.tensor(1 / self.settings.update_size, device=self._device)
        if not isinstance(self.networks, self._needed_api):
            name = type(self.networks).__name__
            raise InputError(f"module: {name} should implement RLlib's {self._needed_api.__name__}")
        if not isinstance(self.compiled, bool | None):
            raise InputError(f"learner: `compiled` should be true or false, not {self.compiled!r}")
        if isinstance(self.networks, TargetNetworkAPI):
            self.networks.make_target_networks()
        self.choose_way(obstacle_to_compiling(self, self.networks))

    def choose_way(self, obstacle: str | None) -> None:
        """Before any update: take plain Torch if there is an obstacle to compiling, and make the optimizers."""
        self.obstacle = obstacle
        if obstacle and isinstance(self.networks, NetworkModule):
            self.networks.use_torch_layers()
        for registry in (self._params, self._optimizer_parameters, self._named_optimizers, self._module_optimizers):
            registry.clear()
        super().configure_optimizers()
        targets = self.target_parameters()
        for name, parameter in self.networks.named_parameters():
            if parameter.requires_grad and parameter not in self._params and parameter not in targets:
                raise InputError(f"module: no optimizer trains {name}; see `configure_optimizers_for_module`")

    def target_parameters(self) -> set[Tensor]:
        """Those that follow others, and so need no optimizer."""
        return set()

    def train_with_adam(self, name: str, parameters: Iterable[Tensor], learning_rate: float) -> None:
        """Register an optimizer: `torch.optim.Adam`, or for a compiled loss a quicker one that takes the same steps.

        Args:
            name: Its name in checkpoints.
            parameters: What it trains. `grad_clip` treats them as one group.
            learning_rate: Its step size.
        """
        parameters = list(parameters)
        optimizer_class = torch.optim.Adam if self.obstacle else Adam
        optimizer = optimizer_class(parameters, learning_rate)
        self._rates_from_settings.add(f"{DEFAULT_MODULE_ID}_{name}")
        self.register_optimizer(
            module_id=DEFAULT_MODULE_ID, optimizer_name=name, optimizer=optimizer, params=parameters
        )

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
        gradients = self.compute_gradients(losses)
        self.apply_gradients(self.postprocess_gradients(gradients))
        self.after_gradient_based_update(timesteps=timesteps)
        return losses[DEFAULT_MODULE_ID].item()

    def update_from(self, result: Differentiated, timesteps: dict[str, int]) -> float:
        """The same for a batch whose loss has been replayed. `before_gradient_based_update` must precede that."""
        self.td_errors = result.td_errors
        self._recorded[result.names] += result.values
        self._repeating = self._repeat_steps(result)
        if not self._repeating:
            self.apply_gradients(self.postprocess_gradients(result.gradients))
            if self._runs_only_shipped_code():
                self._repeated.appendleft((result, RepeatedSteps(self._optimizer_parameters)))
        self.after_gradient_based_update(timesteps=timesteps)
        self._repeating = False
        return result.loss

    def _repeat_steps(self, result: Differentiated) -> bool:
        """Have the optimizers take the steps of the last such update again, if they can. Returns whether they did."""
        for last_result, steps in self._repeated:
            # A replay gives the same result object for as long as the parameters are the same tensors.
            if result is last_result:
                if not self.is_private and steps.are_outdated():
                    return False
                return steps.take()
        return False

    def _runs_only_shipped_code(self) -> bool:
        """Whether nothing else runs within an update, which could see or change the gradients."""
        if self.config.grad_clip is not None or self.config.log_gradients:
            return False
        return is_shipped(self) and self.compiled is None

    def losses_of(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The module's forward pass, and `compute_losses`."""
        if self._device.type != "cpu":
            batch = {name: column.to(self._device) for name, column in batch.items()}
        self.td_errors = None
        outputs = self.networks.forward_train(batch)
        missing = [name for name in self._needed_outputs if name not in outputs]
        if missing and self._updates == 0:
            raise InputError(f"module: forward_train of {type(self.networks).__name__} gives no {', '.join(missing)}")
        return self.compute_losses(fwd_out={DEFAULT_MODULE_ID: outputs}, batch={DEFAULT_MODULE_ID: batch})

    def compute_gradients(self, loss_per_module: dict[str, Tensor], **kwargs: Any) -> dict[Tensor, Tensor]:
        loss = loss_per_module[DEFAULT_MODULE_ID]
        parameters = [parameter for parameter in self._params if parameter.requires_grad]
        if not parameters:
            return {}
        if self.obstacle:  # Torch's usual way, which users' hooks expect
            for parameter in parameters:
                parameter.grad = None
            loss.backward()
            gradients: Iterable[Tensor | None] = [parameter.grad for parameter in parameters]
        else:
            gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
        pairs = zip(parameters, gradients, strict=True)
        return {parameter: gradient for parameter, gradient in pairs if gradient is not None}

    def postprocess_gradients(self, gradients_dict: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        rllibs_method = TorchLearner.postprocess_gradients_for_module.__get__(self)
        replaced = self.postprocess_gradients_for_module != rllibs_method
        if not (replaced or self.config.grad_clip is not None or self.config.log_gradients):
            return gradients_dict  # RLlib is slow to find that out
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
        self._updates += 1

    def _set_optimizer_state(self, state: dict[str, Any]) -> None:
        state = copy.deepcopy(name_optimizer_states(state, list(self._named_optimizers)))  # Torch would train in it
        for name in state.keys() & self._named_optimizers.keys():
            state[name]["state"] = self._fitted_state_dict(name, state[name]["state"])
        super()._set_optimizer_state(state)
        self._repeated.clear()

    def _fitted_state_dict(self, name: str, stored: dict[str, Any]) -> dict[str, Any]:
        """An optimizer's stored `state_dict`, for the parameters that it has now."""
        optimizer = self._named_optimizers[name]
        groups = optimizer.state_dict()["param_groups"]
        # Rates that come from the settings are today's. A user's own optimizer gets its stored options back.
        if name not in self._rates_from_settings and "param_groups" in stored:
            pairs = zip(stored["param_groups"], groups, strict=True)
            groups = [before | {"params": now["params"]} for before, now in pairs]
        entries = optimizer_state_for(self.networks, parameters_of(optimizer), stored)
        for entry in entries.values():
            if "step" in entry:  # earlier releases counted in whole numbers
                entry["step"] = np.array(entry["step"], np.float32)
        return {"state": entries, "param_groups": groups}


@shipped
class ReplayLearner(NetworkLearner):
    """A learner with target networks. A subclass also writes `update_targets`."""

    _needed_api = TargetNetworkAPI

    def build(self) -> None:
        if not self._is_built:
            self._huber_threshold = self.config.settings.huber_threshold or torch.finfo(torch.float32).max
            self._target_addresses: dict[int, Addresses] = defaultdict(Addresses)  # by the pair's number
            self._target_moves: list[tuple[int, ...]] = []  # the kernel's arguments, if it can move them all
            super().build()

    def target_parameters(self) -> set[Tensor]:
        """Those of the target networks."""
        parameters: set[Tensor] = set()
        for _, target in self.networks.get_target_network_pairs():
            parameters.update(target.parameters())
        return parameters

    def train_actor_and_critics(self) -> None:
        """Register an optimizer for each of the module's `critics` and `actor`, at the settings' rates."""
        networks = self.networks
        if not all(isinstance(getattr(networks, name, None), nn.Module) for name in ("actor", "critics")):
            raise InputError(f"module: {type(networks).__name__} should keep its networks in `actor` and `critics`")
        self.train_with_adam("critics", networks.critics.parameters(), self.settings.critic_learning_rate)
        self.train_with_adam("actor", networks.actor.parameters(), self.settings.actor_learning_rate)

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
        share_of_one_critic = targets.numel() / values.numel()
        self.record(critic_loss=loss.detach() * share_of_one_critic)
        return loss

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        self.update_targets()

    def update_targets(self) -> None:
        """Called after each update."""
        raise NotImplementedError

    def move_targets(self, share: float) -> None:
        """Move each target network this share of the way to the network that it follows."""
        if not self.obstacle and not self._repeating:
            self._target_moves = self._kernel_moves()
        if share < 1 and self._target_moves:
            for arguments in self._target_moves:
                move_towards(*arguments, share)
            return
        for network, follower in self.networks.get_target_network_pairs():
            for source, target in zip(network.state_dict().values(), follower.state_dict().values(), strict=True):
                if share < 1 and target.is_floating_point():
                    target.lerp_(source, share)
                else:
                    target.copy_(source)

    def _kernel_moves(self) -> list[tuple[int, ...]]:
        """Under a compiled loss, each network is one tensor."""
        moves = []
        for number, (network, follower) in enumerate(self.networks.get_target_network_pairs()):
            arguments = self._target_addresses[number].of((follower.weights, network.weights))
            if arguments is None:
                return []
            moves.append(arguments)
        return moves
