"""Acting in NumPy inside RLlib's sampling loop. Its connectors and Torch take several times as long over one step."""

import math
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from ray.rllib.core import Columns

from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.algorithms.rllib_options import callbacks_in_use
from jamlab.algorithms.stock.masking import FORBIDDEN, MaskedModule
from jamlab.algorithms.stock.policy_export import saved_policy


class Shortcut:
    """Stands in for `MaskedModule` and RLlib's default connectors, while the weights stay those of `policy`."""

    def __init__(self, policy: NetworkPolicy, log_deviation_limit: float) -> None:
        self._policy, self._codec, self._limit = policy, policy.codec, log_deviation_limit

    @classmethod
    def of(cls, runner: Any) -> Self | None:
        """For a `StockRunner`, unless it has other parts, or code of the user's would meet the stand-in."""
        config, module, view = runner.config, runner.module, runner.view
        plain = (
            type(module) is MaskedModule
            and not (module.is_stateful() or callbacks_in_use(config) or config._env_to_module_connector)
            and config.add_default_connectors_to_env_to_module_pipeline
            and config.add_default_connectors_to_module_to_env_pipeline
            and all(parameter.is_cpu for parameter in module.parameters())
            and view.flat
            and (view.codec.branches or view.actions.is_bounded())
        )
        policy = plain and saved_policy(config, view, module, runner._env_to_module, runner._module_to_env)
        limit = config.model_config.get("log_std_clip_param", 20)
        return cls(policy, limit) if isinstance(policy, NetworkPolicy) else None

    def to_module(self, *, episodes: list[Any], **_: Any) -> dict[str, Any]:
        return {Columns.OBS: torch.from_numpy(np.array([episode.observations.data[-1] for episode in episodes]))}

    def forward_exploration(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        observations, features = batch[Columns.OBS].numpy(), self._codec.features
        outputs = self._policy.outputs(observations[:, :features])
        if self._codec.mask:
            outputs[observations[:, features:] == 0] = FORBIDDEN
        return {Columns.ACTION_DIST_INPUTS: outputs}

    def to_env(self, *, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        outputs = batch[Columns.ACTION_DIST_INPUTS]
        actions, log_chances = self._choices(outputs) if self._codec.branches else self._amounts(outputs)
        taken = actions if self._codec.branches else actions.clip(-1, 1)
        return batch | {Columns.ACTIONS: actions, Columns.ACTIONS_FOR_ENV: taken, Columns.ACTION_LOGP: log_chances}

    def _choices(self, logits: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[np.float32]]:
        waits = torch.empty(logits.shape, dtype=torch.float64).exponential_().numpy()
        actions, rows = self._codec.best(logits - np.log(waits)), np.arange(len(logits))
        log_chances = np.zeros(len(logits), np.float32)
        for branch, chosen in zip(self._codec.split(logits), actions.T, strict=True):
            log_chances += branch[rows, chosen] - np.logaddexp.reduce(branch, axis=1)
        return actions[:, 0] if actions.shape[1] == 1 else actions, log_chances

    def _amounts(self, outputs: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[np.float32]]:
        means, log_deviations = outputs[:, : self._codec.action_size], outputs[:, self._codec.action_size :]
        log_deviations.clip(-self._limit, self._limit, out=log_deviations)
        noise = torch.randn(means.shape).numpy()
        log_densities = -(noise**2) / 2 - log_deviations - math.log(2 * math.pi) / 2
        return means + np.exp(log_deviations) * noise, log_densities.sum(axis=1)
