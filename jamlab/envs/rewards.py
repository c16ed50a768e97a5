"""Rewards as numbers, and what the task itself pays beneath the wrappers that reshape that for learning.

`TaskRewards` sees beneath the wrappers by putting a recorder in place of a layer's `step`, for the time of a score.
"""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from jamlab.envs.wrapper_statistics import wrappers_of
from jamlab.errors import RunError

_NUMBER = float | int  # made once, since it is needed at every step


def reward_number(reward: Any) -> float:
    """A reward as a float. An array of one is a number, and a longer one is refused."""
    if isinstance(reward, _NUMBER):
        return float(reward)
    values = np.asarray(reward)
    if values.size != 1:
        raise RunError(
            f"the environment's reward is a vector of {values.size} numbers; "
            "list a wrapper in env.wrappers that makes it one"
        )
    return float(values.item())


def paid_reward(reward: Any, true_reward: Any) -> float:
    """What a step counts for in a score: the `true_reward` of its `info`, or if that is None, its reward."""
    return reward_number(reward if true_reward is None else true_reward)


class NumberReward(gymnasium.RewardWrapper):
    """Goes beneath those of Gymnasium's wrappers that cannot take an array of one."""

    changes_only = ()

    def reward(self, reward: Any) -> float:
        return reward_number(reward)


def is_unwrapped(env: gymnasium.Env) -> bool:
    """Whether it has only the wrappers of `gymnasium.make`, which pass each step and its reward on as they are."""
    usual = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit)
    return all(type(wrapper) in usual for wrapper in wrappers_of(env))


class TaskRewards:
    """Watches the steps of the innermost layer of an environment whose reward is one number.

    That is the environment itself, or else the wrapper that makes one number of its vector. All layers are watched
    until a step has shown which.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self._watches = [_Watch(layer) for layer in (env.unwrapped, *reversed(wrappers_of(env)))]

    def clear(self) -> None:
        """Leave out the steps since the last `take`, such as those that a wrapper takes in its `reset`."""
        for watch in self._watches:
            watch.steps.clear()

    def take(self, info: dict[str, Any]) -> float:
        """What the task paid for the outermost step that gave `info`. A wrapper may have taken several steps for it."""
        if len(self._watches) > 1:
            self._narrow()
        steps = self._watches[0].steps
        # A `true_reward` that is not the watched layer's was set by a wrapper, which so defines a task of its own.
        if "true_reward" in info and (not steps or info["true_reward"] is not steps[-1].true_reward):
            paid = reward_number(info["true_reward"])
        else:
            paid = sum(paid_reward(*step) for step in steps)
        self.clear()
        return paid

    def stop(self) -> None:
        """Leave the environment as it was."""
        while self._watches:
            self._watches.pop().stop()

    def _narrow(self) -> None:
        """Stop watching the outer layers if the innermost gives one number, and else stop watching the innermost."""
        while len(self._watches) > 1 and self._watches[0].steps:
            first_step = self._watches[0].steps[0]
            if np.size(first_step.reward) == 1:
                self._watches.pop().stop()
            else:
                self._watches.pop(0).stop()


class _Step(NamedTuple):
    reward: Any
    true_reward: Any  # None if `info` has none


class _Watch:
    """Notes the reward and the `true_reward` of each step of one layer."""

    def __init__(self, layer: gymnasium.Env) -> None:
        self.steps: list[_Step] = []
        self._layer = layer
        self._step = layer.step
        self._had_its_own = "step" in vars(layer)  # rather than its class's
        vars(layer)["step"] = self._watched

    def stop(self) -> None:
        if self._had_its_own:
            vars(self._layer)["step"] = self._step
        else:
            del vars(self._layer)["step"]

    def _watched(self, action: Any) -> Any:
        result = self._step(action)
        _, reward, _, _, info = result
        self.steps.append(_Step(reward, info.get("true_reward")))
        return result
