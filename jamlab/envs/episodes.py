"""Scoring any policy on any environment by running episodes side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from jamlab.envs.policy import Policy
from jamlab.errors import RunError

MAX_EPISODE_STEPS = 200_000


@dataclass(frozen=True)
class Episodes:
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    successes: NDArray[np.bool_] | None
    cut: int = 0  # how many had not ended at the step limit

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        successes = [np.zeros(len(each.returns), bool) if each.successes is None else each.successes for each in parts]
        return cls(
            np.concatenate([each.returns for each in parts]),
            np.concatenate([each.lengths for each in parts]),
            None if all(each.successes is None for each in parts) else np.concatenate(successes),
            sum(each.cut for each in parts),
        )

    def summary(self) -> dict[str, float]:
        summary = {"return": float(self.returns.mean()), "episode_length": float(self.lengths.mean())}
        if len(self.returns) > 1:
            summary["return_standard_error"] = float(self.returns.std(ddof=1) / np.sqrt(len(self.returns)))
        if self.successes is not None:
            summary["success"] = float(self.successes.mean())
        return summary | ({"episodes_cut": self.cut / len(self.returns)} if self.cut else {})


def run_episodes(
    envs: Any, policy: Policy, seed: int, greedy: bool = True, limit: int = MAX_EPISODE_STEPS, carry_on: bool = False
) -> Episodes:
    """The first episode of every environment, so that short episodes are not over-represented.

    Where `info` has `true_reward` it replaces the reward, and `is_success` is read at an episode's end.

    Args:
        envs: A Gymnasium vector environment, or `SideBySide`.
        policy: The policy that plays.
        seed: Of the environments, and of the policy's draws.
        greedy: Whether the policy takes its likeliest action, or draws one.
        limit: The step at which episodes are cut.
        carry_on: Whether these follow earlier episodes: the environments are not seeded again, and a policy that
            learns keeps what it has learned.

    Raises:
        RunError: If a reward is not finite.
    """
    rng = np.random.default_rng([seed, 1])
    observations, _ = envs.reset(seed=None if carry_on else seed)
    if policy.learns and not carry_on:
        policy.begin_run(seed)
    policy.begin(envs.num_envs)
    space = envs.single_action_space
    shift = int(space.start) - policy.first_action if isinstance(space, Discrete) else 0
    returns, lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, np.int64)
    running, successes = np.ones(envs.num_envs, bool), None
    for step in range(1, limit + 1):
        actions = policy.respond(observations, getattr(envs, "infos", None), rng, greedy)
        observations, rewards, terminated, truncated, info = envs.step(actions + shift if shift else actions)
        policy.rewarded(rewards)
        if policy.learns:
            policy.ended(terminated, truncated)
        returns += np.where(running, info.get("true_reward", rewards), 0.0)
        if not np.isfinite(returns).all():
            raise RunError(f"the environment gave a reward that is not finite, at step {step} of a scoring episode")
        lengths += running
        ended = running & (terminated | truncated)
        if "is_success" in info:
            successes = np.where(ended, info["is_success"].astype(bool), False if successes is None else successes)
        running &= ~ended
        if not running.any():
            break
    return Episodes(returns, lengths, successes, int(running.sum()))
