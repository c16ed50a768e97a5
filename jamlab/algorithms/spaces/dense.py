"""A dense network's forward pass, as Torch computes it. NumPy alone: exported policies include this file.

Layer norm is that of Ba, Kiros and Hinton (2016). An LSTM layer (Hochreiter and Schmidhuber, 1997) is stored as one
dense layer over its inputs and its last outputs, with the four gates in Torch's order.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Layer = tuple[NDArray[np.float32], NDArray[np.float32]]  # weights (outputs, inputs) and biases; or gains and shifts
LAYER_NORM_EPSILON = 1e-5

ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda values: values,
    "relu": lambda values: np.maximum(values, np.float32(0)),
    "tanh": np.tanh,
    "sigmoid": lambda values: (1 + np.tanh(values / 2)) / 2,
    "silu": lambda values: values * (1 + np.tanh(values / 2)) / 2,
    "elu": lambda values: np.where(values > 0, values, np.expm1(np.minimum(values, 0))),
    "gelu": lambda values: values * (1 + np.vectorize(math.erf, [np.float32])(values / 2**0.5)) / 2,
}


def dense_outputs(
    values: NDArray[np.float32],
    layers: Sequence[Layer],
    activation: str | Sequence[str],
    norms: Sequence[Layer] = (),
    memory: dict[Any, Any] | None = None,
) -> NDArray[np.float32]:
    """Every layer but the last is followed by its layer norm, if there are any, and then by its activation.

    A layer whose activation is `lstm` also reads its own last outputs, and keeps its state in `memory`.
    """
    if memory is None:
        memory = {}
    for index, (weights, biases) in enumerate(layers[:-1]):
        name = activation if isinstance(activation, str) else activation[index]
        if name == "lstm":
            values = _lstm_step(values, weights, biases, memory, index)
            continue
        values = values @ weights.T
        values += biases
        if norms:
            values -= values.mean(axis=-1, keepdims=True)
            values /= np.sqrt((values * values).mean(axis=-1, keepdims=True) + LAYER_NORM_EPSILON)
            gains, shifts = norms[index]
            values = values * gains + shifts
        values = ACTIVATIONS[name](values)
    weights, biases = layers[-1]
    return values @ weights.T + biases


def filtered(values: NDArray[np.float32], input_filter: NDArray[Any] | None) -> NDArray[np.float32]:
    """Inputs after a filter whose rows are their mean, their deviation and the limit of their size."""
    if input_filter is None:
        return values
    mean, deviation, limit = input_filter
    return np.clip((values - mean) / deviation, -limit, limit).astype(np.float32)


def _lstm_step(
    values: NDArray[Any], weights: NDArray[Any], biases: NDArray[Any], memory: dict[Any, Any], index: int
) -> NDArray[Any]:
    if index not in memory:
        memory[index] = np.zeros((2, len(values), len(biases) // 4), np.float32)
    outputs, cells = memory[index]
    gates = np.concatenate([values, outputs], axis=1) @ weights.T + biases
    input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=1)
    sigmoid = ACTIVATIONS["sigmoid"]
    cells = sigmoid(forget_gate) * cells + sigmoid(input_gate) * np.tanh(candidate)
    outputs = sigmoid(output_gate) * np.tanh(cells)
    memory[index] = outputs, cells
    return outputs


def stored_layers(arrays: dict[str, Any], first: str = "weights", second: str = "biases") -> list[Layer]:
    """The pairs `weights0`, `biases0`, `weights1`, ... among a policy file's arrays."""
    count = sum(name.startswith(first) for name in arrays)
    return [(arrays[f"{first}{index}"], arrays[f"{second}{index}"]) for index in range(count)]
