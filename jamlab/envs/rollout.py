"""Scoring any policy on any environment by playing episodes.

They follow one another in a single environment, which is seeded once, as in Stable-Baselines3's `evaluate_policy`.
That is right whatever the environment carries from one episode to the next or shares between its copies. Episodes run
side by side only in copies that are said to be independent, or in the environment's own vector form.

`play` asks one of three players for blocks of episodes: `_InARow`, `_Copies` or `_VectorForm`. The last two pose as a
vector environment to `run_episodes`. How many episodes a score gets is the matter of `episode_count.py`.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium.wrappers.vector import DictInfoToList
from numpy.typing import NDArray

from jamlab.envs.global_random import own_global_random
from jamlab.envs.masks import has_mask_method, with_method_mask
from jamlab.envs.policy import Chooser, Policy, stack_observations
from jamlab.envs.rewards import TaskRewards, is_unwrapped, paid_reward, reward_number
from jamlab.envs.wrapper_statistics import wrappers_of
from jamlab.errors import RunError
from jamlab.progress import counted

MAX_EPISODE_STEPS = 200_000
UNLIMITED_STEPS = 10_000  # where episodes are cut if the environment has no TimeLimit
BLOCK = 100  # the most episodes that run side by side
MAX_INFO_KEYS = 20
_NOT_CURVES = ("true_reward", "is_success")
_NUMBER = int | float | np.integer | np.floating | np.bool_


@dataclass(frozen=True)
class Source:
    """Where episodes come from.

    Args:
        make: Makes one environment.
        independent: Whether its copies may play at once, with an episode each.
        make_vector: Makes its vector form for a number of episodes, if it has one and is not `independent`.
    """

    make: Callable[[], gymnasium.Env]
    independent: bool = False
    make_vector: Callable[[int], VectorEnv] | None = None


@dataclass(frozen=True)
class Episodes:
    """What came of some episodes, with one entry for each. `successes` is None if `info` never had `is_success`."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    successes: NDArray[np.bool_] | None
    cut: int = 0  # how many had not ended at the step limit

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The parts in a row. An episode that did not say whether it succeeded has not."""
        successes = None
        if any(part.successes is not None for part in parts):
            flags = [np.zeros(len(part.returns), bool) if part.successes is None else part.successes for part in parts]
            successes = np.concatenate(flags)
        return cls(
            returns=np.concatenate([part.returns for part in parts]),
            lengths=np.concatenate([part.lengths for part in parts]),
            successes=successes,
            cut=sum(part.cut for part in parts),
        )

    def first(self, count: int, limit: int) -> "Episodes":
        """The first `count` of them. `limit` is the step at which they were cut."""
        lengths = self.lengths[:count]
        successes = None if self.successes is None else self.successes[:count]
        cut = min(self.cut, int((lengths == limit).sum()))
        return Episodes(self.returns[:count], lengths, successes, cut)

    def summary(self) -> dict[str, float]:
        """The means with their standard errors, under the names of a score."""
        count = len(self.returns)
        summary = {"return": float(self.returns.mean()), "episode_length": float(self.lengths.mean())}
        if count > 1:
            summary["return_standard_error"] = _standard_error(self.returns)
        if self.successes is not None:
            summary["success"] = float(self.successes.mean())
            if count > 1:
                summary["success_standard_error"] = _standard_error(self.successes)
        if self.cut:
            summary["episodes_cut"] = self.cut / count
        return summary | {"episodes_played": count}


def _standard_error(values: NDArray[Any]) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values)))


def play(
    source: Source, policy: Policy, seed: int, episodes: int, greedy: bool = True, *, least_if_cut: int | None = None
) -> tuple[Episodes, dict[str, float]]:
    """Whole episodes, and the mean of each number in their `info`. The global generators are left as they were.

    Args:
        source: The environment.
        policy: The policy that plays. One that learns starts each episode as it was saved.
        seed: The same seed gives the same episodes.
        episodes: How many to play.
        greedy: Whether the policy takes its likeliest action, or draws one.
        least_if_cut: Stop after this many episodes if one had to be cut, since each of those takes long.
    """
    rng = np.random.default_rng(seed)
    parts = []
    with own_global_random(seed), closing(_player(source, policy)) as player:
        missing = episodes
        count = min(BLOCK, missing)
        if least_if_cut and player.limit == UNLIMITED_STEPS:
            count = min(count, least_if_cut)
        while count:
            parts.append(player.play(count, int(rng.integers(2**31)), greedy))
            if least_if_cut and parts[-1].cut:
                break
            missing -= count
            count = min(BLOCK, missing)
        return Episodes.joined(parts), player.info_means.result()


def play_within(
    source: Source, policy: Policy, seed: int, steps: float, greedy: bool = True, *, least: int, most: int
) -> tuple[Episodes, dict[str, float]]:
    """As `play`, for as many episodes as fit into `steps`, but from `least` to `most`.

    The episode that overruns the steps is likely a long one. Leaving it out keeps the mean unbiased: Glynn and
    Heidelberger (1990), "Bias properties of budget constrained simulations".
    """
    rng = np.random.default_rng(seed)
    parts = []
    with own_global_random(seed), closing(_player(source, policy)) as player:
        count = least
        while count > 0:
            parts.append(player.play(count, int(rng.integers(2**31)), greedy))
            played = Episodes.joined(parts)
            likely_to_fit = math.ceil((steps - played.lengths.sum()) / played.lengths.mean())
            count = min(likely_to_fit, most - len(played.lengths), BLOCK)
        kept = max(int((played.lengths.cumsum() <= steps).sum()), least)
        return played.first(kept, player.limit), player.info_means.result(kept)


def play_runs(source: Source, policy: Policy, seed: int, runs: int, count: int) -> NDArray[np.float64]:
    """Returns by run and episode. A run is `count` episodes in a row of a new environment, which is seeded once."""
    with own_global_random(seed):
        if source.independent:
            with closing(_Copies(source.make, policy)) as copies:
                return copies.play_runs(runs, count, seed)
        returns = []
        run_seeds = np.random.default_rng(seed).integers(2**31, size=runs).tolist()
        for run_seed in counted(run_seeds, "runs"):
            with closing(_InARow(source.make, policy)) as player:
                returns.append(player.play(count, run_seed, learning=True).returns)
        return np.array(returns)


def run_episodes(
    envs: Any, policy: Policy, seed: int, greedy: bool = True, limit: int = MAX_EPISODE_STEPS, carry_on: bool = False
) -> Episodes:
    """The first episode of every environment, so that short episodes are not over-represented.

    Where `info` has `true_reward` it replaces the reward, and `is_success` is read at an episode's end.

    Args:
        envs: A Gymnasium vector environment, or as much of one as this uses.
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
    shift = _action_shift(envs.single_action_space, policy)
    returns = np.zeros(envs.num_envs)
    lengths = np.zeros(envs.num_envs, np.int64)
    running = np.ones(envs.num_envs, bool)
    successes = None
    for step in range(1, limit + 1):
        actions = policy.respond(observations, getattr(envs, "infos", None), rng, greedy)
        if shift:
            actions = actions + shift
        observations, rewards, terminated, truncated, info = envs.step(actions)
        policy.rewarded(rewards)
        if policy.learns:
            policy.ended(terminated, truncated)
        returns += np.where(running, info.get("true_reward", rewards), 0.0)
        if not np.isfinite(returns).all():
            raise _not_finite(step)
        lengths += running
        ended = running & (terminated | truncated)
        if "is_success" in info:
            if successes is None:
                successes = np.zeros(envs.num_envs, bool)
            successes = np.where(ended, info["is_success"].astype(bool), successes)
        running &= ~ended
        if not running.any():
            break
    return Episodes(returns, lengths, successes, int(running.sum()))


