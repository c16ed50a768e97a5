"""Where an environment says which actions are allowed: in its observation, in `info`, or by `action_masks()`.

The method is sb3-contrib's convention. Its answer is put into `info`, so that all other code knows two places only.
"""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jamlab.errors import RunError

MASK_KEY, MASK_METHOD = "action_mask", "action_masks"
FIRST_STEPS = 5  # in which a mask that `reset` lacks is still in time. A later one stops training with `LATE_MASK`
LATE_MASK = f"info['{MASK_KEY}'] appeared only in training; the environment must give it from `reset` on"


def has_mask_method(env: gymnasium.Env) -> bool:
    """Whether the environment, or a wrapper around it, has `action_masks`."""
    return env.has_wrapper_attr(MASK_METHOD)


def with_method_mask(env: gymnasium.Env, info: dict[str, Any], terminated: bool = False) -> dict[str, Any]:
    """`info` with the answer of `action_masks()`. An episode that has ended has no next action to ask about."""
    if terminated or MASK_KEY in info:
        return info
    mask = env.get_wrapper_attr(MASK_METHOD)
    return info | {MASK_KEY: mask() if callable(mask) else mask}


def first_info(env: gymnasium.Env) -> dict[str, Any]:
    """An `info` from the start of a throwaway episode: the first that has a mask, if one does."""
    _, info = env.reset(seed=0)
    if has_mask_method(env):
        return with_method_mask(env, info)
    can_be_masked = isinstance(env.action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    if observes_mask(env.observation_space) or not can_be_masked:
        return info
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    for _ in range(FIRST_STEPS):
        if MASK_KEY in info:
            break
        _, _, terminated, truncated, info = env.step(actions.sample())
        if terminated or truncated:
            break
    return info


def observes_mask(observations: gymnasium.Space) -> bool:
    """Whether the mask is a part of the observation."""
    return isinstance(observations, spaces.Dict) and MASK_KEY in observations.spaces


def allowed_choices(mask: Any, sizes: Any) -> list[NDArray[np.bool_]]:
    """The flags of each part of an action, whose numbers of choices are `sizes`. Allowing nothing allows all."""
    flags = (np.hstack([np.ravel(part) for part in mask]) if isinstance(mask, tuple) else np.ravel(mask)) != 0
    if len(flags) != sum(sizes):
        raise RunError(f"the action mask has {len(flags)} entries, and the actions have {sum(sizes)} choices")
    branches = [flags] if len(sizes) == 1 else np.split(flags, np.cumsum(sizes)[:-1])
    return [branch if branch.any() else ~branch for branch in branches]


def allowed_rows(masks: Any, size: int) -> NDArray[np.bool_]:
    """A row of flags for each mask of a `Discrete` action. A mask that is None allows all."""
    return np.array([np.ones(size, bool) if mask is None else allowed_choices(mask, [size])[0] for mask in masks])
