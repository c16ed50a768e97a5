"""The env runner of SAC and double DQN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.algorithms.deep.replay import ACTION
from jamlab.algorithms.runner import ArrayEnvRunner


class TransitionRunner(ArrayEnvRunner):
    """Steps one environment and returns replay rows."""

    def make_module(self) -> None:
        super().make_module()
        self.use_module(self.module)

    def use_module(self, module: Any) -> None:
        self.module = module
        self._policy: NetworkPolicy = module.numpy_policy()
        self._features, self._actions = module.sizes[0], module.sizes[-1]
        self._first_action = int(self.env.action_space.start)

    def sample(self, num_timesteps: int = 1, explore_probability: float = 0.0, **_: Any) -> NDArray[np.float32]:
        """Act at random with `explore_probability`, else by the policy: sampled if it is stochastic."""
        features, rng = self._features, self.rng
        rows = np.empty((num_timesteps, 2 * features + 3), np.float32)
        observation, total_reward, length = self.ongoing or (self.env.reset(seed=self.draw_seed())[0], 0.0, 0)
        for row in rows:
            row[:features] = observation.ravel()
            if explore_probability and rng.random() < explore_probability:
                action = int(rng.random() * self._actions)
            else:
                preferences = self._policy.outputs(row[:features])
                if self._policy.stochastic:  # the Gumbel-max way to sample a softmax
                    preferences = preferences + rng.gumbel(size=self._actions)
                action = int(preferences.argmax())
            observation, reward, terminated, truncated, _info = self.env.step(action + self._first_action)
            # A truncated episode keeps its real last observation and bootstraps from it.
            row[features:ACTION], row[ACTION:] = observation.ravel(), (action, reward, not terminated)
            total_reward, length = total_reward + reward, length + 1
            if terminated or truncated:
                self.record_episodes(1, total_reward, length)
                observation, total_reward, length = self.env.reset()[0], 0.0, 0
        self.ongoing = observation, total_reward, length
        return rows
