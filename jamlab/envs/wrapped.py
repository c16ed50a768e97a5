"""The evaluator of an environment under `env.wrappers`: what the wrappers leave alone stays known."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence
from numpy.typing import NDArray

from jamlab.envs.evaluator import Evaluator
from jamlab.envs.global_random import own_global_random
from jamlab.envs.making import make_env, without_wrappers
from jamlab.envs.policy import Policy, stack_observations
from jamlab.envs.random_policy import RandomPolicy
from jamlab.envs.side_by_side import watch_steps
from jamlab.envs.wrapper_statistics import last_normaliser, wrappers_of
from jamlab.errors import InputError

PROBE_STEPS = 1000
_UNSEEN = (gymnasium.RewardWrapper, wrappers.NormalizeReward, wrappers.RecordEpisodeStatistics)
_LOSSLESS = (
    *_UNSEEN,
    wrappers.ClipAction,
    wrappers.FlattenObservation,
    wrappers.FrameStackObservation,
    wrappers.NormalizeObservation,
    wrappers.RescaleAction,
    wrappers.RescaleObservation,
    wrappers.ReshapeObservation,
    wrappers.TimeAwareObservation,
)


class WrappedEvaluator(Evaluator):
    """Asks the environment's own evaluator where that is right, and otherwise plays episodes through the wrappers.

    Args:
        env_id: The Gymnasium id.
        options: With `wrappers`.
        inner: The evaluator of the environment without them.
    """

    def __init__(self, env_id: str, options: Mapping[str, Any], inner: Evaluator) -> None:
        super().__init__(env_id, options)
        self.inner, self.quick_episodes, self.final_episodes = inner, inner.quick_episodes, inner.final_episodes
        with own_global_random(0), make_env(env_id, options) as env, make_env(env_id, inner.options) as plain:
            added = wrappers_of(env)[: len(wrappers_of(env)) - len(wrappers_of(plain))]
            self._unseen = all(isinstance(each, _UNSEEN) or each is last_normaliser(env) for each in added)
            self.keeps_task, keeps_sight = _effect(added, env, plain)
        self.optimum_is_upper_bound = self.keeps_task and (inner.optimum_is_upper_bound or not keeps_sight)

    def use_seed(self, seed: int) -> None:
        super().use_seed(seed)
        self.inner.use_seed(seed)

    def optimal_return(self) -> float | None:
        return self.inner.optimal_return() if self.keeps_task else None

    def yardstick(self) -> tuple[str, float] | None:
        return self.inner.yardstick() if self.keeps_task else None

    def phases(self) -> dict[int, dict[str, Any]]:
        return self.inner.phases()

    def missions(self, policy: Policy, count: int, runs: int) -> NDArray[np.float64]:
        return (self.inner.missions if self._plays_inside(policy) else super().missions)(policy, count, runs)

    def facts(self) -> dict[str, float]:
        return self.inner.facts() if self.keeps_task else {}

    def baseline_policies(self) -> dict[str, Policy]:
        return self._inner_baselines if self.keeps_task else super().baseline_policies()

    def score(self, policy: Policy, greedy: bool = True, final: bool = True) -> dict[str, float]:
        return (self.inner.score if self._plays_inside(policy) else super().score)(policy, greedy, final)

    def describe(self, policy: Policy) -> list[dict[str, Any]]:
        return self.inner.describe(policy) if self._plays_inside(policy) else []

    def render(self, policy: Policy, path: Path, seed: int = 0) -> None:
        if not self._plays_inside(policy):
            raise InputError(f"{self.env_id} has no picture of a policy that plays through these wrappers")
        self.inner.render(policy, path, seed)

    def adapt(self, policy: Policy, trained_options: Mapping[str, Any]) -> Policy:
        inside = self.inner.adapt(policy, without_wrappers(trained_options))
        return inside if self._plays_inside(policy) else super().adapt(policy, trained_options)

    def options_at(self, level: float) -> dict[str, Any]:
        return self.inner.options_at(level)

    def trials(
        self, policy: Policy, levels: Sequence[float], count: int, seed: int, threshold: float | None = None
    ) -> list[int]:
        run = self.inner.trials if self._plays_inside(policy) else super().trials
        return run(policy, levels, count, seed, threshold)

    @cached_property
    def _inner_baselines(self) -> dict[str, Policy]:
        return self.inner.baseline_policies()

    def _plays_inside(self, policy: Policy) -> bool:
        """Whether the policy gets from the bare environment all that it needs."""
        if any(policy is each for each in vars(self).get("_inner_baselines", {}).values()):
            return True
        if not self._unseen or policy.reads_rewards or type(self.inner) is Evaluator:
            return False
        with own_global_random(0), make_env(self.env_id, self.options) as env:
            policy.prepare(env)  # refuses a normaliser whose work the policy cannot do
        return True


def _effect(added: list[gymnasium.Wrapper], env: gymnasium.Env, plain: gymnasium.Env) -> tuple[bool, bool]:
    """Whether the wrappers leave the task alone, and whether they also hide nothing of it."""
    others = [each for each in added if not isinstance(each, _LOSSLESS)]
    if all(type(each).step is gymnasium.ObservationWrapper.step for each in others):
        return True, not others
    changing = (wrappers.TimeLimit, gymnasium.ActionWrapper)
    if any(isinstance(each, changing) for each in others) or env.action_space != plain.action_space:
        return False, False
    wrapped_task, wrapped_seen = _random_play(env)
    plain_task, plain_seen = _random_play(plain)
    return data_equivalence(wrapped_task, plain_task, True), data_equivalence(wrapped_seen, plain_seen, True)


def _random_play(env: gymnasium.Env) -> tuple[list[Any], list[Any]]:
    """The innermost environment's steps with the ends of episodes, and the observations outside."""
    task, seen, steps, ended = [], [], watch_steps(env), True
    policy, rng = RandomPolicy(env.action_space), np.random.default_rng(0)
    with own_global_random(0):
        for step in range(PROBE_STEPS):
            if ended:
                observation, info = env.reset(seed=step)
            [action] = policy.respond(stack_observations(env.observation_space, [observation]), [info], rng)
            observation, _, terminated, truncated, info = env.step(action)
            ended = bool(terminated or truncated)
            task.append(copy.deepcopy((steps, ended)))
            seen.append(copy.deepcopy(observation))
            steps.clear()
    return task, seen
