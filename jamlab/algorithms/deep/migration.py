"""Stored state of SAC and double DQN, in the form that the algorithm has now. State in that form passes unchanged.

There are two reasons for another form:

- The way of the loss. A compiled loss keeps each network, or pair of critics, in one tensor: a `DenseStack`. Plain
  Torch has a weight and a bias for each layer: `DenseLayers`. `weights_for` and `optimizer_state_for` split or join
  the arrays, so that a checkpoint of either opens in the other.
- Version 1 of the format, which `split_stacked_weights`, `name_optimizer_states` and `widen_rows` bring up to date.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import Tensor, nn

from jamlab.algorithms.deep.networks import DenseStack, consists_of_layers
from jamlab.errors import RunError

Array = NDArray[np.float32]
Entry = dict[str, Any]  # an optimizer's state for one parameter; empty before its first step
_MISFIT = "the checkpoint does not fit these networks"


def split_stacked_weights(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept all of a module's networks in one tensor, a row each."""
    if set(state) == {"weights"} and len(state["weights"]) == 2:
        q_network, target_network = np.split(state["weights"], 2)
        return {"q_network.weights": q_network, "target_network.weights": target_network}
    if set(state) == {"weights", "log_temperature"}:
        critics, actor, target_critics = np.split(state["weights"], [2, 3])
        return {
            "critics.weights": critics,
            "actor.weights": actor,
            "target_critics.weights": target_critics,
            "log_temperature": state["log_temperature"][0],
        }
    return state


