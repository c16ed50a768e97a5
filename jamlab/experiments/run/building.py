"""From a resolved trial to the algorithm that trains it, and the resources that it needs."""

from typing import Any

from jamlab.envs.making import gymnasium_arguments
from jamlab.experiments.spec.algorithm import build_config
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.spec.trial import TrialSpec


def build_trainee(spec: TrialSpec, gpus: float) -> Any:
    """An object with `env_steps`, `updates`, `train_until`, `export_policy`, `get_state`, `set_state` and `stop`."""
    from jamlab.algorithms.config import BenchConfig  # Torch is imported only where a trial runs
    from jamlab.algorithms.stock import StockTrainee

    env_id, options = gymnasium_arguments(*split_id(spec.env, "env"))
    config = build_config(spec.algorithm)
    config.debugging(seed=spec.seed).learners(num_gpus_per_learner=gpus)
    if isinstance(config, BenchConfig):
        return config.environment(env_id, env_config=options).build_algo()
    # The module prefix makes RLlib's own remote runners register jamlab's environments.
    prefix = "jamlab.envs:" if env_id.startswith("jamlab/") else ""
    return StockTrainee(config.environment(prefix + env_id, env_config=options))


def remote_actors(spec: TrialSpec) -> int:
    """How many actors a trial starts beside its own process. Each takes one CPU."""
    return spec.algorithm.get("env_runners", spec.algorithm.get("num_env_runners", 0))
