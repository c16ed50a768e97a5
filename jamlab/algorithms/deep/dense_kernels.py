"""ReLU networks on a CPU, forward and backward, compiled around BLAS.

Inputs are (seeds, batch, features), and the networks, one a row of `weights`, are shared out evenly among the seeds.
Inside, the batch is the last axis and each layer's input ends in a row of ones, which meets the biases.
"""

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
NORM_EPSILON = 1e-5


@numba.njit(cache=True, error_model="numpy")
def forward(
    weights: Floats, sizes: NDArray[np.int64], inputs: Floats, layer_norm: bool, keep: bool
) -> tuple[Floats, Floats, Floats]:
    """The outputs, as (networks, batch, outputs), and the two records that `backward` needs if `keep` is set."""
    count, batch, rows = len(weights), inputs.shape[1], sizes[:-1].sum() + len(sizes) - 1
    activations = np.empty((count if keep else 1, rows, batch), np.float32)
    normalised = np.empty((len(activations), rows if layer_norm else 0, batch), np.float32)
    outputs = np.empty((count, batch, sizes[-1]), np.float32)
    for network in range(count):
        record, row, offset = network if keep else 0, 0, 0
        seed = network * len(inputs) // count
        for feature in range(sizes[0]):
            for item in range(batch):
                activations[record, feature, item] = inputs[seed, item, feature]
        for depth in range(len(sizes) - 1):
            width, size = sizes[depth] + 1, sizes[depth + 1]
            layer = weights[network, offset : offset + size * width].reshape(size, width)
            source = activations[record, row : row + width]
            source[-1] = 1
            row, offset = row + width, offset + size * width
            if depth == len(sizes) - 2:
                np.dot(source.T, layer.T, outputs[network])
                break
            target = activations[record, row : row + size]
            np.dot(layer, source, target)
            if layer_norm:
                raw = normalised[record, row : row + size]
                _normalise(target, raw, normalised[record, row + size])
                _rectify(raw.reshape(-1), target.reshape(-1))
            else:
                _rectify_in_place(target.reshape(-1))
    return outputs, activations, normalised


@numba.njit(cache=True, error_model="numpy")
def backward(
    weights: Floats,
    sizes: NDArray[np.int64],
    activations: Floats,
    normalised: Floats,
    output_gradients: Floats,
    for_weights: bool,
    for_inputs: int,
) -> tuple[Floats, Floats]:
    """The gradients of the weights and of the inputs, if `for_inputs` gives the number of seeds. Others are empty."""
    count, rows, batch = activations.shape
    weight_gradients = np.empty((count if for_weights else 0, weights.shape[1]), np.float32)
    input_gradients = np.zeros((for_inputs, sizes[0], batch), np.float32)
    scratch = np.empty((2, sizes.max() + 1, batch), np.float32)
    for network in range(count):
        row, offset = rows, weights.shape[1]
        delta = scratch[(len(sizes) - 1) % 2, : sizes[-1]]
        for output in range(sizes[-1]):
            for item in range(batch):
                delta[output, item] = output_gradients[network, item, output]
        for depth in range(len(sizes) - 2, -1, -1):
            width, size = sizes[depth] + 1, sizes[depth + 1]
            row, offset = row - width, offset - size * width
            source = activations[network, row : row + width]
            if for_weights:
                np.dot(delta, source.T, weight_gradients[network, offset : offset + size * width].reshape(size, width))
            if not depth and not for_inputs:
                break
            below = scratch[depth % 2, :width]
            np.dot(weights[network, offset : offset + size * width].reshape(size, width).T, delta, below)
            delta = below[:-1]
            if not depth:
                input_gradients[network * for_inputs // count] += delta
                break
            _gate(delta.reshape(-1), source.reshape(-1))
            if normalised.size:
                _normalise_backward(delta, normalised[network, row : row + width])
    return weight_gradients, input_gradients.transpose(0, 2, 1)


@numba.njit(cache=True)
def _rectify(values: Floats, out: Floats) -> None:
    for index in range(len(values)):
        out[index] = np.float32(0) if values[index] < 0 else values[index]


@numba.njit(cache=True)
def _rectify_in_place(values: Floats) -> None:
    """Apart from `_rectify`, whose vector instructions are not used on overlapping arrays."""
    for index in range(len(values)):
        values[index] = np.float32(0) if values[index] < 0 else values[index]


@numba.njit(cache=True)
def _gate(gradients: Floats, activations: Floats) -> None:
    for index in range(len(gradients)):
        gradients[index] *= np.float32(activations[index] > 0)


@numba.njit(cache=True, error_model="numpy")
def _normalise(values: Floats, out: Floats, scales: Floats) -> None:
    size, batch = values.shape
    share, means = np.float32(1 / size), np.zeros(batch, np.float32)
    scales[:] = 0
    for unit in range(size):
        for item in range(batch):
            means[item] += values[unit, item] * share
    for unit in range(size):
        for item in range(batch):
            out[unit, item] = centred = values[unit, item] - means[item]
            scales[item] += centred * centred
    for item in range(batch):
        scales[item] = np.float32(1) / np.sqrt(scales[item] * share + np.float32(NORM_EPSILON))
    for unit in range(size):
        for item in range(batch):
            out[unit, item] *= scales[item]


@numba.njit(cache=True, error_model="numpy")
def _normalise_backward(gradients: Floats, normalised: Floats) -> None:
    """The last row of `normalised` holds the scales."""
    size, batch = gradients.shape
    share, means, slopes = np.float32(1 / size), np.zeros(batch, np.float32), np.zeros(batch, np.float32)
    for unit in range(size):
        for item in range(batch):
            means[item] += gradients[unit, item]
            slopes[item] += gradients[unit, item] * normalised[unit, item]
    for unit in range(size):
        for item in range(batch):
            explained = (means[item] + slopes[item] * normalised[unit, item]) * share
            gradients[unit, item] = (gradients[unit, item] - explained) * normalised[size, item]
