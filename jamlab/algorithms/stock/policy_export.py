"""From a stock env runner's module and connectors to the plainest saved policy that acts exactly as they do.

There are three, plainest first. `NetworkPolicy` is arrays, read off the layers of one of RLlib's default networks.
`ModulePolicy` pickles a module that needs no connectors. `ConnectorPolicy` pickles the module and its connectors.
"""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from ray import cloudpickle
from ray.rllib.algorithms.dqn.default_dqn_rl_module import DefaultDQNRLModule
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.utils.numpy import SMALL_NUMBER

from jamlab.algorithms.deep.module_policy import ModulePolicy
from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.algorithms.rllib_options import has_own_module
from jamlab.algorithms.spaces.dense import Layer
from jamlab.algorithms.spaces.policy import EncodedPolicy
from jamlab.algorithms.stock.policy import ConnectorPolicy
from jamlab.algorithms.stock.view import View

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
    codec = view.codec
    stochastic = not isinstance(module, DefaultDQNRLModule)
    added = [connector for connector in to_module.connectors if type(connector).__name__ not in _DEFAULT_CONNECTORS]
    at_most_a_filter = [type(connector) for connector in added] in ([], [MeanStdFilter])
    acts_plainly = config._module_to_env_connector is None and (codec.branches or config.normalize_actions)

    if view.flat and acts_plainly and at_most_a_filter:
        network = None if has_own_module(config) else _layers(module)
        if network:
            layers, activations = network
            input_filter = _filter(added[0], codec.features) if added else None
            return NetworkPolicy(layers, stochastic, codec, activations, input_filter=input_filter)
        if not added and not module.is_stateful() and len(codec.branches) == 1 and not codec.mask:
            return ModulePolicy(copy.deepcopy(module).cpu(), stochastic, codec)
    parts = copy.deepcopy(module).cpu(), to_module, to_env
    return ConnectorPolicy(view, stochastic, cloudpickle.dumps(parts))


def _acting_parts(module: Any) -> list[torch.nn.Module]:
    """The encoder and the head that lead to the action. Empty for a module that is not known."""
    if isinstance(module, DefaultDQNRLModule):  # of a dueling network, the advantages alone decide the action
        return [module.encoder, module.af] if module.num_atoms == 1 else []
    if hasattr(module, "pi_encoder"):
        return [module.pi_encoder, module.pi]
    if hasattr(module, "pi"):
        encoder = getattr(module.encoder, "actor_encoder", None)
        if encoder is None:  # the actor and the critic share one
            encoder = module.encoder.encoder
        return [encoder, module.pi]
    return []


def _leaves(parts: list[torch.nn.Module]) -> list[torch.nn.Module]:
    leaves = []
    for part in parts:
        leaves += [inner for inner in part.modules() if not list(inner.children())]
    return leaves


def _layers(module: Any) -> tuple[list[Layer], list[str]] | None:
    """The acting network's layers and the activation after each but the last, or None if it has other parts."""
    layers: list[Layer] = []
    activations: list[str] = []
    parts = _acting_parts(module)
    for leaf in _leaves(parts):
        if type(leaf) is torch.nn.Linear:
            layers.append((_array(leaf.weight), _array(leaf.bias, leaf.out_features)))
            activations.append("linear")
        elif type(leaf) is torch.nn.LSTM:
            for input_weights, state_weights, *biases in leaf.all_weights:
                joined = torch.cat([input_weights, state_weights], dim=1)
                bias = sum(biases) if biases else None
                layers.append((_array(joined), _array(bias, len(joined))))
                activations.append("lstm")
        elif type(leaf) in _ACTIVATIONS and activations[-1:] == ["linear"]:
            activations[-1] = _ACTIVATIONS[type(leaf)]
        else:
            return None
    if activations[-1:] != ["linear"]:
        return None
    free_log_deviations = getattr(parts[-1], "log_std", None)
    if free_log_deviations is not None:  # they do not depend on the observation: further outputs, with no weights
        weights, means = layers[-1]
        weights = np.concatenate([weights, np.zeros_like(weights)])
        layers[-1] = weights, np.concatenate([means, _array(free_log_deviations)])
    return layers, activations[:-1]


def _filter(connector: MeanStdFilter, features: int) -> NDArray[np.floating]:
    """The connector's statistics as `dense.filtered` takes them."""
    [state] = connector.get_state().values()
    statistics = connector._filters[None].running_stats
    mean = statistics.mean if state["de_mean_to_zero"] else 0.0
    deviation = statistics.std + SMALL_NUMBER if state["de_std_to_one"] else 1.0
    limit = state["clip_by_value"] or np.inf
    return np.array([np.broadcast_to(row, features) for row in (mean, deviation, limit)])


def _array(weights: Any, zeros: int = 0) -> NDArray[np.float32]:
    """A copy of a tensor, or this many zeros for the bias of a layer that has none."""
    if weights is None:
        return np.zeros(zeros, np.float32)
    return weights.detach().cpu().numpy().copy()
