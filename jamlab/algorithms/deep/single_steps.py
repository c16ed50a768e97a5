"""A dense network that acts on one observation at a time, in training and in scoring.

A policy's `choose` takes a batch through NumPy, which for one row costs several steps of a small environment. These
make the same choices, from the same random numbers, in one call of a kernel.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.deep.kernels.dense import ACTIVATIONS
from jamlab.algorithms.deep.kernels.single_observation import best_output, draw_numbers, fill_outputs
from jamlab.algorithms.spaces.codec import MASK_KEY
from jamlab.algorithms.spaces.dense import Layer
from jamlab.algorithms.spaces.encoded_env import require_finite
from jamlab.algorithms.spaces.policy import LOG_DEVIATION_RANGE, EncodedPolicy
from jamlab.envs.policy import Chooser

Floats = NDArray[np.float32]
Network = tuple[Floats, NDArray[np.int64], bool, int]  # as the kernels take it
# From `codec.features` inputs to the network's action, which is drawn if there is a generator
SingleActor = Callable[[Floats, np.random.Generator | None], list[Any]]


def single_actor(policy: EncodedPolicy, network: Network) -> SingleActor | None:
    """That of a policy with this network. None unless its action is one choice without a mask, or only numbers."""
    codec = policy.codec
    if codec.is_one_choice and not codec.mask:
        return partial(_one_choice, policy, network)
    if not codec.branches:
        return partial(_numbers, policy, network)
    return None


def _one_choice(policy: EncodedPolicy, network: Network, inputs: Floats, rng: np.random.Generator | None) -> list[int]:
    noise = None
    if rng and policy.stochastic:  # the greatest logit, with Gumbel noise added, is a draw from their softmax
        noise = rng.gumbel(0, 1, policy.codec.branches[0])
    return [best_output(*network, inputs, noise)]


def _numbers(policy: EncodedPolicy, network: Network, inputs: Floats, rng: np.random.Generator | None) -> list[float]:
    if rng and policy.stochastic:
        drawn = rng.standard_normal(policy.codec.numbers)
        draw_numbers(*network, inputs, drawn, LOG_DEVIATION_RANGE, policy.squashed)
        return drawn.tolist()
    means = np.empty(policy.codec.numbers, np.float32)
    fill_outputs(*network, inputs, means)
    if policy.squashed:
        means = np.tanh(means)
    return means.tolist()


def dense_chooser(
    policy: EncodedPolicy, layers: Sequence[Layer], activation: str, norms: Sequence[Layer]
) -> Chooser | None:
    """The `chooser` of a saved policy with this network, or None if it needs more than the kernel has."""
    codec = policy.codec
    has_plain_norms = all((gains == 1).all() and not shifts.any() for gains, shifts in norms)
    has_plain_actions = codec.first_action is not None or codec.is_one_box
    if activation not in ACTIVATIONS or not has_plain_norms or not has_plain_actions or codec.history:
        return None
    weights = np.concatenate([np.column_stack(layer).ravel() for layer in layers]).astype(np.float32)
    sizes = np.array([codec.features, *(len(biases) for _, biases in layers)])
    actor = single_actor(policy, (weights, sizes, bool(norms), ACTIVATIONS[activation]))
    if actor is None:
        return None
    return partial(_choose, policy, actor)


def _choose(
    policy: EncodedPolicy,
    actor: SingleActor,
    observation: Any,
    info: dict[str, Any],
    rng: np.random.Generator,
    greedy: bool,
) -> Any:
    codec = policy.codec
    if codec.branches and MASK_KEY in info:  # it is obeyed although training had none
        return int(policy.respond(observation, [info], rng, greedy)[0])
    if codec.is_plain:
        inputs = np.array(observation, np.float32).reshape(codec.features)
    else:
        [inputs] = codec.encode(observation)
    require_finite(inputs)
    action = actor(inputs, None if greedy else rng)
    if codec.branches:
        return policy.first_action + action[0]
    return codec.decode_box(action)
