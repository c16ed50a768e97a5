"""The env runner of the algorithms that learn from replay.

It turns steps straight into replay rows, which `columns.py` lays out. A row spans `n_step` steps, or fewer at an
episode's end, so each environment keeps its latest steps until their rows are complete.
"""

from collections import deque
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.deep.columns import row_width
from jamlab.algorithms.deep.runner import NetworkRunner, Ongoing, Step
from jamlab.errors import RunError


class TransitionRunner(NetworkRunner):
    """Its environments take one step each in turn. `collect` gives replay rows."""

    ongoing: deque[Ongoing] | None

    def make_env(self) -> None:
        super().make_env()
        self._width = row_width(self.codec)

    def collect(
        self, steps: int, explore_probability: float, timestep: int = 0, action_noise: float = 0.0
    ) -> NDArray[np.float32]:
        """Take steps, and return the replay rows that they complete.

        Args:
            steps: How many.
            explore_probability: The chance of a uniformly random action. The others are the policy's.
            timestep: The algorithm's steps so far, from which `forward_exploration`'s `t` counts on.
            action_noise: The deviation of normal noise on the policy's actions, if those are only numbers.
        """
        self._action_noise = action_noise
        rows: list[NDArray[np.float32]] = []
        for step in range(timestep, timestep + steps):
            self._exploration["t"] = step
            self._take_turn(explore_probability, rows)
        if self.has_callbacks:
            self.callbacks.end_sample()
        if len(rows) == 1:  # the usual case, without a copy
            return rows[0][None]
        return np.array(rows, np.float32).reshape(-1, self._width)

    def _take_turn(self, explore_probability: float, rows: list[NDArray[np.float32]]) -> None:
        """Step the environment whose turn it is, and append any rows that this completes."""
        if self.ongoing is None:
            self.ongoing = self._first_episodes()
        ongoing = self.ongoing.popleft()
        observation = ongoing.observation
        action, reward, terminated, truncated = self._step(ongoing, explore_probability)
        stored_reward = self._clipped(reward) if self.settings.clip_rewards else reward
        recent = ongoing.recent
        recent.append((observation, action, stored_reward))
        # At an episode's end, all waiting steps get shorter rows. A truncated one bootstraps from its last observation.
        has_ended = terminated or truncated
        steps_for_a_row = 1 if has_ended else self.settings.n_step
        while len(recent) >= steps_for_a_row:
            rows.append(self._row(recent, ongoing.observation, terminated))
            del recent[0]
        if has_ended:
            ongoing = self._next_episode(ongoing)
        self.ongoing.append(ongoing)

    def _clipped(self, reward: float) -> float:
        limit = self.settings.clip_rewards
        if limit is True:  # as in RLlib
            return float(np.sign(reward))
        return min(max(reward, -limit), limit)

    def _row(self, steps: list[Step], next_observation: NDArray[np.float32], terminated: bool) -> NDArray[np.float32]:
        observation, action, _ = steps[0]
        total = 0.0
        discount = 1.0
        for _, _, reward in steps:
            total += discount * reward
            discount *= self.settings.gamma
        if terminated:
            discount = 0.0
        size = len(observation)
        row = np.empty(self._width, np.float32)
        row[:size] = observation
        row[size : 2 * size] = next_observation
        row[2 * size :] = *action, total, terminated, len(steps), discount
        return row

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        if not isinstance(self.env, gymnasium.vector.VectorEnv):  # version 1 held one plain environment
            self.env = self._join([self.env])
            if self.ongoing:
                observation, total_reward, length = self.ongoing
                shown = self.env.envs[0]._show(observation, {}, None)
                self.ongoing = deque([Ongoing(0, shown, total_reward, length)])  # type: ignore[arg-type]
        if self.codec.mask and not self.trained_codec().mask:
            raise RunError("the checkpoint learned without the environment's action mask; train afresh")
