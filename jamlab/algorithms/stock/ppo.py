"""RLlib's own PPO, under jamlab's setting names."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from ray.rllib.algorithms import ppo
from ray.rllib.core.rl_module import RLModuleSpec

from jamlab.algorithms.stock.algorithm import StockAlgorithm
from jamlab.algorithms.stock.masking import MaskedModule
from jamlab.algorithms.stock.ppo_settings import PPOSettings
from jamlab.algorithms.stock.runner import StockRunner
from jamlab.envs import with_good_settings
from jamlab.runtime.ray_session import guard_implicit_start

guard_implicit_start()

# Each setting, and the attribute of RLlib's config that holds it
_ATTRIBUTES = {
    "hidden": "hidden",
    "activation": "activation",
    "history": "history",
    "env_runners": "num_env_runners",
    "gamma": "gamma",
    "learning_rate": "lr",
    "rollout": "_train_batch_size_per_learner",
    "batch_size": "minibatch_size",
    "epochs": "num_epochs",
    "gae_lambda": "lambda_",
    "clip": "clip_param",
    "entropy_bonus": "entropy_coeff",
}


class PPO(StockAlgorithm, ppo.PPO):
    """RLlib's PPO. Its checkpoints also hold the environments and the random generators, so it resumes exactly."""

    @classmethod
    def get_default_config(cls) -> "PPOConfig":
        return PPOConfig()

    @property
    def updates(self) -> int:
        config = self.config
        return self.iteration * math.ceil(config.num_epochs * config.total_train_batch_size / config.minibatch_size)


class PPOConfig(ppo.PPOConfig):
    """`training()` takes RLlib's names, and `history`. `with_settings()` takes those of an experiment file.

    What was not given has the value that the environment's evaluator recommends, or else that of `PPOSettings`.

    Args:
        algo_class: A subclass of `PPO`.
    """

    # The names of an experiment file work as attributes too, so that a subclass is set up as `ppo` is.
    aliases: ClassVar[dict[str, str]] = {
        name: to for name, to in _ATTRIBUTES.items() if name not in (to, "env_runners")
    }

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or PPO)
        self.env_runner_cls, self.log_sys_usage = StockRunner, False
        # The paper's PPO is the clipped objective alone; RLlib adds a KL penalty and caps the value loss.
        self.use_kl_loss, self.kl_coeff, self.vf_clip_param = False, 0.0, math.inf
        self._given: list[str] = []
        self._recommend()

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, self.aliases.get(name, name))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name := self.aliases.get(name, name), value)
        if "_given" in vars(self):
            if name in _ATTRIBUTES.values() and name not in self._given:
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
        for name, value in _attributes(settings).items():
            setattr(self, name, value)
        return self

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        """RLlib's default network, which here also obeys action masks."""
        return RLModuleSpec(MaskedModule)

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        return super()._model_config_auto_includes | {"fcnet_hiddens": self.hidden, "fcnet_activation": self.activation}

    def _recommend(self) -> None:
        good = {}
        if isinstance(self.env, str) and isinstance(self.env_config, Mapping):
            good = with_good_settings(self.env, self.env_config, "ppo", {})
        recommended = _attributes(PPOSettings.parse(good))
        self.__dict__.update({name: value for name, value in recommended.items() if name not in self._given})


def _attributes(settings: PPOSettings) -> dict[str, Any]:
    values = settings.model_dump() | {"batch_size": min(settings.batch_size, settings.rollout)}
    return {_ATTRIBUTES.get(name, name): value for name, value in values.items()}
