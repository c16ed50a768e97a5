"""The env runner of PPO. It gives rollouts: an exact number of steps, as arrays.

The policy stays the same within a rollout, so copies of an environment take their shares of it one after the other.
With `parallel_envs`, an environment that has a vector form of its own takes them at once.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from jamlab.algorithms.deep import ppo_migration
from jamlab.algorithms.deep.runner import NetworkRunner, Ongoing
from jamlab.algorithms.rllib_options import callbacks_in_use
from jamlab.algorithms.spaces.codec import MASK_KEY, Codec
from jamlab.algorithms.spaces.encoded_env import probe_codec, require_finite
from jamlab.envs.factory import vector_maker
from jamlab.envs.global_random import own_global_random
from jamlab.envs.masks import LATE_MASK
from jamlab.errors import RunError
from jamlab.runtime import ray_internals

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]


class Rollout(NamedTuple):
    """Runs of consecutive steps, one run after the other. Every array but the last has a row for each step.

    Attributes:
        observations: As `EncodedEnv` shows them: the network's inputs, and then any mask.
        actions: The network's, with numbers as they were drawn.
        outputs: Those of the network that acted.
        rewards: The environment's.
        terminated: Whether the task ended with the step. A time limit does not end it.
        is_last: Whether the step ends its run, for whatever reason.
        final_observations: What each run's last step led to.
    """

    observations: Floats
    actions: Floats
    outputs: Floats
    rewards: Floats
    terminated: Flags
    is_last: Flags
    final_observations: Floats

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The parts in a row."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class VectorEpisodes:
    """The episodes under way in a vector form, which spends the step after an ending on the restart.

    Attributes:
        shown: Each environment's observation, as `EncodedEnv` would show it.
        restarting: Whose next step is such a restart.
        returns: Of each episode so far.
        lengths: Likewise.
        surplus: Steps that the last rollout had no room for. They open the next.
    """

    def __init__(self, shown: Floats) -> None:
        self.shown = shown
        self.restarting = np.zeros(len(shown), bool)
        self.returns = np.zeros(len(shown))
        self.lengths = np.zeros(len(shown), np.int64)
        self.surplus: list[Rollout] = []


class _JointSteps(NamedTuple):
    """Steps of a vector form, as (steps, environments, ...). `shown` also has what the last of them led to."""

    shown: Floats
    actions: Floats
    rewards: NDArray[np.float64]
    terminated: Flags
    ended: Flags
    taken: Flags  # False for a restart


class RolloutRunner(NetworkRunner):
    """`collect` gives a `Rollout`."""

    ongoing: deque[Ongoing] | VectorEpisodes | None

    def make_env(self) -> None:
        vector = self._vector_form()
        if vector is None:
            super().make_env()
            return
        self.env = vector
        self.codec = probe_codec(self.create_env, self.settings.history)

    def _vector_form(self) -> VectorEnv | None:
        """The environment's own, if several are asked for and nothing needs single environments or episodes."""
        config = self.config
        count = self.settings.parallel_envs
        if count == 1 or config.in_evaluation or callbacks_in_use(config):
            return None
        if not isinstance(config.env, str) or ray_internals.registered_env_creator(config.env):
            return None
        with own_global_random(0), self.create_env() as env:  # which also imports the module that an id names
            if isinstance(env.action_space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
                return None
            self._time_limit = env.spec.max_episode_steps if env.spec else None
        with own_global_random(0):
            make = vector_maker(config.env, config.env_config)
        if make is None:
            return None
        vector = make(count)
        restarts = vector.metadata.get("autoreset_mode")
        if isinstance(vector, SyncVectorEnv) or restarts not in (AutoresetMode.NEXT_STEP, "NextStep"):
            vector.close()
            return None
        return vector

    @property
    def has_vector_form(self) -> bool:
        """Whether `env` is the environment's own vector form, rather than copies."""
        return not isinstance(self.env, SyncVectorEnv)

    def plain_spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        if self.has_vector_form:
            return self.env.single_observation_space, self.env.single_action_space
        return super().plain_spaces()

    def trained_codec(self) -> Codec:
        return self.codec if self.has_vector_form else super().trained_codec()

    def collect(self, steps: int, timestep: int = 0) -> Rollout:
        """Take this many steps.

        Args:
            steps: How many, over all environments.
            timestep: The algorithm's steps so far, which `forward_exploration` gets as `t`.
        """
        self._exploration["t"] = timestep
        if self.has_vector_form:
            return self._collect_at_once(steps)
        return self._collect_in_turn(steps)

    def _outputs(self, shown: Floats) -> Floats:
        """The acting network's, once more: one pass for a whole rollout costs less than keeping each step's."""
        return self._policy.outputs(*self._inputs_and_mask(shown))

    def _inputs_and_mask(self, shown: Floats) -> tuple[Floats, Flags | None]:
        if not self.codec.mask:
            return shown, None
        return shown[:, : self.codec.features], shown[:, self.codec.features :] > 0

    # Copies

    def _collect_in_turn(self, steps: int) -> Rollout:
        if self.ongoing is None:
            self.ongoing = self._first_episodes()
        episodes = self.ongoing
        assert isinstance(episodes, deque)
        observations = []
        actions = []
        rewards: list[float] = []
        final_observations = []
        terminated = np.zeros(steps, bool)
        is_last = np.zeros(steps, bool)
        for turn in range(len(episodes)):
            ongoing = episodes[turn]
            share = len(range(turn, steps, len(episodes)))
            last_step = len(rewards) + share - 1
            for step in range(len(rewards), last_step + 1):
                observations.append(ongoing.observation)
                action, reward, has_terminated, is_truncated = self._step(ongoing)
                actions.append(action)
                rewards.append(reward)
                has_ended = has_terminated or is_truncated
                if has_ended or step == last_step:
                    terminated[step] = has_terminated
                    is_last[step] = True
                    final_observations.append(ongoing.observation)
                if has_ended:
                    ongoing = self._next_episode(ongoing)
            episodes[turn] = ongoing
        if self.has_callbacks:
            self.callbacks.end_sample()
        shown = np.array(observations)
        return Rollout(
            observations=shown,
            actions=np.array(actions, np.float32),
            outputs=self._outputs(shown),
            rewards=np.array(rewards, np.float32),
            terminated=terminated,
            is_last=is_last,
            final_observations=np.array(final_observations),
        )

    # A vector form

    def _collect_at_once(self, steps: int) -> Rollout:
        if self.ongoing is None:
            observations, _ = self.env.reset(seed=self.draw_seed())
            self.ongoing = VectorEpisodes(self._show(observations, None))
        episodes = self.ongoing
        assert isinstance(episodes, VectorEpisodes)
        parts = episodes.surplus
        missing = steps - sum(len(part.rewards) for part in parts)
        joint = self._step_all(episodes, missing)
        self._count_episodes(episodes, joint)
        # Restarts make the count uneven, so the last joint step may bring a few steps too many.
        fits = joint.taken.cumsum().reshape(joint.taken.shape) <= missing
        surplus = joint.taken & ~fits
        episodes.surplus = [self._rollout_of(joint, surplus)] if surplus.any() else []
        return Rollout.joined([*parts, self._rollout_of(joint, joint.taken & fits)])

    def _step_all(self, episodes: VectorEpisodes, missing: int) -> _JointSteps:
        """Step all environments until they have taken `missing` steps between them."""
        codec = self.codec
        first_restarting = episodes.restarting
        all_shown = [episodes.shown]
        outcomes = []
        while missing > 0:
            inputs, allowed = self._inputs_and_mask(episodes.shown)
            actions = self._policy.choose(inputs, allowed, self.rng)
            observations, rewards, terminated, truncated, info = self.env.step(codec.decode(actions))
            if MASK_KEY in info and not codec.mask:
                raise RunError(LATE_MASK)
            past = codec.remember(inputs, actions)
            if past is not None:
                past[episodes.restarting] = 0
            missing -= len(actions) - int(np.count_nonzero(episodes.restarting))
            episodes.shown = self._show(observations, past)
            episodes.restarting = np.logical_or(terminated, truncated)
            all_shown.append(episodes.shown)
            # Copies, since an environment may fill the same arrays again
            outcomes.append((actions, np.array(rewards), np.array(terminated), episodes.restarting))
        all_actions, all_rewards, all_terminated, ended = map(np.array, zip(*outcomes, strict=True))
        return _JointSteps(
            shown=np.array(all_shown),
            actions=all_actions.astype(np.float32),
            rewards=_checked_rewards(all_rewards, ended.shape),
            terminated=all_terminated.astype(bool),
            ended=ended,
            taken=~np.vstack([first_restarting, ended[:-1]]),
        )

    def _show(self, observations: Any, past: Floats | None) -> Floats:
        codec = self.codec
        inputs = codec.with_past(codec.encode(observations), past)
        require_finite(inputs)
        allowed = codec.allowed(observations)
        if allowed is None:
            return inputs
        return np.concatenate([inputs, allowed], axis=1, dtype=np.float32)

    def _count_episodes(self, episodes: VectorEpisodes, joint: _JointSteps) -> None:
        """Record those that ended, and keep the sums of the others."""
        is_over = np.logical_or.accumulate(joint.ended[::-1])[::-1]  # whether the step's episode has ended by now
        in_ended = joint.taken & is_over
        in_open = joint.taken & ~is_over
        had_an_end = is_over[0]
        total_return = episodes.returns[had_an_end].sum() + joint.rewards[in_ended].sum()
        total_length = episodes.lengths[had_an_end].sum() + in_ended.sum()
        self.record_episodes(int(joint.ended.sum()), total_return, total_length)
        episodes.returns = np.where(had_an_end, 0, episodes.returns) + joint.rewards.sum(axis=0, where=in_open)
        episodes.lengths = np.where(had_an_end, 0, episodes.lengths) + in_open.sum(axis=0)
        if self._time_limit and episodes.lengths.max() >= self._time_limit:  # Gymnasium leaves the limit to the form
            raise RunError(
                f"the environment's vector form did not end an episode at its max_episode_steps, {self._time_limit}; "
                "mend that, or set parallel_envs to 1"
            )

    def _rollout_of(self, joint: _JointSteps, kept: Flags) -> Rollout:
        """The steps that are `kept`, environment by environment."""
        envs, times = np.nonzero(kept.T)
        next_is_kept = np.vstack([kept[1:], np.zeros_like(kept[0])])
        is_last = ~next_is_kept[times, envs]
        shown = joint.shown[times, envs]
        return Rollout(
            observations=shown,
            actions=joint.actions[times, envs],
            outputs=self._outputs(shown),
            rewards=joint.rewards[times, envs].astype(np.float32),
            terminated=joint.terminated[times, envs],
            is_last=is_last,
            final_observations=joint.shown[times[is_last] + 1, envs[is_last]],
        )

    def restore(self, snapshot: dict[str, Any] | bytes) -> None:
        if isinstance(snapshot, bytes):
            snapshot = ppo_migration.runner_snapshot(snapshot, self)
        super().restore(snapshot)


def _checked_rewards(rewards: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.float64]:
    if rewards.size != np.prod(shape):
        raise RunError("the environment's reward is a vector; list a wrapper in env.wrappers that makes it one number")
    if not np.isfinite(rewards).all():
        raise RunError("diverged: the environment gave a reward that is not finite")
    return rewards.reshape(shape).astype(np.float64)
