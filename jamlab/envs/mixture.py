"""The environment of `env.mixture`: one of several, drawn for each episode.

It holds a copy for each case, and passes each call on to the copy that was drawn. Its observation space is the smallest
that holds those of all cases.
"""

import copy
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from jamlab.envs.wrapper_statistics import wrappers_of
from jamlab.errors import InputError


class MixtureEnv(gymnasium.Env):
    """Draws each episode's environment with equal chances, and does not say which.

    Cases must have the spaces of `base`, apart from the bounds of real observations. One that numbers its
    observations in its own way can define `translator(base)`, which returns a function that renumbers them.

    Args:
        base: The environment without the mixture.
        cases: The environments to draw from.
    """

    def __init__(self, base: gymnasium.Env, cases: Sequence[gymnasium.Env]) -> None:
        self._envs = [base, *cases]
        self._number = 0  # of the present case among `_envs`
        self._translators: list[Callable[[Any], Any] | None] = [None]
        self._seeded: set[int] = set()
        shown_spaces = []
        for number, case in enumerate(cases, 1):
            if any(_gathers_statistics(wrapper) for wrapper in wrappers_of(case)):
                raise InputError("env.mixture: each case would normalise by itself; list that wrapper in env.wrappers")
            translator = getattr(case.unwrapped, "translator", None)
            self._translators.append(translator(base.unwrapped) if translator else None)
            shown = base.observation_space if translator else case.observation_space
            if case.action_space != base.action_space or shape_of(shown) != shape_of(base.observation_space):
                raise InputError(f"env.mixture, case {number}: changes the observations or the actions")
            shown_spaces.append(shown)
        self.observation_space = _covering(shown_spaces)
        self.action_space = base.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._seeded.clear()
        self._number = int(self.np_random.integers(1, len(self._envs)))
        case_seed = None
        if self._number not in self._seeded:  # each case is seeded once, at its first episode
            case_seed = int(self.np_random.integers(2**31))
            self._seeded.add(self._number)
        observation, info = self._envs[self._number].reset(seed=case_seed, options=options)
        return self._translated(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._envs[self._number].step(action)
        return self._translated(observation), reward, terminated, truncated, info

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _translated(self, observation: Any) -> Any:
        translate = self._translators[self._number]
        return translate(observation) if translate else observation

    def __getattr__(self, name: str) -> Any:
        """Those of the present case; before the first episode, of the base."""
        if name.startswith("_"):
            raise AttributeError(name)
        return self._envs[self._number].get_wrapper_attr(name)

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self._envs[0].unwrapped, gymnasium.utils.EzPickle):
            raise TypeError("the cases would be copied without their running episodes")
        return vars(self)


def shape_of(space: gymnasium.Space) -> Any:
    """What must be equal for a policy to carry over: a space, apart from the bounds of real observations."""
    if isinstance(space, spaces.Dict):
        return {key: shape_of(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return [shape_of(part) for part in space]
    return space.shape if isinstance(space, spaces.Box) else space


def _gathers_statistics(wrapper: gymnasium.Wrapper) -> bool:
    return hasattr(wrapper, "update_running_mean") or hasattr(wrapper, "get_statistics")


def _covering(parts: Sequence[Any]) -> gymnasium.Space:
    """A space that holds all the others, which have one shape."""
    first = parts[0]
    if isinstance(first, spaces.Dict):
        return spaces.Dict([(key, _covering([part[key] for part in parts])) for key in first])
    if isinstance(first, spaces.Tuple):
        return spaces.Tuple(map(_covering, zip(*parts, strict=True)))
    if isinstance(first, spaces.Box):
        return _covering_box(parts)
    return first


def _covering_box(boxes: Sequence[spaces.Box]) -> spaces.Box:
    """A subclass of `Box` keeps what it adds only if all agree on that."""
    low = np.min([box.low for box in boxes], axis=0)
    high = np.max([box.high for box in boxes], axis=0)
    plain = spaces.Box(low, high, dtype=low.dtype.type)
    additions = set()
    for box in boxes:
        added = {name: value for name, value in vars(box).items() if name not in vars(plain)}
        # Compared as pickles, since they may hold arrays. The round trip evens out which objects are shared.
        additions.add(pickle.dumps(pickle.loads(pickle.dumps(added))))
    if len(additions) > 1:
        return plain
    same_kind = copy.copy(boxes[0])
    vars(same_kind).update(vars(plain))
    return same_kind
