"""RLlib configs whose training settings come from a typed model."""

import secrets
from typing import Any, ClassVar, Self

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from jamlab.algorithms.settings import AlgorithmSettings
from jamlab.errors import InputError
from jamlab.runtime.ray_session import guard_implicit_start

guard_implicit_start()

# RLlib's names for settings, so that its users' habits work here
_RLLIB_NAMES = {
    "lr": "learning_rate",
    "actor_lr": "actor_learning_rate",
    "critic_lr": "critic_learning_rate",
    "alpha_lr": "temperature_learning_rate",
    "initial_alpha": "entropy_temperature",
    "train_batch_size_per_learner": "batch_size",
    "num_steps_sampled_before_learning_starts": "warmup",
}


class BenchConfig(AlgorithmConfig):
    """`training()` takes the fields of `settings_model`. Each is a plain attribute, so Tune can search over it."""

    settings_model: ClassVar[type[AlgorithmSettings]]
    algorithm_type: ClassVar[type]
    module_type: ClassVar[type]
    learner_type: ClassVar[type]
    runner_type: ClassVar[type]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or self.algorithm_type)
        self.env_runner_cls = self.runner_type
        for name, value in self.settings_model().model_dump(exclude={"env_runners"}).items():
            setattr(self, name, value)
        self._unused = (self.lr, self._train_batch_size_per_learner)
        self.steps_per_iteration = 1000
        self.min_time_s_per_iteration = 0  # or results would depend on the machine's load
        self.num_env_runners = 0
        self.create_env_on_local_worker = True
        self.log_sys_usage = False
        self._dont_auto_sync_env_runner_states = True

    def training(self, **settings: Any) -> Self:
        """Set the algorithm's settings, and `steps_per_iteration`: environment steps per `train()`."""
        # RLlib passes these two through here whenever it makes a config from a dictionary.
        super().training(**{name: settings.pop(name) for name in ("model", "optimizer") if name in settings})
        known = [*self.settings_model.model_fields, "steps_per_iteration"]
        for given, value in settings.items():
            name = _RLLIB_NAMES.get(given, given)
            if name not in known:
                self.settings_model.parse({given: value})  # raises, with a suggestion
            setattr(self, "num_env_runners" if name == "env_runners" else name, value)
        return self

    def with_settings(self, settings: AlgorithmSettings) -> Self:
        return self.training(**settings.model_dump())

    @property
    def settings(self) -> Any:
        values = {name: getattr(self, name) for name in self.settings_model.model_fields}
        return self.settings_model.parse(values | {"env_runners": self.num_env_runners})

    def validate(self) -> None:
        super().validate()
        _ = self.settings
        if (self.lr, self._train_batch_size_per_learner) != self._unused:  # set around `training()`, as Tune does
            raise InputError("`lr` and `train_batch_size_per_learner` have no effect here; use the settings' own names")
        if self.num_learners:
            raise InputError("num_learners must be 0: an update here is quicker than sending its batch to an actor")
        if self.steps_per_iteration < 1:
            raise InputError("steps_per_iteration must be at least 1")

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(self.module_type)

    def get_default_learner_class(self) -> type:
        return self.learner_type

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        """A module's `model_config`: the settings, and a seed for its first weights."""
        return {**self.settings.model_dump(), "seed": secrets.randbits(62) if self.seed is None else self.seed}

    def get_evaluation_config_object(self) -> Any:
        # RLlib's evaluation loop expects episodes, so it gets the stock runner.
        config = super().get_evaluation_config_object()
        if config is not None:
            config.env_runner_cls = SingleAgentEnvRunner
        return config
