"""A dense network's forward pass. NumPy alone: exported policies include this file."""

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
    values: NDArray[np.float32], layers: Sequence[Layer], activation: str, norms: Sequence[Layer] = ()
) -> NDArray[np.float32]:
    """Every layer but the last is followed by its layer norm, if there are any, and then by the activation."""
    activate = ACTIVATIONS[activation]
    for index, (weights, biases) in enumerate(layers[:-1]):
        values = values @ weights.T
        values += biases
        if norms:
            values -= values.mean(axis=-1, keepdims=True)
            values /= np.sqrt((values * values).mean(axis=-1, keepdims=True) + LAYER_NORM_EPSILON)
            values = values * norms[index][0] + norms[index][1]
        values = activate(values)
    weights, biases = layers[-1]
    return values @ weights.T + biases


def stored_layers(arrays: dict[str, Any], first: str = "weights", second: str = "biases") -> list[Layer]:
    """The pairs `weights0`, `biases0`, `weights1`, ... among a policy file's arrays."""
    count = sum(name.startswith(first) for name in arrays)
    return [(arrays[f"{first}{index}"], arrays[f"{second}{index}"]) for index in range(count)]
