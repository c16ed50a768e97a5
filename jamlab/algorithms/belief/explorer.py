"""Flying missions by posterior sampling: act as if one drawn set of tables were true, until the next draw.

The method is that of Strens, "A Bayesian Framework for Reinforcement Learning" (2000). The drawn tables give the action
values. The belief over the radar's state is filtered with the posterior's mean.
"""

from dataclasses import replace

import gymnasium
import numpy as np

from jamlab.algorithms.belief.estimator import Steps
from jamlab.algorithms.belief.posterior import Posterior
from jamlab.algorithms.belief.smoothing import TIMED_OUT
from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.filter import FAILED, STARTED, SURVIVED, Filter
from jamlab.envs.mode_decision.qmdp import qmdp_values
from jamlab.envs.rewards import reward_number


class Explorer:
    """Reads pulses and endings from the environment. Rewards are only added up, and `info` is never read."""

    def __init__(self, briefing: Briefing, seed: int) -> None:
        self._briefing = briefing
        self._seed = seed
        self._filter: Filter | None = None
        self._length = -1  # of the running mission; -1 until its first pulse
        self._reward = 0.0
        self._resets = 0

    def redraw(self, posterior: Posterior, posterior_weight: float, rng: np.random.Generator) -> None:
        """Draw new tables to act by. The belief in the running mission stays."""
        model = posterior.mean()
        if self._filter is None:
            self._filter = Filter(self._briefing, model, 1)
        self._filter.use(model)
        drawn = replace(model, transitions=posterior.draw_transitions(posterior_weight, rng))
        self._action_values = qmdp_values(self._briefing, drawn)

    def fly(self, env: gymnasium.Env, count: int) -> tuple[Steps, list[tuple[float, int]]]:
        """`count` steps, and the observed return and length of each mission that ended."""
        assert self._filter is not None, "redraw comes first"
        most = 2 * count  # every step may follow a reset
        steps = Steps(
            pulses=np.empty((most, self._briefing.centres.shape[1]), np.float32),
            actions=np.zeros(most, np.int64),
            events=np.zeros(most, np.int64),
        )
        row = 0
        ended = []
        for _ in range(count):
            if self._length < 0:
                steps.pulses[row] = self._start_mission(env)
                steps.events[row] = STARTED
                self._filter.update(*steps.rows(row, row + 1))
                row += 1

            action = int((self._action_values @ self._filter.beliefs[0]).argmax())
            steps.actions[row] = action
            steps.pulses[row], reward, terminated, truncated, _info = env.step(action)
            self._length += 1
            self._reward += reward_number(reward)
            steps.events[row] = self._event(terminated)
            if terminated or truncated:
                ended.append((self._reward, self._length))
                self._length = -1
            else:
                self._filter.update(*steps.rows(row, row + 1))
            row += 1
        return steps.rows(0, row), ended

    def _start_mission(self, env: gymnasium.Env) -> np.ndarray:
        """Returns its first pulse. Only the first mission is seeded."""
        pulse, _ = env.reset(seed=None if self._resets else self._seed)
        self._length = 0
        self._reward = 0.0
        self._resets += 1
        return pulse

    def _event(self, terminated: bool) -> int:
        if not terminated:
            return SURVIVED
        return TIMED_OUT if self._length >= self._briefing.horizon else FAILED
