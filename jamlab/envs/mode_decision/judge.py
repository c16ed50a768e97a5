"""Exact scores for the mode-decision environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.judge import Judge
from jamlab.envs.mode_decision.exact import HiddenChain
from jamlab.envs.mode_decision.pulses import Pulses
from jamlab.envs.mode_decision.recogniser import DISCARDED, fit_recogniser, recognise
from jamlab.envs.mode_decision.scenario import ModeDecisionOptions
from jamlab.envs.policy import FixedPolicy, Policy

QUICK_PULSES, FINAL_PULSES = 512, 8192  # per state


class ModeDecisionJudge(Judge):
    """A policy without memory is valued through its mean action probabilities in each state."""

    quick_episodes, final_episodes = 128, 2048

    def __init__(self, env_id: str, options: Mapping[str, Any]) -> None:
        super().__init__(env_id, options)
        self.settings = ModeDecisionOptions.parse(options)
        self.scenario = self.settings.scenario
        self.chain = HiddenChain(self.scenario)
        self.pulses = Pulses(self.scenario, self.settings.noise)
        self.optimum_is_upper_bound = self.settings.noise > 0 or self.scenario.dropped_pulses > 0
        self._observations = self.pulses.quasi_random(FINAL_PULSES)

    def optimal_return(self) -> float:
        return self.chain.optimal_return()

    def score(self, policy: Policy, greedy: bool = True, final: bool = True) -> dict[str, float]:
        if not policy.memoryless:
            return super().score(policy, greedy, final)
        return self.chain.value(self.action_shares(policy, greedy, final))

    def action_shares(self, policy: Policy, greedy: bool = True, final: bool = True) -> NDArray[np.float64]:
        """How often a policy without memory takes each action in each state."""
        observations = self._observations[:, : FINAL_PULSES if final else QUICK_PULSES]
        shares = np.array([policy.probabilities(rows, greedy).mean(axis=0, dtype=float) for rows in observations])
        if dropped := self.scenario.dropped_pulses:
            shares = (1 - dropped) * shares + dropped * policy.probabilities(np.zeros_like(observations[0, :1]), greedy)
        return shares / shares.sum(axis=1, keepdims=True)

    def baseline_policies(self) -> dict[str, Policy]:
        constants = np.eye(len(self.scenario.actions))
        states = len(self.scenario.states)
        best = max(constants, key=lambda row: self.chain.value(np.tile(row, (states, 1)))["return"])
        return {
            "random": FixedPolicy(constants.mean(axis=0)),
            "best-constant": FixedPolicy(best),
            "trust-recogniser": _TrustRecogniser(self.pulses, constants[self._best_actions()]),
        }

    def facts(self) -> dict[str, float]:
        """How well the recogniser does on pulses that it was not fitted on, all states equally often."""
        states, count, parameters = self._observations.shape
        planes, pulses = fit_recogniser(self.pulses), self._observations.reshape(-1, parameters)
        right = recognise(planes, pulses, states, 0.0) == np.repeat(np.arange(states), count)
        kept = recognise(planes, pulses, states, self.settings.threshold or 0.0) != DISCARDED
        facts = {"recognition_accuracy": float(right.mean()), "recognitions_kept": float(kept.mean())}
        return facts | ({"kept_accuracy": float(right[kept].mean())} if kept.any() else {})

    def describe(self, policy: Policy) -> list[dict[str, Any]]:
        if not policy.memoryless:
            return []
        actions = self.scenario.actions
        return [
            {"state": state, "usual action": actions[row.argmax()], "share": row.max(), "best action": actions[best]}
            for state, row, best in zip(
                self.scenario.states, self.action_shares(policy), self._best_actions(), strict=True
            )
        ]

    def _best_actions(self) -> NDArray[np.int64]:
        return self.chain.optimal_action_values().argmax(axis=0)


class _TrustRecogniser(Policy):
    """Takes the recognised state for the true one, and plays that state's best action."""

    def __init__(self, pulses: Pulses, choices: NDArray[np.float64]) -> None:
        self._planes, self._choices = fit_recogniser(pulses), choices

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.float64]:
        return self._choices[recognise(self._planes, observations, len(self._choices), 0.0)]
