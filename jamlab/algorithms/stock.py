"""Any RLlib algorithm, PPO among them, behind the few calls that a trial makes."""

import pickle
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from ray import cloudpickle
from ray.rllib.core import DEFAULT_MODULE_ID, Columns

from jamlab.algorithms.base import SafeStart
from jamlab.algorithms.policies import StoredPolicy
from jamlab.errors import RunError

_CURVES = {
    ("env_runners", "episode_return_mean"): "observed_return",
    ("env_runners", "episode_len_mean"): "observed_episode_length",
    ("learners", "total_loss"): "total_loss",
    ("learners", "policy_loss"): "actor_loss",
    ("learners", "vf_loss"): "critic_loss",
    ("learners", "qf_loss"): "critic_loss",
    ("learners", "entropy"): "entropy",
}


class StockTrainee:
    """Trains in whole iterations, so it may pass the step count that it is asked for."""

    def __init__(self, config: Any) -> None:
        if not issubclass(config.algo_class, SafeStart):
            config.algo_class = type(config.algo_class.__name__, (SafeStart, config.algo_class), {})
        config.reporting(min_time_s_per_iteration=0)  # or results would depend on the machine's load
        config.create_env_on_local_worker = True
        self.algorithm = config.build_algo()
        self.env_steps = self.updates = 0

    def train_until(self, env_steps: int) -> dict[str, float]:
        curves: dict[str, float] = {}
        while self.env_steps < env_steps:
            result = self.algorithm.train()
            self.env_steps = int(result["num_env_steps_sampled_lifetime"])
            parts = {
                "env_runners": result["env_runners"],
                "learners": result.get("learners", {}).get(DEFAULT_MODULE_ID, {}),
            }
            # RLlib counts no gradient steps, only calls of `Learner.update`.
            self.updates = getattr(self.algorithm, "updates", self.algorithm.learner_group._learner._weights_seq_no)
            values = {name: float(parts[part][key]) for (part, key), name in _CURVES.items() if key in parts[part]}
            curves |= {name: value for name, value in values.items() if not np.isnan(value)}
            if not all(weights.isfinite().all() for weights in self.algorithm.get_module().parameters()):
                raise RunError(f"diverged: a weight is not finite at step {self.env_steps}")
        return curves

    def export_policy(self) -> StoredPolicy:
        if hasattr(self.algorithm, "export_policy"):
            return self.algorithm.export_policy()
        return ModulePolicy(self.algorithm.get_module())

    def get_state(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm.get_state(), "counts": (self.env_steps, self.updates)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.algorithm.set_state(state["algorithm"])
        self.env_steps, self.updates = state["counts"]

    def stop(self) -> None:
        self.algorithm.stop()


class ModulePolicy(StoredPolicy):
    """An RLModule without memory. It is stored as a pickle, so `load_policy` opens it only with `trusted=True`."""

    kind = "module"
    pickled = True

    def __init__(self, module: Any) -> None:
        self.module = module

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.floating]:
        with torch.no_grad():
            output = self.module.forward_inference({Columns.OBS: torch.tensor(observations, dtype=torch.float32)})
        actions = output[Columns.ACTIONS] if Columns.ACTIONS in output else output[Columns.ACTION_DIST_INPUTS].argmax(1)
        return np.eye(self.module.action_space.n)[actions.numpy()]

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"module": np.frombuffer(cloudpickle.dumps(self.module), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        return cls(pickle.loads(arrays["module"].tobytes()))
