"""The baseline that every environment has."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jamlab.envs.masks import MASK_KEY, allowed_choices
from jamlab.envs.policy import Policy, batch_size, draw_actions
from jamlab.errors import InputError


class RandomPolicy(Policy):
    """Any action that the mask in the observation or in `info` allows, all equally often.

    Args:
        actions: The environment's action space.
    """

    def __init__(self, actions: gymnasium.Space) -> None:
        self.actions = true_bounds(actions) if isinstance(actions, spaces.Box) else copy.deepcopy(actions)
        self.first_action = int(actions.start) if isinstance(actions, spaces.Discrete) else 0

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.floating]:
        if not isinstance(self.actions, spaces.Discrete):
            raise InputError(f"the actions {self.actions} have no table of probabilities")
        masks = np.array([self._allowed(mask)[0] for mask in _masks(observations, None)], float)
        return masks / masks.sum(axis=1, keepdims=True)

    def act(self, observations: Any, rng: np.random.Generator | None = None, greedy: bool = True) -> NDArray[Any]:
        return self.respond(observations, None, rng, greedy)

    def respond(
        self,
        observations: Any,
        infos: Sequence[dict[str, Any]] | None,
        rng: np.random.Generator | None = None,
        greedy: bool = True,
    ) -> NDArray[Any]:
        rng, masks = rng or np.random.default_rng(), _masks(observations, infos)
        masked_bits = isinstance(self.actions, spaces.MultiBinary) and any(mask is not None for mask in masks)
        if not masked_bits and not isinstance(self.actions, spaces.Discrete | spaces.MultiDiscrete):
            self.actions.seed(int(rng.integers(2**31)))
            return np.array([self.actions.sample() for _ in masks])
        branches = zip(*map(self._allowed, masks), strict=True)
        drawn = np.stack([draw_actions(np.array(rows, float), rng) for rows in branches], axis=1)
        drawn = drawn.reshape(-1, *self.actions.shape or ()) + np.asarray(getattr(self.actions, "start", 0))
        return drawn.astype(self.actions.dtype)

    def _allowed(self, mask: Any) -> list[NDArray[Any]]:
        """The flags of each part of the action."""
        if isinstance(self.actions, spaces.MultiBinary):
            sizes = np.full(self.actions.shape, 2).ravel()
        else:
            sizes = np.ravel(getattr(self.actions, "nvec", getattr(self.actions, "n", 0)))
        return [np.ones(size) for size in sizes] if mask is None else allowed_choices(mask, sizes)


def true_bounds(box: spaces.Box) -> spaces.Box:
    """A copy in which a bound of the largest float, which by custom stands for none, is infinite."""
    if not np.issubdtype(box.dtype, np.floating):
        return copy.deepcopy(box)
    largest = min(float(np.finfo(box.low.dtype).max), float(np.finfo(np.float32).max))
    low, high = np.where(box.low <= -largest, -np.inf, box.low), np.where(box.high >= largest, np.inf, box.high)
    return spaces.Box(low, high, dtype=box.low.dtype.type)


def _masks(observations: Any, infos: Sequence[dict[str, Any]] | None) -> list[Any]:
    """Each row's action mask, or None."""
    if isinstance(observations, dict) and (masks := observations.get(MASK_KEY)) is not None:
        return list(zip(*masks, strict=True) if isinstance(masks, tuple) else masks)
    return [info.get(MASK_KEY) for info in infos or [{}] * batch_size(observations)]
