"""What jamlab adds to a stock RLlib algorithm: the calls that a trial makes, a faithful policy and complete state.

RLlib's training step stays as it is. Curves are read from its results, and the policy is taken from an env runner,
since only a runner has the connectors and wrappers that the network was trained through.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, LEARNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from jamlab.algorithms.base import SafeStart, restore_runner
from jamlab.algorithms.policies import StoredPolicy
from jamlab.envs.global_random import global_random_state, set_global_random_state
from jamlab.errors import RunError

# The section and key in RLlib's result, and the curve that it gives
_CURVES = {
    (ENV_RUNNER_RESULTS, "episode_return_mean"): "observed_return",
    (ENV_RUNNER_RESULTS, "episode_len_mean"): "observed_episode_length",
    (LEARNER_RESULTS, "total_loss"): "total_loss",
    (LEARNER_RESULTS, "policy_loss"): "actor_loss",
    (LEARNER_RESULTS, "pi_loss"): "actor_loss",
    (LEARNER_RESULTS, "vf_loss"): "critic_loss",
    (LEARNER_RESULTS, "qf_loss"): "critic_loss",
    (LEARNER_RESULTS, "entropy"): "entropy",
}


class StockAlgorithm(SafeStart):
    """Comes before the stock class among the bases. Its env runners must be `StockRunner`s."""

    @property
    def env_steps(self) -> int:
        """The environment steps so far."""
        return int(self.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0))

    @property
    def updates(self) -> int:
        """RLlib counts no gradient steps, only calls of `Learner.update`."""
        results = self.learner_group.foreach_learner(lambda learner: learner._weights_seq_no)
        return int(next(iter(results)).get())

    def train_until(self, env_steps: int) -> dict[str, float]:
        """Train in whole iterations, so perhaps past `env_steps`. Returns the latest value of each curve."""
        curves: dict[str, float] = {}
        while self.env_steps < env_steps:
            result = self.train()
            self._raise_fault(self.env_runner_group)
            curves |= _curves_in(result)
            if not all(weights.isfinite().all() for weights in self.get_module().parameters()):
                raise RunError(f"diverged: a weight is not finite at step {self.env_steps}")
        return curves

    def restore_env_runners(self, env_runner_group: Any) -> list[int]:
        restored = super().restore_env_runners(env_runner_group)
        if restored:
            self._raise_fault(env_runner_group, restored)
        return restored

    def _raise_fault(self, group: Any, remote_ids: list[int] | None = None) -> None:
        """RLlib would take a remote runner whose environment is at fault for a broken one, and train on."""
        faults = group.foreach_env_runner(
            lambda runner: runner.fault, local_env_runner=False, healthy_only=False, remote_worker_ids=remote_ids
        )
        for fault in faults:
            if fault is not None:
                raise fault

    def export_policy(self) -> StoredPolicy:
        """A copy of the policy that the first env runner acts by, with its filters and its wrappers' statistics."""
        first_remote = self.env_runner_group.healthy_worker_ids()[:1]
        policies = self._on_runners(lambda runner: runner.trained_policy(), first_remote)
        return policies[0].trained_by(self.config)

    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if components is not None:
            return state
        runners = dict(self._on_runners(lambda runner: (runner.worker_index, runner.snapshot())))
        buffer = None if self.local_replay_buffer is None else self.local_replay_buffer.get_state()
        return state | {"snapshot": {"runners": runners, "buffer": buffer, "random": global_random_state()}}

    def set_state(self, state: dict[str, Any]) -> None:
        stock = state.get("algorithm", state)  # version 1 of a trial's state has RLlib's under this key
        if "metrics_logger" in stock:  # RLlib gives the runners its count of steps before it restores that count
            self.metrics.set_state(stock["metrics_logger"])
        super().set_state(stock)
        snapshot = state.get("snapshot")
        if snapshot and self.continues_environment(state):
            self._on_runners(functools.partial(restore_runner, snapshot["runners"]))
            if snapshot["buffer"] is not None:
                self.local_replay_buffer.set_state(snapshot["buffer"])
            set_global_random_state(snapshot["random"])

    def _on_runners(self, call: Callable[[Any], Any], remote_ids: list[int] | None = None) -> list[Any]:
        if not self.config.num_env_runners:
            return [call(self.env_runner)]
        results = self.env_runner_group.foreach_env_runner(call, local_env_runner=False, remote_worker_ids=remote_ids)
        if not results:
            raise RunError("every remote env runner is down")
        return results


def _curves_in(result: dict[str, Any]) -> dict[str, float]:
    sections = {
        ENV_RUNNER_RESULTS: result.get(ENV_RUNNER_RESULTS, {}),
        LEARNER_RESULTS: result.get(LEARNER_RESULTS, {}).get(DEFAULT_MODULE_ID, {}),
    }
    curves = {}
    for (section, key), name in _CURVES.items():
        value = sections[section].get(key)
        if value is not None and not math.isnan(value):
            curves[name] = float(value)
    return curves
