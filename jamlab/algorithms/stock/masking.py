"""Action masks for the default networks of PPO, APPO and IMPALA.

The mask travels at the end of the observation. The network never sees it, and the logits of forbidden actions are
overwritten, as in Huang and Ontañón, "A Closer Look at Invalid Action Masking in Policy Gradient Algorithms" (2022).
"""

from typing import Any, Self

import torch
from gymnasium import spaces
from ray.rllib.algorithms.appo.torch.default_appo_torch_rl_module import DefaultAPPOTorchRLModule
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS

FORBIDDEN = -1e9  # a logit of minus infinity would make the entropy's gradient NaN


class MaskedModule(DefaultPPOTorchRLModule):
    """Takes the last `observation_space.mask_size` entries of an observation, if any, for flags of allowed actions."""

    def __init__(self, *, observation_space: Any = None, **kwargs: Any) -> None:
        mask_size = getattr(observation_space, "mask_size", 0)
        inputs = observation_space
        if mask_size:
            inputs = spaces.Box(observation_space.low[:-mask_size], observation_space.high[:-mask_size])
        super().__init__(observation_space=inputs, **kwargs)
        self.observation_space = observation_space
        self.mask_size = mask_size

    def train(self, mode: bool = True) -> Self:
        """These networks act alike in both modes, and RLlib's switching at every step takes a fifth of the time."""
        return self

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._masked(super()._forward(self._inputs(batch), **kwargs), batch)

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._masked(super()._forward_train(self._inputs(batch), **kwargs), batch)

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> torch.Tensor:
        return super().compute_values(self._inputs(batch), embeddings)

    def _inputs(self, batch: dict[str, Any]) -> dict[str, Any]:
        if not self.mask_size:
            return batch
        return {**batch, Columns.OBS: batch[Columns.OBS][..., : -self.mask_size]}

    def _masked(self, output: dict[str, Any], batch: dict[str, Any], key: str = Columns.ACTION_DIST_INPUTS) -> Any:
        if self.mask_size:
            flags = batch[Columns.OBS][..., -self.mask_size :]
            output[key] = output[key].masked_fill(flags == 0, FORBIDDEN)
        return output


class MaskedAPPOModule(MaskedModule, DefaultAPPOTorchRLModule):
    """The same for APPO, whose target network obeys the mask too."""

    def forward_target(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self._masked(super().forward_target(self._inputs(batch)), batch, TARGET_NETWORK_ACTION_DIST_INPUTS)


MASKED_MODULES = {DefaultPPOTorchRLModule: MaskedModule, DefaultAPPOTorchRLModule: MaskedAPPOModule}
