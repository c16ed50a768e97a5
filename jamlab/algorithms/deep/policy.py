"""A trained network as a NumPy policy."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.policies import StoredPolicy

Layer = tuple[NDArray[np.float32], NDArray[np.float32]]  # weights (outputs, inputs) and biases


class NetworkPolicy(StoredPolicy):
    """Dense layers with ReLU between them. The outputs are logits if `stochastic`, else action values."""

    kind = "network"
    standalone_source = """
def act(observation):
    values = np.asarray(observation, np.float32).ravel()
    for layer in range(sum(name.startswith("weights") for name in ARRAYS)):
        values = np.maximum(values, 0) if layer else values
        values = ARRAYS[f"weights{layer}"] @ values + ARRAYS[f"biases{layer}"]
    return int(values.argmax())
"""

    def __init__(self, layers: Sequence[Layer], stochastic: bool) -> None:
        self.layers, self.stochastic = list(layers), stochastic

    def outputs(self, observations: NDArray[np.float32]) -> NDArray[np.float32]:
        """For one flat observation, or a batch of them."""
        values = observations
        for weights, biases in self.layers[:-1]:
            values = values @ weights.T
            values += biases
            np.maximum(values, np.float32(0), out=values)
        weights, biases = self.layers[-1]
        return values @ weights.T + biases

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.floating]:
        outputs = self.outputs(np.asarray(observations, np.float32).reshape(len(observations), -1))
        if greedy or not self.stochastic:
            return (outputs.argmax(axis=1)[:, None] == np.arange(outputs.shape[1])).astype(np.float32)
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {"stochastic": np.array(self.stochastic)}
        for index, (weights, biases) in enumerate(self.layers):
            arrays |= {f"weights{index}": weights, f"biases{index}": biases}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        layers = [(arrays[f"weights{index}"], arrays[f"biases{index}"]) for index in range(len(arrays) // 2)]
        return cls(layers, bool(arrays["stochastic"]))
