"""RLlib's own PPO, under jamlab's setting names.

The method is that of Schulman et al., "Proximal Policy Optimization Algorithms" (2017). RLlib reads its settings from
its own attributes, so the config keeps them there, and fills those that were not given anew whenever the
environment changes.
"""

import math
from typing import Any, ClassVar, Self

from ray.rllib.algorithms import ppo
from ray.rllib.core.rl_module import RLModuleSpec

from jamlab.algorithms.config import NamedSettings
from jamlab.algorithms.stock.algorithm import StockAlgorithm
from jamlab.algorithms.stock.masking import MaskedModule
from jamlab.algorithms.stock.ppo_settings import PPOSettings
from jamlab.algorithms.stock.runner import StockRunner


class PPO(StockAlgorithm, ppo.PPO):
    """RLlib's PPO. Its checkpoints also hold the environments and the random generators, so it resumes exactly."""

    @classmethod
    def get_default_config(cls) -> "PPOConfig":
        return PPOConfig()

    @property
    def updates(self) -> int:
        """The gradient steps so far."""
        samples_per_iteration = self.config.num_epochs * self.config.total_train_batch_size
        return self.iteration * math.ceil(samples_per_iteration / self.config.minibatch_size)


class PPOConfig(NamedSettings, ppo.PPOConfig):
    """`training()` takes RLlib's names, and `history`. `with_settings()` takes those of an experiment file.

    What was not given has the value that the environment's evaluator recommends, or else that of `PPOSettings`.

    Args:
        algo_class: A subclass of `PPO`.
    """

    algorithm_id = "ppo"
    rllib_names: ClassVar[dict[str, tuple[str, ...]]] = {
        "lr": ("learning_rate",),
        "_train_batch_size_per_learner": ("rollout",),
        "minibatch_size": ("batch_size",),
        "num_epochs": ("epochs",),
        "lambda_": ("gae_lambda",),
        "clip_param": ("clip",),
        "entropy_coeff": ("entropy_bonus",),
    }
    # The names of an experiment file work as attributes too, so that a subclass is set up as `ppo` is.
    aliases: ClassVar[dict[str, str]] = {setting: attribute for attribute, (setting,) in rllib_names.items()}

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or PPO)
        self.env_runner_cls = StockRunner
        self.log_sys_usage = False
        # The paper's PPO is the clipped objective alone; RLlib adds a KL penalty and caps the value loss.
        self.use_kl_loss = False
        self.kl_coeff = 0.0
        self.vf_clip_param = math.inf
        self._given: list[str] = []  # the attributes that the user has set
        self._recommend()

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, self.aliases.get(name, name))

    def __setattr__(self, name: str, value: Any) -> None:
        name = self.aliases.get(name, name)
        super().__setattr__(name, value)
        if "_given" not in vars(self):  # RLlib is still setting its own defaults
            return
        [setting] = self._settings_behind(name)
        is_setting = setting in PPOSettings.model_fields or name == "num_env_runners"
        if is_setting and name not in self._given:
            self.__dict__["_given"] = [*self._given, name]
        elif name in ("env", "env_config"):
            self._recommend()

    def environment(self, *args: Any, **kwargs: Any) -> Self:
        """As in RLlib.

        Args:
            *args: RLlib's arguments.
            **kwargs: RLlib's arguments.
        """
        super().environment(*args, **kwargs)
        self._recommend()
        return self

    def training(self, *, history: int | None = None, **kwargs: Any) -> Self:
        """As in RLlib.

        Args:
            history: How many earlier observations and actions the network is also given.
            **kwargs: RLlib's arguments.
        """
        if history is not None:
            self.history = PPOSettings.parse({"history": history}).history
        return super().training(**kwargs)

    def with_settings(self, settings: PPOSettings) -> Self:
        """Take every value of `settings`, whatever the environment recommends.

        Args:
            settings: The settings under the names of an experiment file.
        """
        for name, value in self._as_attributes(settings).items():
            setattr(self, name, value)
        return self

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        """RLlib's default network, which here also obeys action masks."""
        return RLModuleSpec(MaskedModule)

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        return super()._model_config_auto_includes | {"fcnet_hiddens": self.hidden, "fcnet_activation": self.activation}

    def _recommend(self) -> None:
        recommended = PPOSettings.parse(self._over_recommended({}))
        for name, value in self._as_attributes(recommended).items():
            if name not in self._given:
                self.__dict__[name] = value  # `setattr` would count it as given

    def _as_attributes(self, settings: PPOSettings) -> dict[str, Any]:
        values = settings.model_dump()
        values["batch_size"] = min(settings.batch_size, settings.rollout)
        attributes = self.aliases | {"env_runners": "num_env_runners"}
        return {attributes.get(name, name): value for name, value in values.items()}
