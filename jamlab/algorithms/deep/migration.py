"""Version 1 of the state of SAC and double DQN, in today's form. State in today's form passes unchanged.

Stored weights and optimizer states in the layout that a module has now.

A compiled loss keeps each network, or pair of critics, in one tensor: a `DenseStack`. Plain Torch has a weight and a
bias for each layer: `DenseLayers`. A checkpoint of either opens in the other.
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


def split_stacked_weights(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept all of a module's networks in one tensor, a row each."""
    if set(state) == {"weights"} and len(weights := state["weights"]) == 2:
        return {"q_network.weights": weights[:1], "target_network.weights": weights[1:]}
    if set(state) == {"weights", "log_temperature"}:
        networks = zip(("critics", "actor", "target_critics"), np.split(state["weights"], [2, 3]), strict=True)
        return {f"{name}.weights": rows for name, rows in networks} | {"log_temperature": state["log_temperature"][0]}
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
    rows, continues = buffer["rows"][:, :-1], buffer["rows"][:, -1:]
    added, greatest_priority, exponent = buffer["scalars"]
    return {
        "rows": np.hstack([rows, 1 - continues, np.ones_like(continues), gamma * continues]),
        "priorities": buffer["priorities"],
        "rng": buffer["rng"],
        "counts": {"added": added, "greatest_priority": greatest_priority, "fixed_exponent": exponent},
    }


Array = NDArray[np.float32]
Entry = dict[str, Any]  # an optimizer's state for one parameter; empty before its first step
_MISFIT = "the checkpoint does not fit these networks"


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
            state.update(zip(parameters, _split(state.pop(packed), list(parameters.values())), strict=True))
    return state


def optimizer_state_for(module: nn.Module, parameters: Sequence[Tensor], stored: dict[str, Any]) -> dict[int, Entry]:
    """The "state" of an optimizer's stored `state_dict`, for an optimizer of these parameters of `module`."""
    if "param_groups" in stored:
        places = [place for group in stored["param_groups"] for place in group["params"]]
    else:  # earlier releases
        places = sorted(stored["state"])
    entries = [stored["state"].get(place, {}) for place in places]
    if len(entries) < len(parameters):
        entries = _split_entries(module, parameters, entries)
    elif len(entries) > len(parameters):
        entries = _joined_entries(module, parameters, entries)
    return {place: entry for place, entry in enumerate(entries) if entry}


def _split_entries(module: nn.Module, parameters: Sequence[Tensor], entries: list[Entry]) -> list[Entry]:
    owners: dict[int, int] = {}
    for network in filter(consists_of_layers, module.modules()):
        for parameter in network.parameters():
            owners.setdefault(id(parameter), id(network))
    units = [list(unit) for _, unit in itertools.groupby(parameters, lambda each: owners.get(id(each), id(each)))]
    if len(entries) < len(units):  # earlier releases left out what was frozen from the start
        left = iter(entries)
        entries = [next(left, {}) if unit[0].requires_grad else {} for unit in units]
    if len(entries) != len(units):
        raise RunError(f"{_MISFIT}: an optimizer has other parameters")
    result: list[Entry] = []
    for unit, entry in zip(units, entries, strict=True):
        parts = [dict(entry) for _ in unit]
        for name, value in entry.items():
            if len(unit) > 1:
                values = _split(value, unit) if np.ndim(value) else [np.array(value, np.float32) for _ in unit]
                for part, each in zip(parts, values, strict=True):
                    part[name] = each
        result += parts
    return result


def _joined_entries(module: nn.Module, parameters: Sequence[Tensor], entries: list[Entry]) -> list[Entry]:
    counts = {id(each.weights): len(each.layer_keys()) for each in module.modules() if isinstance(each, DenseStack)}
    if sum(counts.get(id(parameter), 1) for parameter in parameters) != len(entries):
        raise RunError(f"{_MISFIT}: an optimizer has other parameters")
    left, result = iter(entries), []
    for parameter in parameters:
        parts = list(itertools.islice(left, counts.get(id(parameter), 1)))
        if len({float(part.get("step", 0)) for part in parts}) > 1:
            raise RunError(
                "the checkpoint's layers have had different numbers of updates, which a compiled loss cannot carry on "
                "from; give the learner's class `compiled = False`"
            )
        entry = dict(parts[0])
        for name, value in parts[0].items():
            if np.ndim(value) and len(parts) > 1:
                entry[name] = _joined([part[name] for part in parts], parameter)
        result.append(entry)
    return result


def _split(packed: Array, parameters: Sequence[Tensor]) -> list[Array]:
    """An array like each of `parameters`, which are a weight and a bias for each layer in turn."""
    values, parts = np.asarray(packed).ravel(), []
    if len(values) != sum(each.numel() for each in parameters):
        raise RunError(f"{_MISFIT}: its layers have other sizes")
    for outputs, inputs in (weight.shape for weight in parameters[::2]):
        layer, values = np.split(values, [outputs * (inputs + 1)])
        layer = layer.reshape(outputs, inputs + 1)
        parts += [layer[:, :-1].copy(), layer[:, -1].copy()]
    return parts


def _joined(parts: Sequence[Array], like: Tensor) -> Array:
    layers = [np.column_stack(pair).ravel() for pair in zip(parts[::2], parts[1::2], strict=True)]
    if sum(map(len, layers)) != like.numel():
        raise RunError(f"{_MISFIT}: its layers have other sizes")
    return np.concatenate(layers).reshape(like.shape)
