"""Exact values by backward induction over the hidden chain."""

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.scenario import Scenario


class HiddenChain:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.start = scenario.start_distribution()
        transitions = scenario.transition_table()
        rewards = scenario.process_rewards()
        rewards[-1, -1] += scenario.rewards.failure
        self.expected_rewards = (transitions * rewards).sum(axis=2)  # by action and state
        self.surviving = transitions.copy()  # the transitions that do not end the mission
        self.surviving[:, -1, -1] = 0

    def optimal_action_values(self) -> NDArray[np.float64]:
        """By action and state, at the first step, for an agent that sees the state and the clock."""
        values = np.full(len(self.start), self.scenario.rewards.success)
        for _ in range(self.scenario.horizon):
            action_values = self.expected_rewards + self.surviving @ values
            values = action_values.max(axis=0)
        return action_values

    def optimal_return(self) -> float:
        return float(self.start @ self.optimal_action_values().max(axis=0))

    def value(self, action_probabilities: NDArray[np.floating]) -> dict[str, float]:
        """Return, success rate and episode length under fixed action probabilities, by state and action."""
        states = len(self.start)
        # One step is linear in (occupancy, return so far, steps so far), so a mission is a matrix power.
        step = np.eye(states + 2)
        step[:states, :states] = np.einsum("sa,ast->st", action_probabilities, self.surviving)
        step[:states, -2] = np.einsum("sa,as->s", action_probabilities, self.expected_rewards)
        step[:states, -1] = 1
        *occupancy, collected, length = self.start @ np.linalg.matrix_power(step, self.scenario.horizon)[:states]
        success = float(sum(occupancy))
        return {
            "return": float(collected + success * self.scenario.rewards.success),
            "success": success,
            "episode_length": float(length),
        }
