"""The base of the neural algorithms' env runners: environments behind a codec, and a module that acts in them.

It takes single steps, with RLlib's callbacks, and plays the episodes of RLlib's evaluation. What training makes of the
steps is left to a subclass: replay rows in `transitions.py`, and rollouts in `rollouts.py`.
"""

import dataclasses
import functools
from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.metrics import EPISODE_LEN_MEAN, EPISODE_RETURN_MAX, EPISODE_RETURN_MEAN, EPISODE_RETURN_MIN

from jamlab.algorithms.deep.acting import policy_of, random_action, single_actor_of
from jamlab.algorithms.deep.episodes import EpisodeCallbacks
from jamlab.algorithms.deep.module_policy import ModulePolicy
from jamlab.algorithms.rllib_options import callbacks_in_use
from jamlab.algorithms.runner import ArrayEnvRunner, refuse_copies_that_share
from jamlab.algorithms.spaces.codec import Codec
from jamlab.algorithms.spaces.encoded_env import EncodedEnv, network_spaces, probe_codec, trained_codec
from jamlab.algorithms.spaces.policy import EncodedPolicy
from jamlab.envs.rollout import MAX_EPISODE_STEPS
from jamlab.errors import RunError

Step = tuple[NDArray[np.float32], Sequence[Any], float]  # the observation, the action and the reward


@dataclasses.dataclass
class Ongoing:
    """One environment's episode so far."""

    index: int
    observation: NDArray[np.float32]
    total_reward: float = 0.0
    length: int = 0
    recent: list[Step] = dataclasses.field(default_factory=list)  # those that do not yet begin a replay row
    episode: SingleAgentEpisode | None = None


