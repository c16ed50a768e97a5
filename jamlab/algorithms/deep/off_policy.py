"""The loop that SAC and double DQN share: act, store, sample, update, reprioritize."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from jamlab.algorithms.base import BenchAlgorithm
from jamlab.algorithms.config import BenchConfig
from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.algorithms.deep.replay import ADPERBuffer
from jamlab.algorithms.deep.transitions import TransitionRunner
from jamlab.errors import InputError, RunError

REMOTE_FRAGMENT = 25  # steps that a remote runner takes per call, unless `rollout_fragment_length` says otherwise


class OffPolicyConfig(BenchConfig):
    runner_type = TransitionRunner

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        self.rollout_fragment_length = REMOTE_FRAGMENT

    def validate(self) -> None:
        super().validate()
        if self.num_envs_per_env_runner != 1 or not isinstance(self.rollout_fragment_length, int):
            raise InputError("num_envs_per_env_runner must be 1, and rollout_fragment_length a number of steps")


class OffPolicyAlgorithm(BenchAlgorithm):
    def setup(self, config: Any) -> None:
        super().setup(config)
        self._acts_on_live_weights = not self.config.num_env_runners and self.module.weights.is_cpu
        if self.module.weights.is_cpu:
            self.env_runner.use_module(self.module)

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> ADPERBuffer:
        return ADPERBuffer(config.settings.buffer_size, seed=None if config.seed is None else [config.seed, 0, 2])

    def explore_probability(self) -> float:
        """The chance of a random action once the warm-up is over."""
        return 0.0

    def learn(self, steps: int) -> dict[str, float]:
        settings, buffer = self.settings, self.local_replay_buffer
        end, values = self.env_steps + steps, []
        with small_network_mode(int(self.config.num_cpus_for_main_process) or 1):
            while self.env_steps < end:
                rows = self._collect(end)
                buffer.add_rows(rows)
                self.env_steps += len(rows)
                # The small addition keeps 30 × 0.1 from rounding down to 2.
                while self.updates < int((self.env_steps - settings.warmup) * settings.updates_per_step + 1e-9):
                    values.append(self._update())
        if not values:
            return {}
        return dict(zip(self.learner.curve_names, np.mean(values, axis=0).tolist(), strict=True)) | {
            "priority_exponent": buffer.priority_exponent,
            "importance_exponent": settings.importance_exponent.at(self.updates - 1),
        }

    def _update(self) -> tuple[float, ...]:
        settings, buffer = self.settings, self.local_replay_buffer
        buffer.priority_exponent = settings.priority_exponent.at(self.updates)
        rows, importance = buffer.sample_rows(settings.batch_size, settings.importance_exponent.at(self.updates))
        errors, values = self.learner.update_from_rows(rows, importance, self.updates)
        if not math.isfinite(sum(values)):
            raise RunError(f"diverged: a loss is not finite at update {self.updates + 1}")
        buffer.update_priorities(errors)
        self.updates += 1
        return values

    def _collect(self, end: int) -> NDArray[np.float32]:
        runners = self.config.num_env_runners
        if self.env_steps < self.settings.warmup:
            steps, explore = min(end, self.settings.warmup) - self.env_steps, 1.0
        else:
            steps = min(end - self.env_steps, runners * self.config.rollout_fragment_length or 1)
            explore = self.explore_probability()
        if self._acts_on_live_weights:
            return self.env_runner.sample(steps, explore)
        weights = self.module.get_state()
        working = self.env_runner_group.healthy_worker_ids() if runners else [0]

        def sample(runner: TransitionRunner) -> NDArray[np.float32]:
            runner.module.set_state(weights)
            return runner.sample(len(range(working.index(runner.worker_index), steps, len(working))), explore)

        return np.concatenate(self.on_runners(sample))

    def export_policy(self) -> NetworkPolicy:
        return copy.deepcopy(self.module.numpy_policy())

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"buffer": self.local_replay_buffer.get_state()}

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        super().restore_snapshot(snapshot)
        self.local_replay_buffer.set_state(snapshot["buffer"])


@contextmanager
def small_network_mode(threads: int) -> Iterator[None]:
    """A fixed thread count keeps results equal across processes. The rest removes overhead."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # the moments of unused weights decay into slow denormal numbers
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
