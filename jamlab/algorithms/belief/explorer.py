"""Flying missions by posterior sampling: act as if one drawn set of tables were true, until the next draw."""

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
        self._briefing, self._seed = briefing, seed
        self._filter: Filter | None = None
        self._length, self._reward = -1, 0.0  # of the running mission; -1 until its first pulse
        self._resets = 0

    def redraw(self, posterior: Posterior, posterior_weight: float, rng: np.random.Generator) -> None:
        model = posterior.mean()
        self._filter = self._filter or Filter(self._briefing, model, 1)
        self._filter.use(model)
        drawn = replace(model, transitions=posterior.draw_transitions(posterior_weight, rng))
        self._action_values = qmdp_values(self._briefing, drawn)

    def fly(self, env: gymnasium.Env, count: int) -> tuple[Steps, list[tuple[float, int]]]:
        """`count` steps, and the observed return and length of each mission that ended."""
        assert self._filter is not None, "redraw comes first"
        most = 2 * count  # every step may follow a reset
        steps = Steps(np.empty((most, self._briefing.centres.shape[1]), np.float32), *np.zeros((2, most), np.int64))
        row, ended = 0, []
        for _ in range(count):
            if self._length < 0:
                steps.pulses[row], steps.events[row] = env.reset(seed=None if self._resets else self._seed)[0], STARTED
                self._filter.update(*steps.rows(row, row + 1))
                row, self._length, self._reward, self._resets = row + 1, 0, 0.0, self._resets + 1
            steps.actions[row] = action = int((self._action_values @ self._filter.beliefs[0]).argmax())
            steps.pulses[row], reward, terminated, truncated, _info = env.step(action)
            self._length, self._reward = self._length + 1, self._reward + reward_number(reward)
            ending = TIMED_OUT if self._length >= self._briefing.horizon else FAILED
            steps.events[row] = ending if terminated else SURVIVED
            if terminated or truncated:
                ended.append((self._reward, self._length))
                self._length = -1
            else:
                self._filter.update(*steps.rows(row, row + 1))
            row += 1
        return steps.rows(0, row), ended
