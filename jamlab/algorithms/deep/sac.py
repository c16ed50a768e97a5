"""Discrete soft actor-critic, with uniform, prioritized or alpha-decay prioritized replay.

Equations are those of the SAC-ADPER paper, with expectations over all actions in place of sampled ones.
Unlike its Algorithm 3, the actor's gradient uses the critics as they were before this update, which saves
a pass through both.
"""

import math
from typing import ClassVar

import torch
from torch import Tensor

from jamlab.algorithms.deep.learner import Adam, ReplayLearner
from jamlab.algorithms.deep.networks import StackedNetworks
from jamlab.algorithms.deep.off_policy import OffPolicyAlgorithm, OffPolicyConfig
from jamlab.algorithms.deep.settings import SACADPERSettings, SACPERSettings, SACSettings
from jamlab.algorithms.settings import AlgorithmSettings

# The actor sits in the middle, so that it is run with the critics on one batch and with the targets on the other.
CRITICS, ACTOR, TARGETS = slice(0, 2), 2, slice(3, 5)


class SACModule(StackedNetworks):
    network_count, acting_network, stochastic = 5, ACTOR, True

    def setup(self) -> None:
        super().setup()
        self.weights[TARGETS] = self.weights[CRITICS]
        self.register_buffer("log_temperature", torch.tensor([math.log(self.model_config["entropy_temperature"])]))


class SACLearner(ReplayLearner):
    networks_now, networks_after = slice(0, 3), slice(2, 5)
    curve_names = ("critic_loss", "actor_loss", "entropy", "entropy_temperature")

    def make_optimizers(self) -> list[Adam]:
        weights, gradients, settings = self.networks.weights, self.now.gradients, self.settings
        self._log_temperature = self.networks.log_temperature
        self._temperature_gradient = torch.zeros_like(self._log_temperature)
        # Views are made once: slicing a tensor takes as long as a small operation.
        self._critics, self._targets = weights[CRITICS], weights[TARGETS]
        self._outputs = (*self.now.outputs, self.now.outputs[CRITICS], *self.after.outputs)
        self._output_gradients = self.now.output_gradients[CRITICS], self.now.output_gradients[ACTOR]
        return [
            Adam(weights[CRITICS], gradients[CRITICS], settings.critic_learning_rate),
            Adam(weights[ACTOR], gradients[ACTOR], settings.actor_learning_rate),
            Adam(self._log_temperature, self._temperature_gradient, settings.temperature_learning_rate),
        ]

    def learn(self, update: int) -> tuple[Tensor, tuple[float, ...]]:
        settings, temperature = self.settings, self._log_temperature.exp().item()
        first, second, logits, both, next_logits, first_target, second_target = self._outputs
        critic_gradients, actor_gradients = self._output_gradients

        # Equation 13: the soft value of the next state
        self.after.forward()
        next_log_policy = next_logits.log_softmax(0)
        soft_values = torch.minimum(first_target, second_target).sub_(next_log_policy, alpha=temperature)
        next_value = soft_values.mul_(next_log_policy.exp_()).sum(0)
        targets = torch.addcmul(self.rewards, self.continues, next_value, value=settings.gamma)

        # Equation 12: the critics
        self.now.forward()
        errors, critic_loss = self.fit_values(both, targets, critic_gradients)

        # Equation 14: the actor. The gradient for a logit is its probability times its cost above the mean.
        log_policy = logits.log_softmax(0)
        policy = log_policy.exp()
        gains = torch.minimum(first, second).sub_(log_policy, alpha=temperature)
        mean_gain = (policy * gains).sum(0)
        torch.mul(gains.sub_(mean_gain), policy, out=actor_gradients).mul_(-1 / settings.batch_size)

        # Equation 16: the temperature, learned as its logarithm
        entropy = -log_policy.mul_(policy).sum().item() / settings.batch_size
        self._temperature_gradient.fill_(temperature * (entropy - settings.target_entropy))

        self.now.backward()
        for optimizer in self.optimizers:
            optimizer.step()
        self._targets.lerp_(self._critics, settings.tau)
        return errors, (critic_loss, -mean_gain.sum().item() / settings.batch_size, entropy, temperature)


class SAC(OffPolicyAlgorithm):
    @classmethod
    def get_default_config(cls) -> "SACConfig":
        return SACConfig()


class SACPER(SAC):
    @classmethod
    def get_default_config(cls) -> "SACConfig":
        return SACPERConfig()


class SACADPER(SAC):
    @classmethod
    def get_default_config(cls) -> "SACConfig":
        return SACADPERConfig()


class SACConfig(OffPolicyConfig):
    settings_model: ClassVar[type[AlgorithmSettings]] = SACSettings
    algorithm_type: ClassVar[type] = SAC
    module_type, learner_type = SACModule, SACLearner


class SACPERConfig(SACConfig):
    settings_model, algorithm_type = SACPERSettings, SACPER


class SACADPERConfig(SACConfig):
    settings_model, algorithm_type = SACADPERSettings, SACADPER
