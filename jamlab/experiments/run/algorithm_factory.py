"""From a resolved trial to the algorithm that trains it, and the resources that it needs."""

from typing import Any

from jamlab.errors import RunError
from jamlab.experiments.spec.algorithm import trial_config
from jamlab.experiments.spec.trial import TrialSpec


def build_trainee(spec: TrialSpec, gpus: float) -> Any:
    """An object with `env_steps`, `updates`, `train_until`, `export_policy`, `get_state`, `resume` and `stop`."""
    config = trial_config(spec.env, spec.algorithm)
    trainee = config.debugging(seed=spec.seed).learners(num_gpus_per_learner=gpus).build_algo()
    # RLlib would train on with the others, which is another experiment.
    if lacking := config.num_env_runners - trainee.env_runner_group.num_healthy_remote_workers():
        trainee.stop()
        raise RunError(f"{lacking} of its {config.num_env_runners} env runners did not start; output.log says why")
    return trainee


def remote_actors(spec: TrialSpec) -> int:
    """How many actors a trial starts beside its own process. Each takes one CPU."""
    if ":" not in spec.algorithm["id"]:
        return spec.algorithm["env_runners"]
    config = trial_config(spec.env, spec.algorithm)
    return config.num_env_runners + config.evaluation_num_env_runners
