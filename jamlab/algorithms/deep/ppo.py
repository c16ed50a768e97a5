"""RLlib's own PPO, under jamlab's setting names."""

import math
from typing import Any, Self

import torch
from ray.rllib.algorithms import ppo

from jamlab.algorithms.base import SafeStart
from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.algorithms.deep.settings import PPOSettings
from jamlab.runtime.ray_session import guard_implicit_start

guard_implicit_start()


class PPO(SafeStart, ppo.PPO):
    @classmethod
    def get_default_config(cls) -> "PPOConfig":
        return PPOConfig()

    @property
    def updates(self) -> int:
        config = self.config
        return self.iteration * math.ceil(config.num_epochs * config.total_train_batch_size / config.minibatch_size)

    def export_policy(self) -> NetworkPolicy:
        module = self.get_module()
        dense = [
            layer
            for part in (module.encoder.actor_encoder, module.pi)
            for layer in part.modules()
            if isinstance(layer, torch.nn.Linear)
        ]
        return NetworkPolicy([(_copy(layer.weight), _copy(layer.bias)) for layer in dense], stochastic=True)


def _copy(weights: torch.Tensor) -> Any:
    return weights.detach().cpu().numpy().copy()


class PPOConfig(ppo.PPOConfig):
    """`training()` takes RLlib's names, as ever. `with_settings()` takes those of an experiment file."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or PPO)
        self.log_sys_usage = False
        self.with_settings(PPOSettings())

    def with_settings(self, settings: PPOSettings) -> Self:
        self.env_runners(num_env_runners=settings.env_runners)
        self.rl_module(
            model_config={"fcnet_hiddens": settings.hidden, "fcnet_activation": "relu", "vf_share_layers": False}
        )
        return self.training(
            gamma=settings.gamma,
            lr=settings.learning_rate,
            train_batch_size_per_learner=settings.rollout,
            minibatch_size=min(settings.batch_size, settings.rollout),
            num_epochs=settings.epochs,
            lambda_=settings.gae_lambda,
            clip_param=settings.clip,
            entropy_coeff=settings.entropy_bonus,
            # The paper's PPO is the clipped objective alone; RLlib adds a KL penalty and caps the value loss.
            use_kl_loss=False,
            kl_coeff=0.0,
            vf_clip_param=math.inf,
        )
