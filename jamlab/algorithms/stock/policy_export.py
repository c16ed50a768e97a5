"""From a stock env runner's module and connectors to the plainest saved policy that acts exactly as they do."""

import copy
from typing import Any

import numpy as np
import torch
from ray import cloudpickle
from ray.rllib.algorithms.dqn.default_dqn_rl_module import DefaultDQNRLModule
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.utils.numpy import SMALL_NUMBER

from jamlab.algorithms.deep.module_policy import ModulePolicy
from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.algorithms.spaces.dense import Layer
from jamlab.algorithms.spaces.policy import EncodedPolicy
from jamlab.algorithms.stock.policy import ConnectorPolicy
from jamlab.algorithms.stock.view import View, has_own_module

_ACTIVATIONS = {
    torch.nn.ReLU: "relu",
    torch.nn.Tanh: "tanh",
    torch.nn.SiLU: "silu",
    torch.nn.ELU: "elu",
    torch.nn.Sigmoid: "sigmoid",
}
_DEFAULT_CONNECTORS = {
    "AddObservationsFromEpisodesToBatch",
    "AddStatesFromEpisodesToBatch",
    "AddTimeDimToBatchAndZeroPad",
    "BatchIndividualItems",
    "NumpyToTensor",
}


def saved_policy(config: Any, view: View, module: Any, to_module: Any, to_env: Any) -> EncodedPolicy:
    """Plain arrays for RLlib's default dense and LSTM networks, with or without `MeanStdFilter`; else a pickle."""
    stochastic = not isinstance(module, DefaultDQNRLModule)
    added = [each for each in to_module.connectors if type(each).__name__ not in _DEFAULT_CONNECTORS]
    acts_plainly = config._module_to_env_connector is None and (view.codec.branches or config.normalize_actions)
    if view.flat and acts_plainly and [type(each) for each in added] in ([], [MeanStdFilter]):
        if not has_own_module(config) and (layers := _layers(module)):
            input_filter = _filter(added[0], view.codec.features) if added else None
            return NetworkPolicy(layers[0], stochastic, view.codec, layers[1], input_filter=input_filter)
        if not added and not module.is_stateful() and len(view.codec.branches) == 1 and not view.codec.mask:
            return ModulePolicy(copy.deepcopy(module).cpu(), stochastic, view.codec)
    return ConnectorPolicy(view, stochastic, cloudpickle.dumps((copy.deepcopy(module).cpu(), to_module, to_env)))


def _acting_parts(module: Any) -> list[Any]:
    if isinstance(module, DefaultDQNRLModule):  # of a dueling network, the advantages alone decide the action
        return [module.encoder, module.af] if module.num_atoms == 1 else []
    if hasattr(module, "pi_encoder"):
        return [module.pi_encoder, module.pi]
    if hasattr(module, "pi"):
        return [getattr(module.encoder, "actor_encoder", None) or module.encoder.encoder, module.pi]
    return []


def _layers(module: Any) -> tuple[list[Layer], list[str]] | None:
    """The acting network's layers and the activation after each but the last, or None if it has other parts."""
    layers: list[Layer] = []
    activations: list[str] = []
    parts = _acting_parts(module)
    for leaf in (each for part in parts for each in part.modules() if not list(each.children())):
        if type(leaf) is torch.nn.Linear:
            layers.append((_array(leaf.weight), _array(leaf.bias, leaf.out_features)))
            activations.append("linear")
        elif type(leaf) is torch.nn.LSTM:
            for of_input, of_state, *biases in leaf.all_weights:
                bias = sum(biases) if biases else None
                layers.append((_array(torch.cat([of_input, of_state], dim=1)), _array(bias, len(of_input))))
                activations.append("lstm")
        elif type(leaf) in _ACTIVATIONS and activations[-1:] == ["linear"]:
            activations[-1] = _ACTIVATIONS[type(leaf)]
        else:
            return None
    if activations[-1:] != ["linear"]:
        return None
    if (free := getattr(parts[-1], "log_std", None)) is not None:  # deviations that do not depend on the observation
        weights, means = layers[-1]
        layers[-1] = np.concatenate([weights, np.zeros_like(weights)]), np.concatenate([means, _array(free)])
    return layers, activations[:-1]


def _filter(connector: Any, features: int) -> Any:
    [state] = connector.get_state().values()
    statistics = connector._filters[None].running_stats
    mean = statistics.mean if state["de_mean_to_zero"] else 0.0
    deviation = statistics.std + SMALL_NUMBER if state["de_std_to_one"] else 1.0
    return np.array([np.broadcast_to(row, features) for row in (mean, deviation, state["clip_by_value"] or np.inf)])


def _array(weights: Any, zeros: int = 0) -> Any:
    return np.zeros(zeros, np.float32) if weights is None else weights.detach().cpu().numpy().copy()
