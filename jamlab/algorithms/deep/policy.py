"""A trained dense network as a NumPy policy."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.spaces import codec as codec_module
from jamlab.algorithms.spaces import dense
from jamlab.algorithms.spaces.codec import Codec
from jamlab.algorithms.spaces.dense import Layer, dense_outputs, stored_layers
from jamlab.algorithms.spaces.policy import EncodedPolicy, plain_codec, stored_codec
from jamlab.errors import InputError

_ACT = '''
import functools
import json

_memory = {}


@functools.cache
def _parts():
    network = stored_layers(ARRAYS), str(ARRAYS["activation"]), stored_layers(ARRAYS, "gains", "shifts")
    return Codec(**json.loads(ARRAYS["codec"].item())), network


def reset():
    """Call this before each episode, if the policy was trained with memory."""
    _memory.clear()


def act(observation, info=None):
    """The greedy action. `info` is needed if it holds the action mask."""
    codec, network = _parts()
    inputs = codec.with_past(codec.encode(observation), _memory.get("past"))
    outputs = dense_outputs(inputs, *network)
    allowed = codec.allowed(observation, None if info is None else [info])
    chosen = codec.best(np.tanh(outputs) if ARRAYS["squashed"] else outputs, allowed)
    _memory["past"] = codec.remember(inputs, chosen)
    [action] = codec.decode(chosen)
    return action if action.ndim else action.item()
'''


class NetworkPolicy(EncodedPolicy):
    """Dense layers, saved as plain arrays.

    Args:
        layers: Each layer's weights, of shape (outputs, inputs), and biases.
        stochastic: Whether the outputs are logits, or means and then log deviations, rather than action values.
        codec: How the network sees the environment; by default a flat Box and Discrete actions from 0.
        activation: A key of `ACTIVATIONS`. It follows every layer but the last.
        norms: The gain and shift of each hidden layer's layer norm, which comes before the activation.
        squashed: Whether a continuous action passes through tanh.
    """

    kind = "network"

    def __init__(
        self,
        layers: Sequence[Layer],
        stochastic: bool,
        codec: Codec | None = None,
        activation: str = "relu",
        norms: Sequence[Layer] = (),
        squashed: bool = False,
    ) -> None:
        super().__init__(codec or plain_codec(layers[0][0].shape[1], len(layers[-1][1])), stochastic, squashed)
        self.layers, self.activation, self.norms = list(layers), activation, list(norms)

    def outputs(self, inputs: NDArray[np.float32], allowed: NDArray[np.bool_] | None = None) -> NDArray[np.float32]:
        return dense_outputs(inputs, self.layers, self.activation, self.norms)

    def source(self) -> str:
        if self.codec.needs_wrappers:
            raise InputError(
                "this policy cannot be exported: what it sees depends on what the environment's wrappers gathered in "
                "training. Only a NormalizeObservation that is the last wrapper to change observations can go with it"
            )
        return "\n\n".join([inspect.getsource(codec_module), inspect.getsource(dense), _ACT])

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = super().arrays() | {"activation": np.array(self.activation)}
        for index, (weights, biases) in enumerate(self.layers):
            arrays |= {f"weights{index}": weights, f"biases{index}": biases}
        for index, (gains, shifts) in enumerate(self.norms):
            arrays |= {f"gains{index}": gains, f"shifts{index}": shifts}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        activation, norms = str(arrays.get("activation", "relu")), stored_layers(arrays, "gains", "shifts")
        stochastic, squashed = bool(arrays["stochastic"]), bool(arrays.get("squashed"))
        return cls(stored_layers(arrays), stochastic, stored_codec(arrays), activation, norms, squashed)
