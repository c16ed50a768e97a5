"""Exact values by backward induction over the hidden chain."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.scenario import Scenario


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
