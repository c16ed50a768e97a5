"""Scoring any policy on any environment by running episodes side by side."""

from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from jamlab.envs.policy import Policy
from jamlab.errors import RunError

MAX_EPISODE_STEPS = 200_000


@dataclass(frozen=True)
class Episodes:
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    successes: NDArray[np.bool_] | None

    def summary(self) -> dict[str, float]:
        summary = {"return": float(self.returns.mean()), "episode_length": float(self.lengths.mean())}
        if len(self.returns) > 1:
            summary["return_standard_error"] = float(self.returns.std(ddof=1) / np.sqrt(len(self.returns)))
        if self.successes is not None:
            summary["success"] = float(self.successes.mean())
        return summary


def run_episodes(envs: VectorEnv, policy: Policy, seed: int, greedy: bool = True) -> Episodes:
    """The first episode of every environment, so that short episodes are not over-represented.

    Where `info` has `true_reward` it replaces the reward, and `is_success` is read at an episode's end.
    """
    rng = np.random.default_rng([seed, 1])
    observations, _ = envs.reset(seed=seed)
    policy.begin(envs.num_envs)
    space = envs.single_action_space
    shift = int(space.start) - policy.first_action if isinstance(space, Discrete) else 0
    returns, lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, np.int64)
    running, successes = np.ones(envs.num_envs, bool), None
    for _ in range(MAX_EPISODE_STEPS):
        actions = policy.act(observations, rng, greedy) + shift
        observations, rewards, terminated, truncated, info = envs.step(actions)
        returns += np.where(running, info.get("true_reward", rewards), 0.0)
        lengths += running
        ended = running & (terminated | truncated)
        if "is_success" in info:
            successes = np.where(ended, info["is_success"].astype(bool), False if successes is None else successes)
        running &= ~ended
        if not running.any():
            return Episodes(returns, lengths, successes)
    raise RunError(f"an episode did not end within {MAX_EPISODE_STEPS:,} steps; set env.max_episode_steps")
