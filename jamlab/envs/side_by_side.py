"""Single environments, with all their wrappers, stepped together for scoring."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.policy import Policy, stack_observations

MAX_INFO_KEYS = 20
_NOT_CURVES = ("true_reward", "is_success")


class SideBySide:
    """As much of a vector environment as `run_episodes` needs. An environment whose episode has ended stands still.

    Its `true_reward` is what the innermost environment paid, whatever the wrappers made of that.

    Args:
        make: Makes one environment.
        policy: It sets the wrappers as they were in its training, before each episode.
    """

    def __init__(self, make: Callable[[], gymnasium.Env], policy: Policy) -> None:
        self._make, self._policy = make, policy
        self.envs, self.num_envs = [make()], 1
        self.single_action_space = self.envs[0].action_space
        self._info_totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])

    def resize(self, count: int) -> None:
        """Play `count` episodes from the next `reset` on."""
        self.envs += [self._make() for _ in range(count - len(self.envs))]
        self.num_envs = count

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        playing, seeds = self.envs[: self.num_envs], np.random.default_rng(seed).integers(2**31, size=self.num_envs)
        self._observations, self.infos = [], []
        for env, own_seed in zip(playing, seeds.tolist(), strict=True):
            self._policy.prepare(env)
            observation, info = env.reset(seed=None if seed is None else own_seed)
            self._observations.append(observation)
            self.infos.append(info)
        self._steps, self._running = [watch_steps(env) for env in playing], list(range(self.num_envs))
        return stack_observations(playing[0].observation_space, self._observations), {}

    def step(self, actions: NDArray[Any]) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        rewards, paid, ended = np.zeros(self.num_envs), np.zeros(self.num_envs), np.ones(self.num_envs, bool)
        cut = np.zeros(self.num_envs, bool)
        chosen: Sequence[Any] = actions.tolist() if not self.single_action_space.shape else list(actions)
        for index in self._running:
            self._observations[index], rewards[index], terminated, truncated, info = self.envs[index].step(
                chosen[index]
            )
            self.infos[index], ended[index], cut[index] = info, terminated or truncated, not terminated and truncated
            paid[index] = _task_reward(self._steps[index], info)
            self._steps[index].clear()
            self._count(info)
        report = {"true_reward": paid}
        if any("is_success" in self.infos[index] for index in self._running):
            report["is_success"] = np.array([bool(info.get("is_success")) for info in self.infos])
        self._running = [index for index in self._running if not ended[index]]
        return (
            stack_observations(self.envs[0].observation_space, self._observations),
            rewards,
            ended & ~cut,
            cut,
            report,
        )

    def info_means(self) -> dict[str, float]:
        """Each number in `info`, as `info_NAME`: its mean over the steps that gave it."""
        return {f"info_{name}": total / count for name, (total, count) in self._info_totals.items()}

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _count(self, info: dict[str, Any]) -> None:
        for name, value in info.items():
            number = isinstance(value, int | float | np.integer | np.floating | np.bool_) and math.isfinite(value)
            room = name in self._info_totals or len(self._info_totals) < MAX_INFO_KEYS
            if number and room and name not in _NOT_CURVES:
                totals = self._info_totals[name]
                totals[0], totals[1] = totals[0] + float(value), totals[1] + 1


def watch_steps(env: gymnasium.Env) -> list[tuple[Any, ...]]:
    """A list that gets each step of the innermost environment: its action, then what it returned."""
    task, steps = env.unwrapped, []
    step = getattr(task.step, "unwatched", task.step)

    def watched(action: Any) -> Any:
        observation, reward, terminated, truncated, info = result = step(action)
        steps.append((action, observation, reward, terminated, truncated, info.get("true_reward")))
        return result

    watched.unwatched = step  # type: ignore[attr-defined]
    task.step = watched  # type: ignore[method-assign]
    return steps


def _task_reward(steps: list[tuple[Any, ...]], info: dict[str, Any]) -> float:
    """A wrapper may take several steps for one. One that defines a task of its own says so with `true_reward`."""
    if "true_reward" in info and (not steps or info["true_reward"] is not steps[-1][-1]):
        return info["true_reward"]
    return sum(reward if true_reward is None else true_reward for _, _, reward, _, _, true_reward in steps)
