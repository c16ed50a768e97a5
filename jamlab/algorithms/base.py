"""What jamlab's RLlib algorithms share: safe start-up, exact step counts, curves and complete state."""

import copy
import logging
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms import Algorithm
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EPISODE_LEN_MEAN,
    EPISODE_RETURN_MEAN,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)

from jamlab.algorithms.policies import StoredPolicy
from jamlab.algorithms.threads import small_network_mode
from jamlab.envs.global_random import global_random_state, set_global_random_state
from jamlab.errors import RunError
from jamlab.runtime.patching import disabled
from jamlab.runtime.ray_session import start_ray

STATE_FORMAT = 2

# RLlib announces its own default, and names of its own that it has deprecated, on every build.
for _logger in ("ray.rllib.algorithms.algorithm_config", "ray._common.deprecation"):
    logging.getLogger(_logger).addFilter(
        lambda record: not any(text in record.getMessage() for text in ("on the new API stack!", "RLModuleConfig"))
    )


class SafeStart(Algorithm):
    """Starts Ray with its outward defaults off, and lets Tune reuse the actor for another trial."""

    _trial_info: Any

    def __init__(self, config: Any = None, *args: Any, **kwargs: Any) -> None:
        start_ray()
        super().__init__(config, *args, **kwargs)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        trial_info = self._trial_info
        type(self).__init__(self, new_config, storage=self._storage)
        self._trial_info = trial_info
        return True

    def resume(self, state: dict[str, Any]) -> None:
        """`set_state`, for a caller who knows that the state comes from this very environment."""
        self.set_state(state)

    def continues_environment(self, state: dict[str, Any]) -> bool:
        """Whether the copies of the environment in a state may take the place of this algorithm's."""
        return True

    def _setup_logdir(self) -> None:
        if self._storage:
            super()._setup_logdir()
        else:  # RLlib would leave an empty folder in ~/ray_results for every run
            self._logdir = tempfile.gettempdir()


class BenchAlgorithm(SafeStart):
    """A subclass writes `learn` and `export_policy`, and extends `snapshot` and `restore_snapshot` if it holds state.

    The result of `train()` has `curves`: what `learn` returned, and `observed_return` and
    `observed_episode_length` if an episode ended.
    """

    def setup(self, config: Any) -> None:
        # RLlib's seeding also switches all of Torch to deterministic kernels, which imports its compiler: a second
        # and 150 MB. The kernels used here are deterministic as they are.
        with disabled(torch, "use_deterministic_algorithms"):
            super().setup(config)
        self.settings = self.config.settings
        self.learner = self.learner_group._learner
        self.module = self.learner.module[DEFAULT_MODULE_ID]
        self.steps_per_iteration = self.config.steps_per_iteration
        self.env_steps = self.updates = 0
        self._curves: dict[str, float] = {}
        self.global_random = global_random_state()  # as RLlib seeded it
        self._evaluation_runner: Any = None

    def learn(self, steps: int) -> dict[str, float]:
        """Take `steps` environment steps and learn from them; count both; return this stretch's curve values."""
        raise NotImplementedError

    def export_policy(self) -> StoredPolicy:
        """A copy of the current policy that needs NumPy alone."""
        raise NotImplementedError

    def on_runners(self, call: Callable[[Any], Any]) -> list[Any]:
        """`call(runner)` on every runner that samples: the remote ones if there are any, else the local one."""
        if not self.config.num_env_runners:
            return [call(self.env_runner)]
        results = self.env_runner_group.foreach_env_runner(call, local_env_runner=False)
        if not results:
            raise RunError("every remote env runner is down")
        return results

    def training_step(self) -> None:
        before, others = self.env_steps, global_random_state()
        # Users' environments and networks draw from the global generators, and so does whatever runs in between.
        set_global_random_state(self.global_random)
        try:
            with small_network_mode(int(self.config.num_cpus_for_main_process) or 1):
                self._curves = self.learn(self.steps_per_iteration)
        finally:
            self.global_random = global_random_state()
            set_global_random_state(others)
        ended, logged = zip(
            *self.on_runners(lambda runner: (runner.take_episodes(), runner.get_metrics())), strict=True
        )
        self.metrics.aggregate(list(logged), key=ENV_RUNNER_RESULTS)
        episodes, total_return, total_length = np.sum(ended, axis=0).tolist()
        if episodes:
            self._curves["observed_return"] = total_return / episodes
            self._curves["observed_episode_length"] = total_length / episodes
            for name, total in ((EPISODE_RETURN_MEAN, total_return), (EPISODE_LEN_MEAN, total_length)):
                self.metrics.log_value((ENV_RUNNER_RESULTS, name), total / episodes, reduce="mean", window=1)
        key = (ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME)
        self.metrics.log_value(key, self.env_steps - before, reduce="lifetime_sum")

    def step(self) -> dict[str, Any]:
        return super().step() | {"curves": self._curves, "updates": self.updates}

    def _evaluate_on_local_env_runner(self, env_runner: Any) -> Any:
        """Without `evaluation_interval` RLlib would take the training runner, and end its episode."""
        return super()._evaluate_on_local_env_runner(self._evaluation_runner or env_runner)

    def _before_evaluate(self) -> None:
        prepare = self.evaluation_preparer()
        if self.eval_env_runner_group is not None:
            self.eval_env_runner_group.foreach_env_runner(prepare)
            return
        if self._evaluation_runner is None:
            config = self.evaluation_config
            creator = self._get_env_id_and_creator(config.env, config)[1]
            self._evaluation_runner = config.env_runner_cls(config=config, env_creator=creator)
        self._evaluation_runner.module.set_state(self.module.get_state())
        prepare(self._evaluation_runner)

    def evaluation_preparer(self) -> Callable[[Any], None]:
        """A call that gives a runner of RLlib's evaluation whatever it needs beside the module's state."""
        return lambda runner: None

    def cleanup(self) -> None:
        if getattr(self, "_evaluation_runner", None):
            self._evaluation_runner.stop()
        super().cleanup()

    def train_until(self, env_steps: int) -> dict[str, float]:
        """One `train()` that ends at `env_steps`. Returns its curves."""
        self.steps_per_iteration = env_steps - self.env_steps
        return self.train()["curves"]

    def snapshot(self) -> dict[str, Any]:
        """A copy of the state that RLlib's own checkpoints leave out."""
        runners = self.on_runners(lambda runner: (runner.worker_index, runner.snapshot()))
        counts = {"env_steps": self.env_steps, "updates": self.updates}
        return {"format": STATE_FORMAT, **counts, "runners": dict(runners), "global_random": self.global_random}

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        if snapshot["format"] > STATE_FORMAT:
            raise RunError(f"the checkpoint has format version {snapshot['format']}; upgrade jamlab to open it")
        self.global_random = snapshot.get("global_random", self.global_random)
        self.env_steps, self.updates, runners = snapshot["env_steps"], snapshot["updates"], snapshot["runners"]
        self.on_runners(lambda runner: runner.worker_index in runners and runner.restore(runners[runner.worker_index]))

    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> dict[str, Any]:
        # Torch hands out views that the next update would change.
        state = copy.deepcopy(super().get_state(components, not_components=not_components, **kwargs))
        return state | {"snapshot": self.snapshot()} if components is None else state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if "snapshot" in state:
            self.restore_snapshot(state["snapshot"])
