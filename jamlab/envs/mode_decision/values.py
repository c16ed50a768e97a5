"""What a policy is worth on the radar's hidden chain of states.

The chain is small, so backward induction gives the optimum, and a matrix power gives the value of fixed action
probabilities. A policy with memory, or behind the filter, has no such closed form and is simulated. The optimal values
then make a control variate, which takes most of the chance out of the simulated returns.
"""

from typing import Any, Self

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.scenario import Scenario
from jamlab.envs.rollout import Episodes


class HiddenChain:
    """The decision problem as it would be with the radar's state in view."""

    def __init__(self, briefing: Briefing, transitions: NDArray[np.float64], start: NDArray[np.float64]) -> None:
        self.briefing = briefing
        self.start = start
        rewards = briefing.process_rewards.copy()
        rewards[-1, -1] += briefing.failure_reward  # equation 4: staying in the last state is failure
        self.expected_rewards = (transitions * rewards).sum(axis=2)  # by action and state
        self.surviving = transitions.copy()  # the transitions that do not end the mission
        self.surviving[:, -1, -1] = 0

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        """The scenario's true chain."""
        return cls(Briefing.of(scenario), scenario.transition_table(), scenario.start_distribution())

    def action_values(self, next_values: NDArray[np.float64]) -> NDArray[np.float64]:
        """By action and state, given each state's value one step later."""
        return self.expected_rewards + self.surviving @ next_values

    def optimal_values(self, steps: int | None = None) -> NDArray[np.float64]:
        """By steps taken and state, for an agent that sees both. The last row is the reward for success."""
        if steps is None:
            steps = self.briefing.horizon
        values = np.full((steps + 1, len(self.start)), self.briefing.success_reward)
        for step in reversed(range(steps)):
            self.action_values(values[step + 1]).max(axis=0, out=values[step])
        return values

    def value(self, action_probabilities: NDArray[np.floating]) -> dict[str, float]:
        """Return, success rate and episode length under fixed action probabilities, by state and action."""
        # One step is linear in (occupancy, return so far, steps so far), so a mission is a matrix power.
        states = len(self.start)
        return_column = states
        length_column = states + 1
        step = np.eye(states + 2)
        step[:states, :states] = np.einsum("sa,ast->st", action_probabilities, self.surviving)
        step[:states, return_column] = np.einsum("sa,as->s", action_probabilities, self.expected_rewards)
        step[:states, length_column] = 1
        mission = np.linalg.matrix_power(step, self.briefing.horizon)
        *occupancy, collected, length = self.start @ mission[:states]
        success = min(float(sum(occupancy)), 1.0)  # whatever is still in some state has survived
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
        self._chain = chain
        self._values = optimal_values

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        """Start the missions and their record. The first term is the luck of the starting state."""
        observations, info = self.env.reset(**arguments)
        self._states = info["state"]
        self._step = 0
        self._running = np.ones(self.num_envs, bool)
        self.control = self._values[0, self._states] - self._chain.start @ self._values[0]
        self.choices = np.zeros(self._chain.expected_rewards.T.shape)  # by state and action
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Take a step, and add its luck to the variate of each mission that is still running."""
        observations, rewards, ended, truncated, info = self.env.step(actions)
        self._step += 1
        next_values = self._values[self._step]
        expected = self._chain.action_values(next_values)[actions, self._states]
        realised = info["true_reward"] + np.where(ended, 0.0, next_values[info["state"]])
        self.control += np.where(self._running, realised - expected, 0.0)
        np.add.at(self.choices, (self._states, actions), self._running)
        self._states = info["state"]
        self._running &= ~ended
        return observations, rewards, ended, truncated, info

    def reduce_variance(self, episodes: Episodes) -> Episodes:
        """The returns less their regression on the control variate: the same expectation, and less spread."""
        return Episodes(less_regression(episodes.returns, self.control), episodes.lengths, episodes.successes)


def less_regression(returns: NDArray[np.float64], control: NDArray[np.float64]) -> NDArray[np.float64]:
    """`returns` less their regression on a `control` of the same shape, whose expectation is zero."""
    (variance, covariance), _ = np.cov(control.ravel(), returns.ravel())
    slope = covariance / variance if variance > 1e-12 else 0.0
    return returns - slope * control
