"""The written-out updates against autograd on the papers' equations."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from jamlab.algorithms import DDQNConfig, SACADPERConfig
from jamlab.algorithms.deep.networks import split_layers

pytestmark = pytest.mark.usefixtures("ray_session")
SHAPES = [([128, 128], 256, None), ([16], 7, 0.3), ([8, 12, 6], 32, 0.3)]  # the first takes the oneDNN path


def plain_networks(module, flat):
    networks = []
    for index in range(len(flat)):
        layers = []
        for stacked in split_layers(flat.cpu(), module.sizes):
            layer = nn.Linear(stacked.shape[2] - 1, stacked.shape[1]).double()
            layer.weight.data, layer.bias.data = stacked[index, :, :-1].double(), stacked[index, :, -1].double()
            layers += [layer, nn.ReLU()]
        networks.append(nn.Sequential(*layers[:-1]))
    return networks


def batches(size):
    rng = np.random.default_rng(0)
    for _ in range(3):
        columns = [
            rng.normal(size=(size, 10)),
            rng.integers(5, size=size),
            rng.normal(size=size),
            rng.random(size) < 0.8,
        ]
        rows, importance = np.column_stack(columns).astype(np.float32), rng.uniform(0.2, 1, size)
        table = torch.tensor(rows).double()
        yield rows, importance, (table[:, :5], table[:, 5:10], table[:, 10:11].long(), table[:, 11], table[:, 12])


def td_loss(errors, importance, threshold):
    losses = errors**2 / 2 if threshold is None else nn.functional.huber_loss(errors, 0 * errors, "none", threshold)
    return (torch.tensor(importance) * losses).mean()


def assert_same(module, references, gradients):
    for ours, reference in zip(plain_networks(module, gradients), references, strict=False):
        for mine, theirs in zip(ours.parameters(), reference.parameters(), strict=True):
            torch.testing.assert_close(mine, theirs.grad, rtol=2e-3, atol=2e-6)
    for ours, reference in zip(plain_networks(module, module.weights), references, strict=True):
        for mine, theirs in zip(ours.parameters(), reference.parameters(), strict=True):
            torch.testing.assert_close(mine, theirs, rtol=0, atol=2e-5)


def build(config, **settings):
    config.learners(num_gpus_per_learner=int(torch.cuda.is_available()))
    algorithm = config.environment("jamlab/ModeDecision-v0").training(**settings).debugging(seed=0).build_algo()
    algorithm.module.weights[-1].mul_(0.8)  # so that a target differs from its critic
    return algorithm


@pytest.mark.parametrize(("hidden", "size", "threshold"), SHAPES)
def test_sac(hidden, size, threshold):
    rates = {"actor_learning_rate": 2e-4, "critic_learning_rate": 5e-4, "temperature_learning_rate": 1e-2}
    settings = {"gamma": 0.98, "tau": 0.05, "target_entropy": -0.5, "entropy_temperature": 0.3, **rates}
    algorithm = build(SACADPERConfig(), hidden=hidden, batch_size=size, huber_threshold=threshold, **settings)
    networks = plain_networks(algorithm.module, algorithm.module.weights)
    critics, actor, targets = networks[:2], networks[2], networks[3:]
    log_temperature = torch.tensor(0.3).log().double().requires_grad_()
    groups = [actor.parameters(), nn.ModuleList(critics).parameters(), [log_temperature]]
    optimizer = torch.optim.Adam([{"params": g, "lr": rate} for g, rate in zip(groups, rates.values(), strict=True)])

    for update, (rows, importance, (now, after, actions, rewards, continues)) in enumerate(batches(size)):
        temperature = log_temperature.exp()
        with torch.no_grad():
            policy = actor(after).softmax(1)
            soft_value = (policy * (torch.min(*(q(after) for q in targets)) - temperature * policy.log())).sum(1)
        errors = [q(now).gather(1, actions)[:, 0] - (rewards + 0.98 * continues * soft_value) for q in critics]
        critic_loss = sum(td_loss(error, importance, threshold) for error in errors)
        policy, values = actor(now).softmax(1), torch.min(*(q(now) for q in critics)).detach()
        actor_loss = (policy * (temperature.detach() * policy.log() - values)).sum(1).mean()
        entropy = -(policy * policy.log()).sum(1).mean().detach()
        optimizer.zero_grad()
        (critic_loss + actor_loss + temperature * (entropy + 0.5)).backward()
        optimizer.step()
        for target, online in zip(*(nn.ModuleList(pair).parameters() for pair in (targets, critics)), strict=True):
            target.data = 0.05 * online.data + 0.95 * target.data

        priorities, curves = algorithm.learner.update_from_rows(rows, importance, update)
        expected = [value.item() for value in (critic_loss / 2, actor_loss, entropy, temperature)]
        np.testing.assert_allclose(curves, expected, rtol=1e-4)
        np.testing.assert_allclose(priorities, ((errors[0].abs() + errors[1].abs()) / 2).detach(), atol=1e-4)
        assert_same(algorithm.module, networks, algorithm.learner.now.gradients)
        assert algorithm.module.log_temperature.item() == pytest.approx(log_temperature.item(), abs=1e-5)


@pytest.mark.parametrize(("hidden", "size", "threshold"), SHAPES)
def test_double_dqn(hidden, size, threshold):
    settings = {"gamma": 0.9, "learning_rate": 5e-4, "target_interval": 2}
    algorithm = build(DDQNConfig(), hidden=hidden, batch_size=size, huber_threshold=threshold, **settings)
    algorithm.module.weights[1].neg_()  # so that the two networks prefer different actions
    online, target = plain_networks(algorithm.module, algorithm.module.weights)
    optimizer = torch.optim.Adam(online.parameters(), 5e-4)
    for update, (rows, importance, (now, after, actions, rewards, continues)) in enumerate(batches(size)):
        value = target(after).gather(1, online(after).argmax(1, keepdim=True))[:, 0].detach()
        optimizer.zero_grad()
        td_loss(
            online(now).gather(1, actions)[:, 0] - rewards - 0.9 * continues * value, importance, threshold
        ).backward()
        optimizer.step()
        target = copy.deepcopy(online) if update == 1 else target
        algorithm.learner.update_from_rows(rows, importance, update)
        assert_same(algorithm.module, [online, target], algorithm.learner.now.gradients)
