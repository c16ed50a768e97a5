"""An environment as a network sees it."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from numpy.typing import NDArray

from jamlab.algorithms.spaces.codec import Codec
from jamlab.algorithms.spaces.describing import make_codec, network_spaces
from jamlab.envs.global_random import own_global_random
from jamlab.envs.wrapper_statistics import (
    freeze_statistics,
    gathered_statistics,
    last_normaliser,
    read_statistics,
    wrappers_of,
)

PROBE_STEPS = 5


def probe_codec(make_env: Callable[[], gymnasium.Env], history: int = 0) -> Codec:
    """The codec of an environment. A throwaway copy takes a few steps, to show its `info` and its wrappers' memory.

    Args:
        make_env: Makes the environment.
        history: How many earlier observations and actions the network is also given.
    """
    with own_global_random(0), make_env() as env:
        make_codec(env.observation_space, env.action_space, history)  # refuses bad spaces before any step
        fresh, (_, info) = read_statistics(env), _play(env, seed=0)
        codec = make_codec(env.observation_space, env.action_space, history, info)
        gathered = gathered_statistics(env, fresh)
    return dataclasses.replace(codec, needs_wrappers=change_observations(make_env, gathered))


def change_observations(make_env: Callable[[], gymnasium.Env], statistics: dict[str, Any]) -> bool:
    """Whether an environment whose wrappers hold `statistics` shows anything else than a new one.

    Args:
        make_env: Makes the environment.
        statistics: What `gathered_statistics` returned.
    """

    def shown(held: dict[str, Any], seed: int) -> list[Any]:
        with own_global_random(0), make_env() as env:
            freeze_statistics(env, held)
            return _play(env, seed)[0]

    return bool(statistics) and not all(
        data_equivalence(shown({}, seed), shown(statistics, seed)) for seed in (1, 2, 3)
    )


def _play(env: gymnasium.Env, seed: int) -> tuple[list[Any], dict[str, Any]]:
    with own_global_random(seed):
        observation, info = env.reset(seed=seed)
        observations, seen = [copy.deepcopy(observation)], dict(info)
        for _ in range(PROBE_STEPS):
            codec = make_codec(env.observation_space, env.action_space, 0, info)
            outputs = np.zeros((1, sum(codec.branches) or codec.action_size))
            action = codec.decode(codec.best(outputs, codec.allowed(observation, [info])))[0]
            observation, _, terminated, truncated, info = env.step(action)
            observations.append(copy.deepcopy(observation))
            seen = info | seen
            if terminated or truncated:
                break
    return observations, seen


class EncodedEnv(gymnasium.Wrapper):
    """Shows one float32 vector: `codec.features` inputs, then `codec.mask_size` flags that are 1 for allowed choices.

    It takes a Discrete or MultiDiscrete action that counts from 0, or a flat Box from -1 to 1.

    Args:
        env: The environment, new.
        codec: What `probe_codec` returned for it.
    """

    def __init__(self, env: gymnasium.Env, codec: Codec) -> None:
        super().__init__(env)
        self.codec = codec
        self.observation_space, self.action_space = network_spaces(codec)
        self._fresh_statistics = read_statistics(env)
        self._first_action = codec.actions["starts"][0] if codec.branches and not codec.actions["shape"] else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[NDArray[np.float32], dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._show(observation, info, None), info

    def step(self, action: Any) -> tuple[NDArray[np.float32], Any, bool, bool, dict[str, Any]]:
        decoded = self.codec.decode(action)[0] if self._first_action is None else int(action) + self._first_action
        observation, reward, terminated, truncated, info = self.env.step(decoded)
        past = self.codec.remember(self._inputs, action) if self.codec.history else None
        return self._show(observation, info, past), reward, terminated, truncated, info

    def trained_codec(self) -> Codec:
        """The codec for a saved policy: with the statistics that the wrappers have gathered by now."""
        normalisation = None
        if normaliser := last_normaliser(self.env):
            mean, deviation = normaliser.obs_rms.mean, np.sqrt(normaliser.obs_rms.var + normaliser.epsilon)
            normalisation = {"mean": np.ravel(mean).tolist(), "deviation": np.ravel(deviation).tolist()}
        gathered = gathered_statistics(self.env, self._fresh_statistics)
        return dataclasses.replace(self.codec, normalisation=normalisation, wrapper_statistics=gathered)

    def _show(self, observation: Any, info: dict[str, Any], past: NDArray[np.float32] | None) -> NDArray[np.float32]:
        if (codec := self.codec).is_plain:
            return np.array(observation, np.float32).reshape(codec.features)
        self._inputs: NDArray[np.float32] = codec.with_past(codec.encode(observation), past)
        if (allowed := codec.allowed(observation, [info])) is None:
            return self._inputs[0]
        return np.concatenate([self._inputs, allowed], axis=1, dtype=np.float32)[0]


def trained_codec(env: Any) -> Codec:
    """`EncodedEnv.trained_codec` of an environment under further wrappers, or of the first in a `SyncVectorEnv`."""
    first = env.unwrapped.envs[0] if isinstance(env, gymnasium.vector.VectorEnv) else env
    return next(each for each in wrappers_of(first) if isinstance(each, EncodedEnv)).trained_codec()
