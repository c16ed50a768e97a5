"""What the module of a stock algorithm is shown of an environment."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.models.utils import get_filter_config

from jamlab.algorithms.spaces.codec import Codec
from jamlab.algorithms.spaces.encoded_env import EncodedEnv, network_spaces
from jamlab.errors import InputError, RunError


@dataclass(frozen=True)
class View:
    """RLlib's default networks get the codec's vector, or an image in its shape.

    A module or connector of the user's own was written for the environment's observations, and gets them `raw`.
    """

    codec: Codec
    observations: Space
    actions: Space
    raw: bool
    left_mask: str | None = None  # where a mask is that the user's own module has to obey

    @classmethod
    def of(cls, config: Any, codec: Codec, observations: Space, actions: Space) -> Self:
        shown, taken = network_spaces(codec)
        shown.mask_size = codec.mask_size  # type: ignore[attr-defined]  # for `MaskedModule`
        if not codec.branches and not config.normalize_actions:  # the module acts in the environment's units
            taken = spaces.flatten_space(actions)
            unbounded = {"low": [-math.inf] * codec.action_size, "high": [math.inf] * codec.action_size}
            codec = dataclasses.replace(codec, actions=codec.actions | unbounded)
        own_module, shape = has_own_module(config), observations.shape or ()
        own_code = own_module or config._env_to_module_connector is not None
        if codec.mask and not own_module and (own_code or not _can_mask(config)):
            raise InputError(
                "the environment has an action mask, which RLlib's default networks obey only in PPO, APPO and IMPALA "
                "without connectors; use one of those, a module of your own, or sac or ddqn"
            )
        if own_code and not codec.history:
            encoding_changes_nothing = isinstance(observations, spaces.Box) and observations.dtype == np.float32
            return cls(
                dataclasses.replace(codec, mask=None), observations, taken, not encoding_changes_nothing, codec.mask
            )
        if isinstance(observations, spaces.Box) and shown.shape == (math.prod(shape),) and _is_image(config, shape):
            shown = spaces.Box(-np.inf, np.inf, shape, np.float32)
        return cls(codec, shown, taken, raw=False)

    @property
    def flat(self) -> bool:
        """Whether the module takes the codec's vector, as it is."""
        return not self.raw and len(self.observations.shape or ()) == 1


class ViewedEnv(EncodedEnv):
    """An environment through a `View`. It holds a module of the user's own to the mask."""

    _checker: Codec | None = None
    _allowed: Any = None

    def __init__(self, env: gymnasium.Env, view: View) -> None:
        super().__init__(env, view.codec)
        self.raw, self.observation_space, self.action_space = view.raw, view.observations, view.actions
        if view.left_mask:
            self._checker = dataclasses.replace(view.codec, mask=view.left_mask)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._checker:
            branches = zip(self._checker.split(self._allowed), np.ravel(action), strict=True)
            if not all(flags[0, choice] for flags, choice in branches):
                raise RunError(
                    f"the module chose an action that the {self._checker.mask}'s action mask forbids; "
                    "a module of your own must read the mask, from the observation or through a connector"
                )
        return super().step(action)

    def _meet_unexpected_mask(self) -> None:
        if not self._checker:
            super()._meet_unexpected_mask()

    def _show(self, observation: Any, info: dict[str, Any], past: Any) -> Any:
        if self._checker:
            self._allowed = self._checker.allowed(observation, [info])
        encoded = super()._show(observation, info, past)
        return observation if self.raw else encoded.reshape(self.observation_space.shape or ())


def has_own_module(config: Any) -> bool:
    """Whether the network's code is not RLlib's or jamlab's."""
    spec = config.rl_module_spec
    classes = (getattr(spec, name, None) for name in ("module_class", "catalog_class"))
    return any(each is not None and not each.__module__.startswith(("ray.", "jamlab.")) for each in classes)


def _can_mask(config: Any) -> bool:
    return issubclass(getattr(config.rl_module_spec, "module_class", object), DefaultPPOTorchRLModule)


def _is_image(config: Any, shape: tuple[int, ...]) -> bool:
    """Whether RLlib would build convolutions for it. `ppo` does so only if asked."""
    if len(shape) != 3:
        return False
    if config.model_config.get("conv_filters") or hasattr(config, "hidden"):
        return bool(config.model_config.get("conv_filters"))
    try:
        return bool(get_filter_config(shape))
    except ValueError:
        return False
