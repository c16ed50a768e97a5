"""Acting on a belief: each action is worth its value with the state in view, averaged over the belief.

This is the QMDP rule of Littman, Cassandra and Kaelbling (1995). It gives no credit for gathering information.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.filter import STARTED, SURVIVED, Filter, RadarModel
from jamlab.envs.mode_decision.values import HiddenChain
from jamlab.envs.policy import Policy

MAX_PLANNING_STEPS = 200


def qmdp_values(briefing: Briefing, model: RadarModel) -> NDArray[np.float64]:
    """Values by action and state, with a whole mission ahead, or `MAX_PLANNING_STEPS` of it."""
    chain = HiddenChain(briefing, model.transitions, model.start)
    values_by_step = chain.optimal_values(min(briefing.horizon, MAX_PLANNING_STEPS))
    return chain.action_values(values_by_step[1])


class QMDPPolicy(Policy):
    """Filters raw pulses under `model` and takes the best action. Call `begin` before each mission."""

    memoryless = False

    def __init__(self, briefing: Briefing, model: RadarModel) -> None:
        self.briefing = briefing
        self.model = model
        self.action_values = qmdp_values(briefing, model)
        self.begin(1)

    def begin(self, episodes: int = 1) -> None:
        """Start that many missions side by side, each from the model's first belief."""
        self.filter = Filter(self.briefing, self.model, episodes)
        self._actions = np.zeros(episodes, np.int64)
        self._events = np.full(episodes, STARTED)

    def act(self, observations: Any, rng: np.random.Generator | None = None, greedy: bool = True) -> NDArray[np.int64]:
        """Take in each mission's pulse, and return the best action under its new belief."""
        self.filter.update(np.ascontiguousarray(observations, np.float32), self._actions, self._events)
        self._events[:] = SURVIVED
        self._actions = (self.filter.beliefs @ self.action_values.T).argmax(axis=1)
        return self._actions.copy()
