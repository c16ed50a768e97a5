"""A module as a policy, for acting while it trains and for saving.

Acting takes one observation at a time, and there Torch's overhead is nearly all of the cost. So a plain dense network
acts through a kernel or NumPy, on arrays that share the module's memory. Any other module acts through Torch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.deep.kernels.batches import first_outputs
from jamlab.algorithms.deep.kernels.dense import ACTIVATIONS
from jamlab.algorithms.deep.kernels.single_observation import outputs_for
from jamlab.algorithms.deep.module_policy import ModulePolicy
from jamlab.algorithms.deep.modules import NetworkModule
from jamlab.algorithms.deep.networks import DenseStack
from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.algorithms.deep.single_steps import SingleActor, single_actor
from jamlab.algorithms.spaces.codec import Codec
from jamlab.algorithms.spaces.policy import EncodedPolicy

_ACTING_METHODS = ("_forward", "_forward_inference", "_forward_exploration", "forward_inference", "forward_exploration")


def policy_of(module: Any, codec: Codec, config: Any, exploration: dict[str, Any] | None = None) -> EncodedPolicy:
    """The module's policy: in NumPy if it acts by a plain dense network. On a CPU it follows the module's training.

    Args:
        module: The RLModule.
        codec: How it sees the environment.
        config: The `NetworkConfig` of its algorithm, which says what the outputs mean.
        exploration: The keyword arguments of `forward_exploration`, or None to act by `forward_inference`.
    """
    stochastic = config.stochastic
    squashed = config.squashed and codec.numbers > 0
    stack = _acting_stack(module)
    if stack is None:
        acting = _Exploring(module, exploration) if exploration else module
        return ModulePolicy(acting, stochastic, codec, squashed)
    if exploration and stack.activation in ACTIVATIONS:
        return _CompiledPolicy(stack, codec, stochastic, squashed)
    layers = []
    for stacked in stack.layers(stack.weights):
        array = stacked[0].numpy(force=True)
        layers.append((array[:, :-1], array[:, -1]))
    norms = []
    if stack.layer_norm:  # with no learned scale or shift
        norms = [(np.ones(size, np.float32), np.zeros(size, np.float32)) for size in stack.sizes[1:-1]]
    return NetworkPolicy(layers, stochastic, codec, stack.activation, norms, squashed)


def _acting_stack(module: Any) -> DenseStack | None:
    """The network that the module acts by, if that is a `DenseStack` and the module does nothing else to act."""
    for name in _ACTING_METHODS:
        if getattr(type(module), name) is not getattr(NetworkModule, name):
            return None
    network = module.acting_network()
    return network if type(network) is DenseStack else None


def random_action(codec: Codec, allowed: NDArray[np.bool_] | None, rng: np.random.Generator) -> Sequence[Any]:
    """A uniform draw among the network's allowed actions."""
    numbers = rng.uniform(-1, 1, codec.numbers).tolist() if codec.numbers else []
    if allowed is None:
        return [int(rng.random() * size) for size in codec.branches] + numbers
    return codec.best_choices(rng.random(allowed.shape), allowed)[0].tolist() + numbers


def single_actor_of(policy: EncodedPolicy) -> SingleActor | None:
    """A quicker `choose` for one vector of inputs, if the policy has one."""
    if type(policy) is not _CompiledPolicy:
        return None
    return single_actor(policy, policy.network)


class _CompiledPolicy(EncodedPolicy):
    """On few observations, the compiled network is much quicker than NumPy."""

    def __init__(self, stack: DenseStack, codec: Codec, stochastic: bool, squashed: bool) -> None:
        super().__init__(codec, stochastic, squashed)
        self.network = stack.weights.numpy(force=True), *stack.form()

    def outputs(self, inputs: NDArray[np.float32], allowed: NDArray[np.bool_] | None = None) -> NDArray[np.float32]:
        if len(inputs) == 1:
            return outputs_for(*self.network, inputs[0])[None]
        return first_outputs(*self.network, np.ascontiguousarray(inputs))


class _Exploring:
    """Shows a module's `forward_exploration` as its `forward_inference`."""

    def __init__(self, module: Any, arguments: dict[str, Any]) -> None:
        self.module = module
        self.arguments = arguments
        self.observation_space = module.observation_space

    def eval(self) -> "_Exploring":
        return self

    def forward_inference(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self.module.forward_exploration(batch, **self.arguments)