_Tally = dict[str, list[float]]  # of one episode: by name, the sum of a number in `info`, and the steps that gave it


class _InfoMeans:
    """Each number in `info`, as `info_NAME`: its mean over the steps that gave it."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._tallies: list[_Tally] = []

    def begin_episode(self) -> _Tally:
        self._tallies.append({})
        return self._tallies[-1]

    def add(self, tally: _Tally, info: dict[str, Any]) -> None:
        for name, value in info.items():
            if not isinstance(value, _NUMBER) or not math.isfinite(value):
                continue
            if name in tally:
                sums = tally[name]
                sums[0] += float(value)
                sums[1] += 1
            elif self._admits(name):
                tally[name] = [float(value), 1]

    def result(self, episodes: int | None = None) -> dict[str, float]:
        """Of so many first episodes, or of all. The standard errors are those of a ratio of two sums over episodes."""
        tallies = self._tallies[:episodes]
        means = {}
        for name in self._names:
            totals, steps = np.array([tally.get(name, (0, 0)) for tally in tallies]).T
            if not steps.any():
                continue
            mean = float(totals.sum() / steps.sum())
            means[f"info_{name}"] = mean
            if len(tallies) > 1:
                means[f"info_{name}_standard_error"] = _standard_error((totals - mean * steps) / steps.mean())
        return means

    def _admits(self, name: str) -> bool:
        if name not in self._names and name not in _NOT_CURVES and len(self._names) < MAX_INFO_KEYS:
            self._names.append(name)
        return name in self._names


class _ScoredEnv:
    """One environment, with its wrappers as the policy was trained through them, and with any mask in `info`."""

    def __init__(self, env: gymnasium.Env, policy: Policy, info_means: _InfoMeans) -> None:
        self.env = env
        self._policy = policy
        self._info_means = info_means
        self._rewards = None if is_unwrapped(env) else TaskRewards(env)
        limited = any(isinstance(wrapper, gymnasium.wrappers.TimeLimit) for wrapper in wrappers_of(env))
        self.limit = MAX_EPISODE_STEPS if limited else UNLIMITED_STEPS

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        self._policy.prepare(self.env)
        observation, info = self.env.reset(seed=seed)
        self._tally = self._info_means.begin_episode()
        if self._rewards:
            self._rewards.clear()
        self._asks_for_mask = has_mask_method(self.env)
        if self._asks_for_mask:
            info = with_method_mask(self.env, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, float, bool, bool, dict[str, Any]]:
        """As Gymnasium's, with what the task paid after the reward that the agent sees."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = reward_number(reward)
        paid = self._rewards.take(info) if self._rewards else paid_reward(reward, info.get("true_reward"))
        if info:
            self._info_means.add(self._tally, info)
        if self._asks_for_mask:
            info = with_method_mask(self.env, info, terminated)
        return observation, reward, paid, bool(terminated), bool(truncated), info

    def close(self) -> None:
        if self._rewards:
            self._rewards.stop()
        self.env.close()


