"""The baseline `thompson`: a contextual bandit, which learns as it flies and plans nothing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.recogniser import recognise
from jamlab.envs.policy import Policy

MEMORY = 2000  # steps over which old rewards fade, so that it can follow a change


class ThompsonBandit(Policy):
    """Draws each action's mean reward in the recognised state from a normal posterior, and takes the best.

    It starts from nothing, and reads the rewards that any learner gets. It leaves out the reward for success, which
    the last action did not earn, and clips that for failure to the range of the others, which it would drown.
    """

    memoryless, reads_rewards, learns = False, True, True

    def __init__(self, briefing: Briefing, planes: NDArray[np.float64]) -> None:
        self._briefing, self._planes = briefing, planes
        self._spread = float(briefing.process_rewards.std()) or 1.0
        self.begin_run()
        self.begin()

    def begin_run(self, seed: int = 0) -> None:
        self._rng, self._counts = np.random.default_rng([seed, 2]), np.zeros(0)

    def begin(self, episodes: int = 1) -> None:
        if len(self._counts) != episodes:
            self._counts, self._sums = np.zeros((2, episodes, len(self._briefing.states), len(self._briefing.actions)))
        self._running, self._step = np.ones(episodes, bool), 0

    def act(self, observations: Any, rng: np.random.Generator | None = None, greedy: bool = True) -> NDArray[np.int64]:
        states = recognise(self._planes, np.asarray(observations, np.float32), len(self._briefing.states), 0.0)
        place = np.arange(len(states)), states
        counts = self._counts[place] + 1
        drawn = self._rng.normal(self._sums[place] / counts, self._spread / np.sqrt(counts))
        self._pulled, self._step = (*place, drawn.argmax(axis=1)), self._step + 1
        return self._pulled[2].copy()

    def rewarded(self, rewards: Any) -> None:
        counted, process = self._running * (self._step < self._briefing.horizon), self._briefing.process_rewards
        for table, added in ((self._counts, 1), (self._sums, np.clip(rewards, process.min(), process.max()))):
            table[counted] *= 1 - 1 / MEMORY
            table[self._pulled] += counted * added

    def ended(self, terminated: Any, truncated: Any = False) -> None:
        self._running &= ~np.logical_or(terminated, truncated)
