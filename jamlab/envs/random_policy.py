"""The baseline that every environment has."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jamlab.envs.policy import Policy, batch_size, draw_actions
from jamlab.errors import InputError


class RandomPolicy(Policy):
    """Any action that the mask in the observation or in `info` allows, all equally often.

    Args:
        actions: The environment's action space.
    """

    def __init__(self, actions: gymnasium.Space) -> None:
        self.actions = copy.deepcopy(actions)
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
        if not isinstance(self.actions, spaces.Discrete | spaces.MultiDiscrete):
            self.actions.seed(int(rng.integers(2**31)))
            return np.array([self.actions.sample() for _ in masks])
        branches = zip(*map(self._allowed, masks), strict=True)
        drawn = np.stack([draw_actions(np.array(rows, float), rng) for rows in branches], axis=1)
        return drawn.reshape(-1, *self.actions.shape or ()) + np.asarray(self.actions.start)

    def _allowed(self, mask: Any) -> list[NDArray[Any]]:
        """The flags of each part of the action. A mask that allows nothing is taken to allow all."""
        sizes = np.ravel(getattr(self.actions, "nvec", getattr(self.actions, "n", 0)))
        flags = np.ones(sizes.sum()) if mask is None else np.hstack([np.ravel(part) for part in _parts(mask)]) != 0
        parts = [flags] if len(sizes) == 1 else np.split(flags, sizes.cumsum()[:-1])
        return [part if part.any() else np.ones(len(part)) for part in parts]


def _parts(mask: Any) -> Any:
    return mask if isinstance(mask, tuple) else [mask]


def _masks(observations: Any, infos: Sequence[dict[str, Any]] | None) -> list[Any]:
    """Each row's action mask, or None."""
    if isinstance(observations, dict) and (masks := observations.get("action_mask")) is not None:
        return list(zip(*masks, strict=True) if isinstance(masks, tuple) else masks)
    return [info.get("action_mask") for info in infos or [{}] * batch_size(observations)]
