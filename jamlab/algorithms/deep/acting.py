"""A module as a policy, for acting while it trains and for saving."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.deep.kernels.single_observation import best_output, outputs_for
from jamlab.algorithms.deep.module_policy import ModulePolicy
from jamlab.algorithms.deep.modules import NetworkModule
from jamlab.algorithms.deep.networks import DenseStack
from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.algorithms.spaces.codec import Codec
from jamlab.algorithms.spaces.policy import EncodedPolicy

_ACTING_METHODS = ("_forward", "_forward_inference", "_forward_exploration", "forward_inference", "forward_exploration")


def policy_of(module: Any, codec: Codec, stochastic: bool, exploration: dict[str, Any] | None = None) -> EncodedPolicy:
    """The module's policy: in NumPy if it acts by a plain dense network. On a CPU it follows the module's training.

    Args:
        module: The RLModule.
        codec: How it sees the environment.
        stochastic: Whether its outputs describe a distribution.
        exploration: The keyword arguments of `forward_exploration`, or None to act by `forward_inference`.
    """
    squashed = not codec.branches
    plain = all(getattr(type(module), name) is getattr(NetworkModule, name) for name in _ACTING_METHODS)
    if not plain or type(stack := module.acting_network()) is not DenseStack:
        return ModulePolicy(_Exploring(module, exploration) if exploration else module, stochastic, codec, squashed)
    if exploration and stack.activation == "relu":
        return _CompiledPolicy(stack, codec, stochastic, squashed)
    arrays = [layer[0].numpy(force=True) for layer in stack.layers(stack.weights)]
    norms = [(np.ones(size, np.float32), np.zeros(size, np.float32)) for size in stack.sizes[1:-1] if stack.layer_norm]
    layers = [(array[:, :-1], array[:, -1]) for array in arrays]
    return NetworkPolicy(layers, stochastic, codec, stack.activation, norms, squashed)


def random_action(codec: Codec, allowed: NDArray[np.bool_] | None, rng: np.random.Generator) -> Sequence[Any]:
    """A uniform draw among the network's allowed actions."""
    if not codec.branches:
        return rng.uniform(-1, 1, codec.action_size).tolist()
    if allowed is None:
        return [int(rng.random() * size) for size in codec.branches]
    return codec.best(rng.random(allowed.shape), allowed)[0].tolist()


def chosen_action(
    policy: EncodedPolicy,
    inputs: NDArray[np.float32],
    allowed: NDArray[np.bool_] | None,
    rng: np.random.Generator | None,
) -> Sequence[Any]:
    """What `policy.choose` gives for one vector of inputs."""
    if allowed is None and type(policy) is _CompiledPolicy and len(branches := policy.codec.branches) == 1:
        noise = rng.gumbel(0, 1, branches[0]) if rng and policy.stochastic else None
        return [best_output(*policy.network, inputs, noise)]
    return policy.choose(inputs[None], allowed, rng)[0].tolist()


class _CompiledPolicy(EncodedPolicy):
    """On one observation, the compiled network is much quicker than NumPy."""

    def __init__(self, stack: DenseStack, codec: Codec, stochastic: bool, squashed: bool) -> None:
        super().__init__(codec, stochastic, squashed)
        self.network = stack.weights.numpy(force=True), stack.sizes, stack.layer_norm

    def outputs(self, inputs: NDArray[np.float32], allowed: NDArray[np.bool_] | None = None) -> NDArray[np.float32]:
        return outputs_for(*self.network, inputs[0])[None]


class _Exploring:
    """Shows a module's `forward_exploration` as its `forward_inference`."""

    def __init__(self, module: Any, arguments: dict[str, Any]) -> None:
        self.module, self.arguments, self.observation_space = module, arguments, module.observation_space

    def eval(self) -> "_Exploring":
        return self

    def forward_inference(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self.module.forward_exploration(batch, **self.arguments)