class NetworkRunner(ArrayEnvRunner):
    """`sample` gives RLlib's episodes, for its evaluation alone."""

    _action_noise = 0.0

    def make_env(self) -> None:
        self.codec = probe_codec(self.create_env, self.settings.history)
        refuse_copies_that_share(self.config, self.create_env)
        self.env = self._join([self.create_env(index) for index in range(self.config.num_envs_per_env_runner)])
        self.callbacks = EpisodeCallbacks(self)
        # Episode objects cost more than a step of a small environment, so they are built only for a callback.
        self.has_callbacks = bool(set(callbacks_in_use(self.config)) - {"on_environment_created"})
        self.callbacks.call("on_environment_created", env=self.env, env_context=self.env_context())

    def _join(self, envs: list[gymnasium.Env]) -> gymnasium.vector.SyncVectorEnv:
        """Callbacks expect a vector of environments; its own `step` is not used."""
        return gymnasium.vector.SyncVectorEnv([functools.partial(EncodedEnv, env, self.codec) for env in envs])

    def plain_spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        """The observations and actions of one environment, without the codec."""
        plain = self.env.envs[0].env
        return plain.observation_space, plain.action_space

    def check_spaces(self) -> None:
        self.settings.check_spaces(*self.plain_spaces())

    def get_spaces(self) -> dict[str, tuple[gymnasium.Space, gymnasium.Space]]:
        _, actions = network_spaces(self.codec)
        spaces = gymnasium.spaces.Box(-np.inf, np.inf, (self.codec.features,)), actions
        return {INPUT_ENV_SPACES: spaces, DEFAULT_MODULE_ID: spaces}

    def make_module(self) -> None:
        self.use_module(self.config.get_rl_module_spec(spaces=self.get_spaces(), inference_only=True).build())

    def use_module(self, module: Any) -> None:
        """Act by this module from now on."""
        self.module = module
        self._exploration = {"t": 0}
        arguments = self._exploration if self.config.explore else None
        self._policy = policy_of(module, self.codec, self.config, arguments)
        self._single_actor = single_actor_of(self._policy)

    def follow(self, module: Any) -> None:
        """Copy from a module on a GPU what acting needs."""
        if isinstance(self._policy, ModulePolicy):
            self.module.set_state(module.get_state())
        else:
            self.module.acting_network().weights.detach().copy_(module.acting_network().weights.detach())

    def trained_codec(self) -> Codec:
        """The codec for a saved policy: with the statistics that the wrappers have gathered by now."""
        return trained_codec(self.env)

    def see_as_trained(self, codec: Codec) -> None:
        """Give the environments' wrappers the statistics of training, and stop them from gathering more."""
        for env in self.env.envs:
            env.codec = codec
            EncodedPolicy(codec, self.config.stochastic).prepare(env.env)

    def sample(
        self, *, num_timesteps: int | None = None, num_episodes: int | None = None, **_: Any
    ) -> list[SingleAgentEpisode]:
        """Play new episodes for RLlib's evaluation, one after the other, and log their returns.

        Args:
            num_timesteps: How many steps to take. The last episode may be unfinished; it is not logged.
            num_episodes: Or how many episodes to finish.
        """
        if not self.config.in_evaluation:
            raise RunError("this runner's episodes are being learned from; call the algorithm's `evaluate`")
        self.has_callbacks = True
        ongoing = self._reset(0, self.draw_seed())
        steps = 0
        while not self._has_sampled_enough(steps, num_timesteps, num_episodes):
            terminated, truncated = self._step(ongoing)[2:]
            if terminated or truncated:
                ongoing = self._next_episode(ongoing)
            steps += 1
            if num_episodes and ongoing.length > MAX_EPISODE_STEPS:
                raise RunError(f"an episode did not end within {MAX_EPISODE_STEPS:,} steps; set max_episode_steps")
        episodes = self.callbacks.end_sample()
        self._log_sample(episodes, steps)
        if ongoing.length and ongoing.episode is not None:
            return [*episodes, ongoing.episode]
        return episodes

    def _has_sampled_enough(self, steps: int, num_timesteps: int | None, num_episodes: int | None) -> bool:
        if num_episodes is not None:
            return len(self.callbacks.ended) >= num_episodes
        assert num_timesteps is not None, "give `num_timesteps` or `num_episodes`"
        return steps >= num_timesteps

    def _log_sample(self, episodes: list[SingleAgentEpisode], steps: int) -> None:
        for episode in episodes:
            episode_return = episode.get_return()
            self.metrics.log_value(EPISODE_RETURN_MEAN, episode_return, reduce="mean")
            self.metrics.log_value(EPISODE_RETURN_MIN, episode_return, reduce="min")
            self.metrics.log_value(EPISODE_RETURN_MAX, episode_return, reduce="max")
            self.metrics.log_value(EPISODE_LEN_MEAN, len(episode), reduce="mean")
        self.metrics.log_value("num_episodes", len(episodes), reduce="sum")
        self.metrics.log_value("num_env_steps_sampled", steps, reduce="sum")

    def _first_episodes(self) -> deque[Ongoing]:
        return deque(self._reset(index, self.draw_seed()) for index in range(self.env.num_envs))

    def _next_episode(self, ended: Ongoing) -> Ongoing:
        self.record_episodes(1, ended.total_reward, ended.length)
        return self._reset(ended.index)

    def _reset(self, index: int, seed: int | None = None) -> Ongoing:
        observation, info = self.env.envs[index].reset(seed=seed)
        episode = self.callbacks.start(index, observation, info) if self.has_callbacks else None
        return Ongoing(index, observation, episode=episode)

    def _act(self, observation: NDArray[np.float32], explore_probability: float) -> Sequence[Any]:
        codec = self.codec
        rng = self.rng
        allowed = None
        if codec.mask:
            allowed = observation[None, codec.features :] > 0
            observation = observation[: codec.features]
        if explore_probability and rng.random() < explore_probability:
            return random_action(codec, allowed, rng)
        exploring_rng = rng if self.config.explore else None
        if self._single_actor:
            action = self._single_actor(observation, exploring_rng)
        else:
            action = self._policy.choose(observation[None], allowed, exploring_rng)[0].tolist()
        if self._action_noise:
            noise = rng.normal(0, self._action_noise, len(action)).tolist()
            return [min(max(number + change, -1.0), 1.0) for number, change in zip(action, noise, strict=True)]
        return action

    def _step(self, ongoing: Ongoing, explore_probability: float = 0.0) -> tuple[Sequence[Any], float, bool, bool]:
        """One step of an episode. Returns the network's action, the reward, and whether it terminated or truncated."""
        action = self._act(ongoing.observation, explore_probability)
        env_action = action[0] if self.codec.is_one_choice else np.array(action)
        outcome = self.env.envs[ongoing.index].step(env_action)
        ongoing.observation, reward, terminated, truncated, _ = outcome
        if ongoing.episode is not None:
            self.callbacks.step(ongoing.episode, ongoing.index, env_action, outcome)
        ongoing.total_reward += reward
        ongoing.length += 1
        return action, reward, terminated, truncated