def name_optimizer_states(state: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Version 1 listed each optimizer's two moments and its count, in the order of `names`."""
    if "adam" not in state:
        return state
    named = {}
    for name, (mean, square, step) in zip(names, state["adam"], strict=True):
        shape = () if mean.size == 1 else (-1, mean.shape[-1])
        moments = {"exp_avg": mean.reshape(shape), "exp_avg_sq": square.reshape(shape), "step": step}
        named[name] = {"module_id": DEFAULT_MODULE_ID, "state": {"state": {0: moments}}}
    return named


def widen_rows(buffer: dict[str, Any], gamma: float) -> dict[str, Any]:
    """Version 1's rows were one step long, and ended in 1 if the episode went on."""
    rows = buffer["rows"][:, :-1]
    continues = buffer["rows"][:, -1:]
    terminated = 1 - continues
    n_step = np.ones_like(continues)
    discounts = gamma * continues
    added, greatest_priority, exponent = buffer["scalars"]
    return {
        "rows": np.hstack([rows, terminated, n_step, discounts]),
        "priorities": buffer["priorities"],
        "rng": buffer["rng"],
        "counts": {"added": added, "greatest_priority": greatest_priority, "fixed_exponent": exponent},
    }


def weights_for(module: nn.Module, stored: dict[str, Any]) -> dict[str, Any]:
    """A module's stored state, with each dense network in the layout that `module` has for it."""
    state = dict(stored)
    for name, network in module.named_modules():
        packed = f"{name}.weights"
        if isinstance(network, DenseStack) and packed not in state:
            keys = [f"{name}.{key}" for key in network.layer_keys()]
            if {key for key in state if key.startswith(f"{name}.")} != set(keys):
                raise RunError(f"{_MISFIT}: its `{name}` has other layers")
            state[packed] = _joined([state.pop(key) for key in keys], network.weights)
        elif consists_of_layers(network) and packed in state:
            parameters = dict(network.named_parameters(name))
            arrays = _split(state.pop(packed), list(parameters.values()))
            state.update(zip(parameters, arrays, strict=True))
    return state


def optimizer_state_for(module: nn.Module, parameters: Sequence[Tensor], stored: dict[str, Any]) -> dict[int, Entry]:
    """The "state" of an optimizer's stored `state_dict`, for an optimizer of these parameters of `module`."""
    if "param_groups" in stored:
        places = []
        for group in stored["param_groups"]:
            places += group["params"]
    else:  # earlier releases
        places = sorted(stored["state"])
    entries = [stored["state"].get(place, {}) for place in places]
    if len(entries) < len(parameters):
        entries = _split_entries(module, parameters, entries)
    elif len(entries) > len(parameters):
        entries = _joined_entries(module, parameters, entries)
    return {place: entry for place, entry in enumerate(entries) if entry}


def _split_entries(module: nn.Module, parameters: Sequence[Tensor], entries: list[Entry]) -> list[Entry]:
    """From an entry for each network to one for each layer's weight and bias."""
    groups = _grouped_by_network(module, parameters)
    if len(entries) < len(groups):  # earlier releases left out what was frozen from the start
        remaining = iter(entries)
        entries = [next(remaining, {}) if group[0].requires_grad else {} for group in groups]
    if len(entries) != len(groups):
        raise RunError(f"{_MISFIT}: an optimizer has other parameters")
    result: list[Entry] = []
    for group, entry in zip(groups, entries, strict=True):
        result += _split_entry(entry, group)
    return result


def _grouped_by_network(module: nn.Module, parameters: Sequence[Tensor]) -> list[list[Tensor]]:
    """The parameters that one `DenseStack` would hold together. Any other is a group of its own."""
    owners: dict[int, int] = {}
    for network in filter(consists_of_layers, module.modules()):
        for parameter in network.parameters():
            owners.setdefault(id(parameter), id(network))  # an ensemble comes before its members
    groups = itertools.groupby(parameters, lambda parameter: owners.get(id(parameter), id(parameter)))
    return [list(group) for _, group in groups]


def _split_entry(entry: Entry, parameters: Sequence[Tensor]) -> list[Entry]:
    if len(parameters) == 1:
        return [dict(entry)]
    parts: list[Entry] = [{} for _ in parameters]
    for name, value in entry.items():
        if np.ndim(value) == 0:  # the count of steps, of which each needs its own copy
            for part in parts:
                part[name] = np.array(value, np.float32)
            continue
        for part, array in zip(parts, _split(value, parameters), strict=True):
            part[name] = array
    return parts


def _joined_entries(module: nn.Module, parameters: Sequence[Tensor], entries: list[Entry]) -> list[Entry]:
    """From an entry for each layer's weight and bias to one for each `DenseStack`."""
    stacks = [network for network in module.modules() if isinstance(network, DenseStack)]
    stack_counts = {id(stack.weights): len(stack.layer_keys()) for stack in stacks}
    counts = [stack_counts.get(id(parameter), 1) for parameter in parameters]
    if sum(counts) != len(entries):
        raise RunError(f"{_MISFIT}: an optimizer has other parameters")
    remaining = iter(entries)
    result = []
    for parameter, count in zip(parameters, counts, strict=True):
        parts = list(itertools.islice(remaining, count))
        steps = {float(part.get("step", 0)) for part in parts}
        if len(steps) > 1:
            raise RunError(
                "the checkpoint's layers have had different numbers of updates, which a compiled loss cannot carry on "
                "from; give the learner's class `compiled = False`"
            )
        entry = dict(parts[0])
        for name, value in parts[0].items():
            if np.ndim(value) and count > 1:
                entry[name] = _joined([part[name] for part in parts], parameter)
        result.append(entry)
    return result


def _split(packed: Array, parameters: Sequence[Tensor]) -> list[Array]:
    """An array like each of `parameters`, which are a weight and a bias for each layer in turn."""
    values = np.asarray(packed).ravel()
    if len(values) != sum(parameter.numel() for parameter in parameters):
        raise RunError(f"{_MISFIT}: its layers have other sizes")
    parts = []
    for weight in parameters[::2]:
        outputs, inputs = weight.shape
        layer, values = np.split(values, [outputs * (inputs + 1)])
        layer = layer.reshape(outputs, inputs + 1)
        parts += [layer[:, :-1].copy(), layer[:, -1].copy()]
    return parts


def _joined(parts: Sequence[Array], like: Tensor) -> Array:
    """The inverse of `_split`."""
    weights, biases = parts[::2], parts[1::2]
    layers = [np.column_stack(pair).ravel() for pair in zip(weights, biases, strict=True)]
    if sum(map(len, layers)) != like.numel():
        raise RunError(f"{_MISFIT}: its layers have other sizes")
    return np.concatenate(layers).reshape(like.shape)
