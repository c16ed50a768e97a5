"""The baseline `thompson`: a contextual bandit, which learns as it flies and plans nothing.

It is Thompson sampling (Thompson, 1933) with the recognised state as the context. Each run has its own table of
counts and sums of rewards, by state and action.
"""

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

    memoryless = False
    reads_rewards = True
    learns = True

    def __init__(self, briefing: Briefing, planes: NDArray[np.float64]) -> None:
        self._briefing = briefing
        self._planes = planes
        self._reward_spread = float(briefing.process_rewards.std())
        if self._reward_spread == 0:
            self._reward_spread = 1.0  # draws must still differ, or the first action would always win
        self.begin_run()
        self.begin()

    def begin_run(self, seed: int = 0) -> None:
        """Forget all that was learned."""
        self._rng = np.random.default_rng([seed, 2])
        self._counts = np.zeros(0)  # `begin` makes the tables, once it knows the number of runs

    def begin(self, episodes: int = 1) -> None:
        """Start the next mission of each run."""
        if len(self._counts) != episodes:
            shape = (episodes, len(self._briefing.states), len(self._briefing.actions))
            self._counts = np.zeros(shape)
            self._sums = np.zeros(shape)
        self._running = np.ones(episodes, bool)
        self._step = 0

    def act(self, observations: Any, rng: np.random.Generator | None = None, greedy: bool = True) -> NDArray[np.int64]:
        """The action with the largest draw. It uses its own generator, and is never greedy."""
        pulses = np.asarray(observations, np.float32)
        states = recognise(self._planes, pulses, len(self._briefing.states), 0.0)
        runs = np.arange(len(states))
        counts = self._counts[runs, states] + 1  # the prior counts as one reward of 0
        means = self._sums[runs, states] / counts
        draws = self._rng.normal(means, self._reward_spread / np.sqrt(counts))
        actions = draws.argmax(axis=1)
        self._last_states = states
        self._last_actions = actions
        self._step += 1
        return actions.copy()

    def rewarded(self, rewards: Any) -> None:
        """Credit each run's reward to its last action."""
        if self._step >= self._briefing.horizon:
            return  # this step brings the reward for success
        process_rewards = self._briefing.process_rewards
        clipped = np.clip(rewards, process_rewards.min(), process_rewards.max())
        runs = np.flatnonzero(self._running)
        pulled = (runs, self._last_states[runs], self._last_actions[runs])
        self._counts[runs] *= 1 - 1 / MEMORY
        self._counts[pulled] += 1
        self._sums[runs] *= 1 - 1 / MEMORY
        self._sums[pulled] += np.broadcast_to(clipped, self._running.shape)[runs]

    def ended(self, terminated: Any, truncated: Any = False) -> None:
        """Stop learning in the runs whose mission is over."""
        self._running &= ~np.logical_or(terminated, truncated)
