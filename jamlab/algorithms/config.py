"""RLlib configs whose training settings come from a typed model.

A setting may have two names, that of an experiment file and RLlib's, and three sources: the user, the environment's
evaluator and the model's default, in that order. `BenchConfig` keeps only the settings that were given,
and refuses RLlib's other options.
"""

import secrets
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from jamlab.algorithms import rllib_options
from jamlab.algorithms.settings import AlgorithmSettings
from jamlab.envs import with_good_settings
from jamlab.errors import InputError


class BenchConfig(AlgorithmConfig):
    """`training()` takes the fields of `settings_model`, and RLlib's names for them.

    A setting that was given is a plain attribute, so Tune can search over it. Reading any other gives the value
    that the environment's evaluator recommends, or else the default. Where two names set one thing, the later counts.
    """

    algorithm_id: ClassVar[str] = ""  # the name by which evaluators recommend settings
    # RLlib's attribute, and the settings that it stands for
    rllib_names: ClassVar[dict[str, tuple[str, ...]]] = {}
    settings_model: ClassVar[type[AlgorithmSettings]]
    algorithm_type: ClassVar[type]
    module_type: ClassVar[type]
    learner_type: ClassVar[type]
    runner_type: ClassVar[type]
    # RLlib's other attributes that the algorithm acts on, and what to use in place of some that it refuses
    honoured: ClassVar[set[str]] = rllib_options.GENERAL
    hints: ClassVar[dict[str, str]] = {}

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or self.algorithm_type)
        # RLlib's defaults would count as given.
        for name in self._setting_names():
            if name in vars(self):
                delattr(self, name)
        self.env_runner_cls = self.runner_type
        self.steps_per_iteration = 1000
        self.min_time_s_per_iteration = 0  # or results would depend on the machine's load
        self.num_env_runners = 0
        self.create_env_on_local_worker = True
        self.log_sys_usage = False
        self._dont_auto_sync_env_runner_states = True

    def _setting_names(self) -> set[str]:
        return {*self.settings_model.model_fields, *self.rllib_names}

    def _settings_behind(self, name: str) -> tuple[str, ...]:
        """The settings that an attribute stands for. One that is not RLlib's stands for itself."""
        return self.rllib_names.get(name, (name,))

    def _over_recommended(self, given: dict[str, Any]) -> dict[str, Any]:
        """The given settings, over those that the environment's evaluator recommends."""
        if isinstance(self.env, str) and isinstance(self.env_config, Mapping):
            return with_good_settings(self.env, self.env_config, self.algorithm_id, given)
        return given

    def __getattr__(self, name: str) -> Any:
        setting = self._settings_behind(name)[0]
        is_built = "steps_per_iteration" in vars(self)  # not yet while it is made or unpickled
        if setting not in self.settings_model.model_fields or not is_built:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        if setting in vars(self):
            return vars(self)[setting]
        return self.settings.model_dump()[setting]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "env_runners":  # it would hide RLlib's method of that name
            name = "num_env_runners"
        if name in vars(self) and not vars(self).get("_is_frozen"):
            delattr(self, name)  # so that attributes stand in the order they were set
        super().__setattr__(name, value)

    def training(self, **settings: Any) -> Self:
        """Set the algorithm's settings.

        Args:
            **settings: Fields of `settings_model`, RLlib's names for them, and `steps_per_iteration`, the
                environment steps that one `train()` takes.
        """
        # RLlib passes these two through here whenever it makes a config from a dictionary.
        for_rllib = {name: settings.pop(name) for name in ("model", "optimizer") if name in settings}
        super().training(**for_rllib)
        if "learner_class" in settings:
            self.learners(learner_class=settings.pop("learner_class"))

        known = {*self._setting_names(), *self.honoured, *vars(self)}
        for name, value in settings.items():
            if name in known:
                setattr(self, name, value)
                continue
            if f"_{name}" not in known:  # RLlib keeps some options under a private name
                self.settings_model.parse({name: value})  # raises, with a suggestion
            setattr(self, f"_{name}", value)
        return self

    def with_settings(self, settings: AlgorithmSettings) -> Self:
        """Take every value of `settings`, whatever the environment recommends."""
        return self.training(**settings.model_dump())

    def translate(self, name: str, value: Any) -> dict[str, Any]:
        """The settings that an attribute gives."""
        if name in self.rllib_names or name in self.settings_model.model_fields:
            return dict.fromkeys(self._settings_behind(name), value)
        return {}

    @property
    def settings(self) -> Any:
        """The checked `settings_model`: what was given, over the environment's values, over the defaults."""
        given: dict[str, Any] = {}
        for name, value in vars(self).items():
            given |= self.translate(name, value)
        values = self._over_recommended(given)
        return self.settings_model.parse(values | {"env_runners": self.num_env_runners})

    def validate(self) -> None:
        """Raise `InputError` for a bad setting, or for an option of RLlib's that the algorithm would ignore."""
        _ = self.settings  # reading them checks them
        accepted = self._setting_names() | self.honoured | self._added_by_subclasses()
        rllib_options.refuse_others(self, accepted | {"steps_per_iteration"}, self.hints)
        super().validate()
        if self.steps_per_iteration < 1:
            raise InputError("steps_per_iteration must be at least 1")

    def _added_by_subclasses(self) -> set[str]:
        return vars(type(self)()).keys() - vars(AlgorithmConfig()).keys()

    def freeze(self) -> None:
        """Fix the settings too, so that a checkpoint keeps them whatever later versions recommend."""
        if not self._is_frozen:
            self.create_env_on_local_worker = True
            for name, value in self.settings.model_dump(exclude={"env_runners"}).items():
                setattr(self, name, value)
        super().freeze()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The config that a checkpoint of any release stored."""
        config_type = state["class"]
        if "_unused" in state:  # version 1 stored RLlib's defaults under names that now stand for settings
            dropped = {"_unused", *config_type.rllib_names}
            state = {name: value for name, value in state.items() if name not in dropped}
            state |= config_type.settings_model.added_since_release
        config = config_type()
        for name, value in state.items():
            if name != "class":
                setattr(config, name, value)
        return config

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(self.module_type)

    def get_default_learner_class(self) -> type:
        return self.learner_type

    def build_learner_connector(self, *args: Any, **kwargs: Any) -> None:
        """None, since the learner is given batches and never episodes. RLlib's takes longer to make than the rest."""

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        """A module's `model_config`: the settings, and the seed of its first weights."""
        seed = secrets.randbits(62) if self.seed is None else self.seed
        return {**self.settings.model_dump(), "seed": seed}

    def get_evaluation_config_object(self) -> Any:
        """The config of RLlib's evaluation, which is greedy unless `evaluation_config` says otherwise."""
        config = super().get_evaluation_config_object()
        if config is None:
            return None
        if isinstance(self.evaluation_config, dict | None):
            overrides = self.evaluation_config or {}
            config.explore = overrides.get("explore", False)
        config.env_runner_cls = self.evaluation_runner_type()
        return config

    def evaluation_runner_type(self) -> type:
        """The env runner of RLlib's evaluation, which expects episodes."""
        return SingleAgentEnvRunner
