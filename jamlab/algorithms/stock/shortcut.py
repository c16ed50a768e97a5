"""Acting in NumPy inside RLlib's sampling loop. Its connectors and Torch take several times as long over one step.

For one call of `sample`, the runner's module and its two connector pipelines are replaced by a `Shortcut`. That gives
the same columns as they do. It draws from Torch's generator, which RLlib seeds and checkpoints keep.
"""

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

_DEFAULT_LOG_DEVIATION_LIMIT = 20  # RLlib's


def _has_default_parts(runner: Any) -> bool:
    config = runner.config
    module = runner.module
    view = runner.view
    if type(module) is not MaskedModule or module.is_stateful():
        return False
    if callbacks_in_use(config) or config._env_to_module_connector:
        return False
    return (
        config.add_default_connectors_to_env_to_module_pipeline
        and config.add_default_connectors_to_module_to_env_pipeline
        and all(parameter.is_cpu for parameter in module.parameters())
        and view.flat
        and (bool(view.codec.branches) or view.actions.is_bounded())
    )


class Shortcut:
    """Stands in for `MaskedModule` and RLlib's default connectors, while the weights stay those of `policy`."""

    def __init__(self, policy: NetworkPolicy, log_deviation_limit: float) -> None:
        self._policy = policy
        self._codec = policy.codec
        self._limit = log_deviation_limit

    @classmethod
    def of(cls, runner: Any) -> Self | None:
        """For a `StockRunner`, unless it has other parts, or code of the user's would meet the stand-in."""
        if not _has_default_parts(runner):
            return None
        policy = saved_policy(runner.config, runner.view, runner.module, runner._env_to_module, runner._module_to_env)
        if not isinstance(policy, NetworkPolicy):
            return None
        return cls(policy, runner.config.model_config.get("log_std_clip_param", _DEFAULT_LOG_DEVIATION_LIMIT))

    def to_module(self, *, episodes: list[Any], **_: Any) -> dict[str, Any]:
        """In place of the env-to-module connectors: each episode's last observation."""
        observations = np.array([episode.observations.data[-1] for episode in episodes])
        return {Columns.OBS: torch.from_numpy(observations)}

    def forward_exploration(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        """In place of the module: the logits, or the means and log deviations."""
        observations = batch[Columns.OBS].numpy()
        features = self._codec.features
        outputs = self._policy.outputs(observations[:, :features])
        if self._codec.mask:
            outputs[observations[:, features:] == 0] = FORBIDDEN
        return {Columns.ACTION_DIST_INPUTS: outputs}

    def to_env(self, *, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        """In place of the module-to-env connectors: drawn actions, and their log probabilities."""
        outputs = batch[Columns.ACTION_DIST_INPUTS]
        if self._codec.branches:
            actions, log_chances = self._draw_discrete(outputs)
            taken = actions
        else:
            actions, log_chances = self._draw_continuous(outputs)
            taken = actions.clip(-1, 1)
        return batch | {Columns.ACTIONS: actions, Columns.ACTIONS_FOR_ENV: taken, Columns.ACTION_LOGP: log_chances}

    def _draw_discrete(self, logits: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[np.float32]]:
        # Minus the log of an exponential draw is Gumbel noise, with which the largest logit is a draw from the softmax.
        exponentials = torch.empty(logits.shape, dtype=torch.float64).exponential_().numpy()
        actions = self._codec.best(logits - np.log(exponentials))
        rows = np.arange(len(logits))
        log_chances = np.zeros(len(logits), np.float32)
        for branch, chosen in zip(self._codec.split(logits), actions.T, strict=True):
            log_chances += branch[rows, chosen] - np.logaddexp.reduce(branch, axis=1)
        if actions.shape[1] == 1:
            actions = actions[:, 0]
        return actions, log_chances

    def _draw_continuous(self, outputs: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[np.float32]]:
        means = outputs[:, : self._codec.action_size]
        log_deviations = outputs[:, self._codec.action_size :]
        log_deviations.clip(-self._limit, self._limit, out=log_deviations)
        noise = torch.randn(means.shape).numpy()
        log_densities = -(noise**2) / 2 - log_deviations - math.log(2 * math.pi) / 2
        return means + np.exp(log_deviations) * noise, log_densities.sum(axis=1)
