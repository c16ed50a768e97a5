"""Double DQN (van Hasselt, Guez and Silver, 2016) on the same sampling and replay path as SAC."""

import torch
from torch import Tensor

from jamlab.algorithms.deep.learner import Adam, ReplayLearner
from jamlab.algorithms.deep.networks import StackedNetworks
from jamlab.algorithms.deep.off_policy import OffPolicyAlgorithm, OffPolicyConfig
from jamlab.algorithms.deep.settings import DDQNSettings

ONLINE, TARGET = 0, 1


class DDQNModule(StackedNetworks):
    network_count, acting_network, stochastic = 2, ONLINE, False

    def setup(self) -> None:
        super().setup()
        self.weights[TARGET] = self.weights[ONLINE]


class DDQNLearner(ReplayLearner):
    networks_now, networks_after = slice(0, 1), slice(0, 2)
    curve_names = ("critic_loss",)

    def make_optimizers(self) -> list[Adam]:
        return [Adam(self.networks.weights[ONLINE], self.now.gradients[ONLINE], self.settings.learning_rate)]

    def learn(self, update: int) -> tuple[Tensor, tuple[float, ...]]:
        # The online network picks the next action and the target network values it.
        online, target = self.after.forward().unbind()
        next_value = target.gather(0, online.max(0, keepdim=True).indices)
        targets = torch.addcmul(self.rewards, self.continues, next_value, value=self.settings.gamma)
        errors, loss = self.fit_values(self.now.forward(), targets, self.now.output_gradients)
        self.now.backward()
        self.optimizers[0].step()
        if (update + 1) % self.settings.target_interval == 0:
            self.networks.weights[TARGET] = self.networks.weights[ONLINE]
        return errors, (loss,)


class DDQN(OffPolicyAlgorithm):
    @classmethod
    def get_default_config(cls) -> "DDQNConfig":
        return DDQNConfig()

    def explore_probability(self) -> float:
        return self.settings.explore_probability.at(self.updates)


class DDQNConfig(OffPolicyConfig):
    settings_model, algorithm_type, module_type, learner_type = DDQNSettings, DDQN, DDQNModule, DDQNLearner
