"""What an agent is told before its first mission. Filters and learners get this, and never the scenario."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jamlab.envs.mode_decision.pulses import Pulses
from jamlab.envs.mode_decision.scenario import Scenario


@dataclass(frozen=True, eq=False)
class Briefing:
    """Names, pulse ranges and the reward rule. It holds no transition table, start or noise level."""

    states: list[str]
    actions: list[str]
    centres: NDArray[np.float64]  # by state and parameter, as in `Pulses`
    half_widths: NDArray[np.float64]
    process_rewards: NDArray[np.float64]  # by state and next state
    success_reward: float
    failure_reward: float
    horizon: int

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        """The part of a scenario that an agent may know."""
        clean = Pulses(scenario, 0.0)
        return cls(
            states=scenario.states,
            actions=scenario.actions,
            centres=clean.briefed_centres,
            half_widths=clean.half_widths,
            process_rewards=scenario.process_rewards(),
            success_reward=scenario.rewards.success,
            failure_reward=scenario.rewards.failure,
            horizon=scenario.horizon,
        )


class BriefedBox(spaces.Box):
    """An observation space that carries the briefing, since spaces are all that an RLlib module is built from."""

    def __init__(self, low: float, high: float, size: int, briefing: Briefing) -> None:
        super().__init__(low, high, (size,), np.float32)
        self.briefing = briefing
