"""The compiled networks and Adam against Torch's own."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from jamlab.algorithms.deep.acting import _CompiledPolicy, single_actor_of
from jamlab.algorithms.deep.adam import Adam
from jamlab.algorithms.deep.compiler.recording import Recorder
from jamlab.algorithms.deep.networks import DenseStack, ensemble
from jamlab.algorithms.spaces.encoded_env import make_codec


def in_plain_torch(stack, inputs):
    outputs = []
    for network in range(len(stack.weights)):
        values = inputs
        for depth, layer in enumerate(stack.layers(stack.weights)):
            if depth:
                values = nn.functional.layer_norm(values, values.shape[1:]) if stack.layer_norm else values
                values = getattr(nn.functional, stack.activation)(values)
            values = nn.functional.linear(values, layer[network, :, :-1], layer[network, :, -1])
        outputs.append(values)
    return torch.stack(outputs)[stack.part]


def as_recorded():
    """The compiled networks serve only while a loss is recorded."""
    return Recorder(torch.device("cpu"), own_loss=False).listening()


@given(
    sizes=st.lists(st.integers(1, 20) | st.sampled_from([32, 70]), min_size=3, max_size=5),
    batch=st.sampled_from([1, 2, 9, 16, 17, 64, 70, 130]),
    count=st.sampled_from([None, 1, 3]),
    layer_norm=st.booleans(),
    activation=st.sampled_from(["relu", "relu", "tanh", "tanh", "elu"]),
)
def test_outputs_and_gradients_are_those_of_plain_layers(sizes, batch, count, layer_norm, activation):
    torch.manual_seed(0)
    stack = DenseStack(sizes, activation, layer_norm, count)
    inputs = torch.randn(batch, sizes[0], requires_grad=True)

    def with_gradients(outputs):
        return [outputs, *torch.autograd.grad(outputs.sin().sum(), [stack.weights, inputs])]

    with as_recorded():
        compiled = with_gradients(stack(inputs))
    expected, layers = with_gradients(in_plain_torch(stack, inputs)), stack.as_layers()
    tolerance = {"rtol": 2e-3, "atol": 2e-3 if layer_norm else 1e-5}
    torch.testing.assert_close([compiled, with_gradients(stack(inputs))], [expected, expected], **tolerance)
    torch.testing.assert_close(layers(inputs), expected[0], **tolerance)
    assert list(layers.state_dict()) == stack.layer_keys()


@pytest.mark.parametrize("layer_norm", [False, True])
def test_units_that_no_sample_activates_change_nothing(layer_norm):
    torch.manual_seed(0)
    stack, inputs = DenseStack([5, 300, 33, 7], layer_norm=layer_norm), torch.randn(200, 5, requires_grad=True)
    for layer in stack.layers(stack.weights.detach())[:2]:
        layer[:, ::3, -1] = -9
    with as_recorded():
        found = torch.autograd.grad(stack(inputs)[:, 2:].sin().sum(), [stack.weights, inputs])
    expected = torch.autograd.grad(in_plain_torch(stack, inputs)[:, 2:].sin().sum(), [stack.weights, inputs])
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("activation", "layer_norm"), [("relu", False), ("relu", True), ("tanh", False)])
@pytest.mark.parametrize("outputs_in_loss", [3, 300])
def test_large_layers_between_small_ones_are_right(activation, layer_norm, outputs_in_loss):
    torch.manual_seed(0)
    stack = DenseStack([300, 301, 40, 299, 300], activation, layer_norm)
    inputs = torch.randn(37, 300, requires_grad=True)

    def with_gradients(outputs):
        return [outputs, *torch.autograd.grad(outputs[:, :outputs_in_loss].sin().sum(), [stack.weights, inputs])]

    with as_recorded():
        found = with_gradients(stack(inputs))
        with torch.no_grad():
            assert stack(inputs).equal(found[0])
    torch.testing.assert_close(found, with_gradients(in_plain_torch(stack, inputs)), rtol=1e-3, atol=2e-4)


@pytest.mark.slow
def test_the_networks_are_right_with_narrow_registers_too(tmp_path):
    variables = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    checks = f"""
import runpy
from jamlab.algorithms.deep.kernels.simd import LANES
assert LANES == 16
check = runpy.run_path({__file__!r})["test_units_that_no_sample_activates_change_nothing"]
check(False), check(True)
"""
    subprocess.run([sys.executable, "-c", checks], env=variables, check=True)


@pytest.mark.parametrize("squashed", [False, True])
def test_one_draw_of_numbers_is_the_policys(squashed):
    torch.manual_seed(0)
    box = spaces.Box(-1, 1, (3,))
    policy = _CompiledPolicy(DenseStack([3, 8, 6]), make_codec(box, box), True, squashed)
    for seed, scale in enumerate([0.1, 1, 10, 1000]):  # large inputs take the deviations to their limits
        inputs = scale * torch.randn(3).numpy()
        [expected] = policy.choose(inputs[None], None, np.random.default_rng(seed))
        assert single_actor_of(policy)(inputs, np.random.default_rng(seed)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("make", [lambda: DenseStack([3, 8, 2]), lambda: nn.Linear(3, 2)])
def test_an_ensembles_networks_give_what_they_give_alone(make):
    networks, inputs = [make() for _ in range(4)], torch.randn(5, 3)
    torch.testing.assert_close(ensemble(networks)(inputs), torch.stack([network(inputs) for network in networks]))


@pytest.mark.parametrize("kind", [torch.float32, torch.float64])  # the second takes the path that a GPU takes
def test_adam_is_torchs(kind):
    ours = nn.Linear(4, 3).to(kind)
    theirs, inputs = copy.deepcopy(ours), torch.randn(6, 4, dtype=kind)
    for network, make in ((ours, Adam), (theirs, torch.optim.Adam)):
        optimizer = make(network.parameters(), 0.01)
        for _ in range(20):
            optimizer.zero_grad()
            network(inputs).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_ramps_start_as_functions_of_one_input_each():
    first = (stack := DenseStack([3, 7, 4, 2], count=2, ramps=True)).layers(stack.weights.detach())[0]
    assert (first[..., :-1].abs() == torch.eye(3).repeat(3, 1)[:7]).all()
    assert set(first[..., :-1].sum(-1).flatten().tolist()) == {-1, 1}
    assert first[..., -1].abs().max() < 1 and len(first[..., -1].unique()) == 14
