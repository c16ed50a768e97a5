"""The loop of the algorithms that learn from replay: act, store, sample, update, reprioritize."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from jamlab.algorithms.deep.algorithm import NetworkAlgorithm
from jamlab.algorithms.deep.columns import Layout, greatest_reward, replay_layout
from jamlab.algorithms.deep.migration import widen_rows
from jamlab.algorithms.deep.replay import ADPERBuffer
from jamlab.algorithms.deep.transitions import TransitionRunner
from jamlab.errors import RunError

_ROUNDING_MARGIN = 1e-9  # keeps a product such as 30 × 0.1 from rounding down to the whole number below


class OffPolicyAlgorithm(NetworkAlgorithm):
    """Updates from a replay buffer, `updates_per_step` times for each environment step after the warm-up."""

    def setup(self, config: Any) -> None:
        super().setup(config)
        self._updates_per_step = self.settings.updates_per_step_for(self.module.action_space)
        self._td_errors: tuple[Tensor | None, Any] = None, None  # the last tensor, and an array of it
        self._idle_steps = 0  # after the warm-up, those that only filled the buffer again
        self._has_reward_scale = False  # whether it came with the weights, before any update

    def row_layout(self) -> Layout:
        return replay_layout(self.env_runner.codec)

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> ADPERBuffer:
        seed = None if config.seed is None else [config.seed, 0, 2]  # a stream apart from the runners'
        return config.buffer_class(config.settings.buffer_size, seed=seed)

    def explore_probability(self) -> float:
        """The chance of a random action once the warm-up is over."""
        return self.settings.explore_probability.at(self.updates)

    def action_noise(self) -> float:
        """The deviation of the normal noise on the numbers of the policy's actions, which run from -1 to 1."""
        return 0.0

    def curves(self) -> dict[str, float]:
        return super().curves() | {
            "priority_exponent": self.local_replay_buffer.priority_exponent,
            "importance_exponent": self.settings.importance_exponent.at(self.updates - 1),
        }

    def act_and_update(self, end: int) -> None:
        settings = self.settings
        buffer = self.local_replay_buffer
        local_runner = self.env_runner  # a property, which is slow to look up at every step
        while self.env_steps < end:
            buffer.add_rows(self._collect(local_runner, end))
            due = int(self._learning_steps() * self._updates_per_step + _ROUNDING_MARGIN)
            if self.updates >= due and self.compiled_loss:
                self.compiled_loss.follow_tensors()  # an update would do it, and acting needs it too
            while self.updates < due and buffer.added:
                if self.updates == 0 and not self._has_reward_scale:
                    self.columns.reward_scale = settings.reward_scale_for(greatest_reward(buffer.rows[: len(buffer)]))
                buffer.priority_exponent = settings.priority_exponent.at(self.updates)
                rows, weights = buffer.sample_rows(settings.batch_size, settings.importance_exponent.at(self.updates))
                self.update(rows, weights)

    def after_update(self, loss: float) -> None:
        """Also give the batch new priorities."""
        super().after_update(loss)
        td_errors = self.learner.td_errors
        if td_errors is not None:
            self.local_replay_buffer.take_td_errors(self._as_array(td_errors))
        elif max(self.settings.priority_exponent.extremes()) > 0:
            raise RunError("prioritized replay needs TD errors: call `td_loss` in the loss, or set `self.td_errors`")

    def _as_array(self, td_errors: Tensor) -> NDArray[np.floating]:
        """With a row for each critic. A compiled loss fills the same tensor again, so on a CPU its array is kept."""
        tensor, array = self._td_errors
        if td_errors is not tensor or not self._on_cpu:
            array = np.atleast_2d(td_errors.numpy(force=True))
            self._td_errors = td_errors, array
        return array

    def _collect(self, local_runner: TransitionRunner, end: int) -> NDArray[np.float32]:
        """Take the next steps, up to `end` at most, and return their replay rows."""
        config = self.config
        timestep = self.env_steps
        if timestep < self.settings.warmup:
            steps = min(end, self.settings.warmup) - timestep
            explore_probability = 1.0
        else:
            steps = min(end - timestep, self._steps_in_one_call(local_runner))
            explore_probability = self.explore_probability() if config.explore else 0.0
        arguments: list[Any] = [explore_probability, timestep]
        action_noise = self.action_noise()
        if action_noise and config.explore:  # a user's runner for SAC or DQN need not take it
            arguments.append(action_noise)
        self.env_steps += steps
        if config.num_env_runners:
            return np.concatenate(self.collect_remotely(steps, *arguments))
        self.update_local_runner()
        return local_runner.collect(steps, *arguments)

    def _steps_in_one_call(self, local_runner: TransitionRunner) -> int:
        """Until the next update the policy stays as it is, unless a callback changes it."""
        config = self.config
        if config.num_env_runners:
            return config.num_env_runners * config.rollout_fragment_length
        if self._updates_per_step >= 1 or local_runner.has_callbacks:
            return 1
        steps_when_due = math.ceil((self.updates + 1 - _ROUNDING_MARGIN) / self._updates_per_step)
        return max(steps_when_due - self._learning_steps(), 1)

    def _learning_steps(self) -> int:
        """Those that count towards updates."""
        return self.env_steps - self.settings.warmup - self._idle_steps

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "buffer": self.local_replay_buffer.get_state(),
            "reward_scale": self.columns.reward_scale,
            "has_reward_scale": self._has_reward_scale,
            "idle_steps": self._idle_steps,
        }

    def without_experience(self, snapshot: dict[str, Any]) -> dict[str, Any]:
        """The buffer starts empty, so updates wait for another `warmup` steps, in which the restored policy acts."""
        empty = self._create_local_replay_buffer_if_necessary(self.config).get_state()
        waiting = min(snapshot["env_steps"], self.settings.warmup)
        idle_steps = snapshot.get("idle_steps", 0) + waiting
        return super().without_experience(snapshot) | {"buffer": empty, "idle_steps": idle_steps}

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        super().restore_snapshot(snapshot)
        buffer = snapshot["buffer"]
        if snapshot["format"] == 1:
            buffer = widen_rows(buffer, self.settings.gamma)
        self.local_replay_buffer.set_state(buffer)
        self.columns.reward_scale = snapshot.get("reward_scale", 1.0)
        self._has_reward_scale = snapshot.get("has_reward_scale", False)
        self._idle_steps = snapshot.get("idle_steps", 0)

    def learned(self) -> dict[str, Any]:
        """The critics' values are in units of the scaled rewards."""
        return super().learned() | {"reward_scale": self.columns.reward_scale if self.updates else None}

    def start_from(self, learned: dict[str, Any]) -> None:
        super().start_from(learned)
        if self.settings.reward_scale == "auto" and learned["reward_scale"]:
            self.columns.reward_scale = learned["reward_scale"]
            self._has_reward_scale = True