class _InARow:
    """Episodes of one environment, one after the other. Only the first is seeded, unless they are `independent`."""

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        policy: Policy,
        chooser: Chooser | None = None,
        independent: bool = False,
    ) -> None:
        self.info_means = _InfoMeans()
        self._policy = policy
        self._chooser = chooser
        self._independent = independent
        self._seeded = False
        self._scored = _ScoredEnv(make(), policy, self.info_means)
        self._observation_space = self._scored.env.observation_space
        self.limit = self._scored.limit

    def play(self, count: int, seed: int, greedy: bool = True, learning: bool = False) -> Episodes:
        """With `learning`, a policy that learns keeps what the earlier episodes have taught it."""
        rng = np.random.default_rng([seed, 1])
        seeds: list[int | None] = [None] * count
        if self._independent:
            seeds = _episode_seeds(seed, count)
        elif not self._seeded:
            seeds[0] = seed
        self._seeded = True
        parts = []
        with own_global_random(seed):  # again, since an environment may seed them when it is made
            for number, episode_seed in enumerate(seeds):
                carries_on = learning and number > 0
                if self._policy.learns and not carries_on:
                    self._policy.begin_run(seed + number)
                parts.append(self._episode(episode_seed, rng, greedy))
        return Episodes.joined(parts)

    def close(self) -> None:
        self._scored.close()

    def _respond(self, observation: Any, info: dict[str, Any], rng: np.random.Generator, greedy: bool) -> Any:
        """The chooser of a policy that has none."""
        batch = stack_observations(self._observation_space, [observation])
        [action] = self._policy.respond(batch, [info], rng, greedy)
        return action

    def _episode(self, seed: int | None, rng: np.random.Generator, greedy: bool) -> Episodes:
        scored = self._scored
        policy = self._policy
        choose = self._chooser or self._respond
        action_space = scored.env.action_space
        is_scalar = action_space.shape == ()
        shift = _action_shift(action_space, policy)
        observation, info = scored.reset(seed)
        policy.begin(1)

        total = 0.0
        length = 0
        ended = False
        tells_success = False
        while not ended and length < self.limit:
            action = choose(observation, info, rng, greedy)
            if is_scalar:
                action = (action if type(action) is int else np.asarray(action).item()) + shift
            observation, reward, paid, terminated, truncated, info = scored.step(action)
            if not self._chooser:
                policy.rewarded(np.array([reward]))
            if policy.learns:
                policy.ended(np.array([terminated]), np.array([truncated and not terminated]))
            total += paid
            length += 1
            if not math.isfinite(total):
                raise _not_finite(length)
            ended = terminated or truncated
            if "is_success" in info:
                tells_success = True
        successes = np.array([ended and bool(info.get("is_success"))]) if tells_success else None
        return Episodes(np.array([total]), np.array([length]), successes, cut=0 if ended else 1)


