"""What the neural algorithms share: an update from rows of numbers, compiled or in plain Torch, and the saved policy.

The local env runner acts by the learner's own module, so no weights are copied and it sees each update at once. A
module on a GPU has a copy on the CPU to act by, and remote runners get the weights with each call.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import LEARNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from jamlab.algorithms.base import BenchAlgorithm
from jamlab.algorithms.deep.acting import policy_of
from jamlab.algorithms.deep.columns import BatchColumns, Layout
from jamlab.algorithms.deep.compiled_or_plain import says_compiled
from jamlab.algorithms.deep.compiler.loss import CompiledLoss
from jamlab.algorithms.deep.modules import Batch, NetworkModule
from jamlab.algorithms.deep.user_state import UserState
from jamlab.algorithms.spaces.policy import EncodedPolicy
from jamlab.errors import RunError


class NetworkAlgorithm(BenchAlgorithm):
    """A subclass writes `row_layout`, and `act_and_update`, which calls `update`."""

    compiled_loss_type: ClassVar[type] = CompiledLoss  # or another class with its methods

    def setup(self, config: Any) -> None:
        super().setup(config)
        self.columns = BatchColumns(self.row_layout(), self.settings.update_size)
        self._on_cpu = all(parameter.is_cpu for parameter in self.module.parameters())
        self._acting_at = -1  # the updates that the local runner's copy of a module on a GPU has seen
        self.compiled_loss = self._compile_loss()
        self._user_state = UserState(self.learner)
        self._share_module()

    def row_layout(self) -> Layout:
        """The columns of the rows that `update` is given."""
        raise NotImplementedError

    def act_and_update(self, end: int) -> None:
        """Take steps until `env_steps` has reached `end`, and make the updates that are due."""
        raise NotImplementedError

    def keep_private(self) -> None:
        """Promise that the caller alone holds this algorithm, and will change none of its tensors.

        Unless a part of it is the user's, they are then no longer watched, which takes a tenth of a small update.
        """
        settings = self.settings
        self.learner.is_private = not any(getattr(settings, name) for name in settings.part_bases)

    def _compile_loss(self) -> CompiledLoss | None:
        if self.learner.obstacle:
            return None
        loss = self.compiled_loss_type(self.learner, self.columns, self._share_module)
        # A user's loss may not be ready for a batch yet. If it cannot be compiled, its first update says so.
        if says_compiled(self.learner):
            return loss
        obstacle = loss.rehearse()
        if obstacle:
            self.learner.choose_way(obstacle)
            return None
        return loss

    def _share_module(self) -> None:
        """Have the local runner act by the learner's module, or by a copy of one that is on a GPU."""
        self.env_runner.use_module(self._module_on_cpu())

    def _module_on_cpu(self) -> Any:
        return self.module if self._on_cpu else copy.deepcopy(self.module).cpu()

    @property
    def loss_way(self) -> str:
        """How the loss is worked out, in words that follow "it ran"."""
        if self.learner.obstacle:
            return f"in plain Torch, because {self.learner.obstacle}"
        return "compiled" if self._on_cpu else "compiled, as a CUDA graph"

    def update_local_runner(self) -> None:
        """Call it before the local runner acts, which may be by a copy of the module."""
        if not self._on_cpu and self._acting_at != self.updates:
            self._acting_at = self.updates
            self.env_runner.follow(self.module)

    def collect_remotely(self, steps: int, *arguments: float) -> list[Any]:
        """What each remote runner's `collect` gives, with the present weights, for its share of the steps."""
        weights = self.module.get_state()
        working = self.env_runner_group.healthy_worker_ids()

        def collect(runner: Any) -> Any:
            runner.module.set_state(weights)
            turn = working.index(runner.worker_index)
            share = len(range(turn, steps, len(working)))  # as if the steps were dealt out in turn
            return runner.collect(share, *arguments)

        return self.on_runners(collect)

    def learn(self, steps: int) -> dict[str, float]:
        updates_before = self.updates
        if self.compiled_loss:
            self.compiled_loss.begin_iteration()
        self.act_and_update(self.env_steps + steps)
        if self.compiled_loss:
            self.compiled_loss.end_iteration()
        if self.updates == updates_before:
            return {}
        return self.curves()

    def curves(self) -> dict[str, float]:
        """The values of the learning curves, for the updates since the last call."""
        curves = self.learner.take_curves()
        self.metrics.aggregate([self.learner.metrics.reduce()], key=LEARNER_RESULTS)
        self.metrics.log_dict(curves, key=(LEARNER_RESULTS, DEFAULT_MODULE_ID), reduce="mean", window=1)
        return curves

    def update(self, rows: NDArray[np.float32], weights: NDArray[np.float64]) -> None:
        """One update, from a sample."""
        learner = self.learner
        timesteps = {NUM_ENV_STEPS_SAMPLED_LIFETIME: self.env_steps}
        if self.compiled_loss:
            learner.before_gradient_based_update(timesteps=timesteps)
            loss = learner.update_from(self.compiled_loss.differentiate(rows, weights), timesteps)
        else:
            loss = learner.update_from_batch(self.batch_of(rows, weights), timesteps)
        self.after_update(loss)

    def batch_of(self, rows: NDArray[np.float32], weights: NDArray[np.float64]) -> Batch:
        """A sample as new tensors, which a loss may keep."""
        batch = {name: column.clone() for name, column in self.columns.load(rows, weights).items()}
        if isinstance(self.module, NetworkModule):  # drawn on the CPU, so that a seed draws the same on a GPU
            batch |= self.module.draws_for(batch)
        return batch

    def after_update(self, loss: float) -> None:
        """Count the learner's update."""
        if not math.isfinite(loss):
            raise RunError(f"diverged: a loss is not finite at update {self.updates + 1}")
        self.updates += 1

    def evaluation_preparer(self) -> Callable[[Any], None]:
        codec = self.on_runners(lambda runner: runner.trained_codec())[0]
        return lambda runner: runner.see_as_trained(codec)

    def export_policy(self) -> EncodedPolicy:
        codec = self.on_runners(lambda runner: runner.trained_codec())[0]
        module = self._module_on_cpu()
        if isinstance(module, NetworkModule):
            module = module.for_saving()
        policy = policy_of(module, codec, self.config)
        return copy.deepcopy(policy).trained_by(self.config)

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"learner": self._user_state.get()}

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        super().restore_snapshot(snapshot)
        self.learner.updates = self.updates
        if "learner" in snapshot:
            self._user_state.set(snapshot["learner"])
        self.weights_replaced()

    def weights_replaced(self) -> None:
        self._acting_at = -1
        if self.compiled_loss:
            self.compiled_loss.forget()
