"""Simulated missions, for policies whose value has no closed form: those with memory, or behind the filter."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from jamlab.envs.mode_decision.exact import HiddenChain
from jamlab.envs.rollout import Episodes


class ControlVariate(VectorWrapper):
    """Records the first mission of each environment: the actions taken in each state, and a control variate.

    The variate sums, over a mission, the reward and optimal value of each move less their expectation. Its mean is
    zero under any policy, and it is strongly correlated with the return.
    """

    def __init__(self, envs: VectorEnv, chain: HiddenChain, optimal_values: NDArray[np.float64]) -> None:
        super().__init__(envs)
        self._chain, self._values = chain, optimal_values

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset(**arguments)
        self._states, self._step, self._running = info["state"], 0, np.ones(self.num_envs, bool)
        self.control = self._values[0, self._states] - self._chain.start @ self._values[0]
        self.choices = np.zeros(self._chain.expected_rewards.T.shape)  # by state and action
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        _, _, ended, _, info = result = self.env.step(actions)
        self._step += 1
        later = self._values[self._step]
        expected = self._chain.action_values(later)[actions, self._states]
        self.control += self._running * (info["true_reward"] + ~ended * later[info["state"]] - expected)
        np.add.at(self.choices, (self._states, actions), self._running)
        self._states, self._running = info["state"], self._running & ~ended
        return result

    def reduce_variance(self, episodes: Episodes) -> Episodes:
        """The returns less their regression on the control variate: the same expectation, and less spread."""
        return Episodes(less_regression(episodes.returns, self.control), episodes.lengths, episodes.successes)


def less_regression(returns: NDArray[np.float64], control: NDArray[np.float64]) -> NDArray[np.float64]:
    """`returns` less their regression on a `control` of the same shape, whose expectation is zero."""
    (variance, covariance), _ = np.cov(control.ravel(), returns.ravel())
    return returns - (covariance / variance if variance > 1e-12 else 0.0) * control