class _Copies:
    """Independent copies with an episode each, as a vector environment for `run_episodes`. Ended ones stand still."""

    def __init__(self, make: Callable[[], gymnasium.Env], policy: Policy) -> None:
        self.info_means = _InfoMeans()
        self._make = make
        self._policy = policy
        self._copies: list[_ScoredEnv] = []
        self._resize(1)
        first = self._copies[0]
        self.limit = first.limit
        self.single_action_space = first.env.action_space
        self._observation_space = first.env.observation_space

    def play(self, count: int, seed: int, greedy: bool = True) -> Episodes:
        self._resize(count)
        with own_global_random(seed):  # again, since an environment may seed them when it is made
            return run_episodes(self, self._policy, seed, greedy, self.limit)

    def play_runs(self, runs: int, count: int, seed: int) -> NDArray[np.float64]:
        self._resize(runs)
        returns = []
        with own_global_random(seed):
            for number in counted(range(count), "missions"):
                played = run_episodes(self, self._policy, seed + number, limit=self.limit, carry_on=number > 0)
                returns.append(played.returns)
        return np.column_stack(returns)

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        seeds: list[int | None] = [None] * self.num_envs
        if seed is not None:
            seeds = _episode_seeds(seed, self.num_envs)
        starts = [self._copies[row].reset(row_seed) for row, row_seed in enumerate(seeds)]
        self._observations = [observation for observation, _ in starts]
        self.infos = [info for _, info in starts]
        self._running = list(range(self.num_envs))
        return stack_observations(self._observation_space, self._observations), {}

    def step(self, actions: NDArray[Any]) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        rewards = np.zeros(self.num_envs)
        paid = np.zeros(self.num_envs)
        terminated = np.ones(self.num_envs, bool)  # stays so for those that ended earlier
        truncated = np.zeros(self.num_envs, bool)
        chosen: Sequence[Any] = list(actions) if self.single_action_space.shape else actions.tolist()
        for row in self._running:
            outcome = self._copies[row].step(chosen[row])
            self._observations[row], rewards[row], paid[row], terminated[row], truncated[row], self.infos[row] = outcome
        report = _report(paid, self.infos, self._running)
        self._running = [row for row in self._running if not (terminated[row] or truncated[row])]
        observations = stack_observations(self._observation_space, self._observations)
        return observations, rewards, terminated, truncated & ~terminated, report

    def close(self) -> None:
        for copy in self._copies:
            copy.close()

    def _resize(self, count: int) -> None:
        while len(self._copies) < count:
            self._copies.append(_ScoredEnv(self._make(), self._policy, self.info_means))
        self.num_envs = count


