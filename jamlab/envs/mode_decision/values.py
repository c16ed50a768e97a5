"""Exact values by backward induction over the hidden chain.

Simulated missions, for policies whose value has no closed form: those with memory, or behind the filter.
"""

from typing import Any, Self

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.scenario import Scenario
from jamlab.envs.rollout import Episodes


class HiddenChain:
    def __init__(self, briefing: Briefing, transitions: NDArray[np.float64], start: NDArray[np.float64]) -> None:
        self.briefing, self.start = briefing, start
        rewards = briefing.process_rewards.copy()
        rewards[-1, -1] += briefing.failure_reward
        self.expected_rewards = (transitions * rewards).sum(axis=2)  # by action and state
        self.surviving = transitions.copy()  # the transitions that do not end the mission
        self.surviving[:, -1, -1] = 0

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        return cls(Briefing.of(scenario), scenario.transition_table(), scenario.start_distribution())

    def action_values(self, next_values: NDArray[np.float64]) -> NDArray[np.float64]:
        """By action and state, given each state's value one step later."""
        return self.expected_rewards + self.surviving @ next_values

    def optimal_values(self, steps: int | None = None) -> NDArray[np.float64]:
        """By steps taken and state, for an agent that sees both. The last row is the reward for success."""
        values = np.full(((steps or self.briefing.horizon) + 1, len(self.start)), self.briefing.success_reward)
        for step in range(len(values) - 2, -1, -1):
            self.action_values(values[step + 1]).max(axis=0, out=values[step])
        return values

    def value(self, action_probabilities: NDArray[np.floating]) -> dict[str, float]:
        """Return, success rate and episode length under fixed action probabilities, by state and action."""
        states = len(self.start)
        # One step is linear in (occupancy, return so far, steps so far), so a mission is a matrix power.
        step = np.eye(states + 2)
        step[:states, :states] = np.einsum("sa,ast->st", action_probabilities, self.surviving)
        step[:states, -2] = np.einsum("sa,as->s", action_probabilities, self.expected_rewards)
        step[:states, -1] = 1
        *occupancy, collected, length = self.start @ np.linalg.matrix_power(step, self.briefing.horizon)[:states]
        success = min(float(sum(occupancy)), 1.0)
        return {
            "return": float(collected + success * self.briefing.success_reward),
            "success": success,
            "episode_length": float(length),
        }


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