class _VectorForm:
    """An environment's own vector form, for `run_episodes`. Only the first episode of each row counts."""

    def __init__(self, make: Callable[[int], VectorEnv], policy: Policy, time_limit: int | None) -> None:
        self.info_means = _InfoMeans()
        self._make = make
        self._policy = policy
        self._time_limit = time_limit  # kept here too, since Gymnasium leaves that to the vector form
        self.limit = UNLIMITED_STEPS if time_limit is None else MAX_EPISODE_STEPS
        self._envs: Any = None

    def play(self, count: int, seed: int, greedy: bool = True) -> Episodes:
        if self._envs is None or self._envs.num_envs != count:
            self.close()
            self._envs = DictInfoToList(self._make(count))
        self.num_envs = count
        self.single_action_space = self._envs.single_action_space
        with own_global_random(seed):
            return run_episodes(self, self._policy, seed, greedy, self.limit)

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        observations, self.infos = self._envs.reset(seed=seed)
        self._running = list(range(self.num_envs))
        self._tallies = [self.info_means.begin_episode() for _ in self._running]
        self._steps = 0
        return observations, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if actions.dtype == object:  # a dictionary or a tuple for each row
            space = self.single_action_space
            actions = concatenate(space, actions, create_empty_array(space, self.num_envs))
        observations, rewards, terminated, truncated, self.infos = self._envs.step(actions)
        self._steps += 1
        truncated = np.logical_or(truncated, self._steps == self._time_limit)
        rewards = np.array([reward_number(reward) for reward in rewards])
        # A vector form that restarts within the last step puts that step's `info` aside.
        infos = [info.get("final_info", info) for info in self.infos]
        paid = rewards.copy()
        for row in self._running:
            self.info_means.add(self._tallies[row], infos[row])
            paid[row] = paid_reward(rewards[row], infos[row].get("true_reward"))
        report = _report(paid, infos, self._running)
        self._running = [row for row in self._running if not (terminated[row] or truncated[row])]
        return observations, rewards, np.asarray(terminated, bool), truncated, report

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()
            self._envs = None


def _player(source: Source, policy: Policy) -> _InARow | _Copies | _VectorForm:
    if source.make_vector is None:
        chooser = policy.chooser()
        if source.independent and chooser is None:  # side by side, they share the cost of asking the policy
            return _Copies(source.make, policy)
        return _InARow(source.make, policy, chooser, source.independent)
    with source.make() as env:
        policy.prepare(env)  # refuses a policy that needs wrappers
        time_limit = env.spec.max_episode_steps if env.spec else None
    return _VectorForm(source.make_vector, policy, time_limit)


def _episode_seeds(seed: int, count: int) -> list[Any]:
    return np.random.default_rng(seed).integers(2**31, size=count).tolist()


def _report(paid: NDArray[np.float64], infos: Sequence[dict[str, Any]], running: list[int]) -> dict[str, Any]:
    """The `info` of a joint step, as `run_episodes` reads it."""
    if not any("is_success" in infos[row] for row in running):
        return {"true_reward": paid}
    return {"true_reward": paid, "is_success": np.array([bool(info.get("is_success")) for info in infos])}


def _action_shift(actions: gymnasium.Space, policy: Policy) -> int:
    """What to add to a policy's `Discrete` actions, if they start elsewhere than the environment's."""
    return int(actions.start) - policy.first_action if isinstance(actions, Discrete) else 0


def _not_finite(step: int) -> RunError:
    return RunError(f"the environment gave a reward that is not finite, at step {step} of a scoring episode")
