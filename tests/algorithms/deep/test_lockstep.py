"""Seeds side by side against the same seeds alone."""

import random

import gymnasium
import numpy as np
import pytest
import torch

from jamlab.algorithms import DDQNConfig, DDQNLearner, SACADPERConfig, SACLearner
from jamlab.algorithms.deep.lockstep import Lockstep
from jamlab.algorithms.deep.stacking import StackedLearners

RADAR = "jamlab/ModeDecision-v0"
SMALL = {"hidden": [16, 8], "batch_size": 32, "warmup": 20, "updates_per_step": 1}


class Dice(gymnasium.Env):
    """Masks, two branches of actions, and both global generators."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.MultiDiscrete([2, 3])

    def __init__(self, config=None):
        self.broken = False

    def reset(self, seed=None, options=None):
        shown = np.array([random.random(), np.random.rand()], np.float32)  # noqa: NPY002
        return shown, {"action_mask": (np.ones(2, np.int8), np.array([1, shown[0] > 0.5, 1], np.int8))}

    def step(self, action):
        shown, info = self.reset()
        return shown, np.nan if self.broken else float(action.sum()), False, False, info


class InTorch(SACLearner):
    compiled = False


class DDQNInTorch(DDQNLearner):
    compiled = False


class Anchored(SACLearner):
    def compute_loss_for_module(self, *, batch, fwd_out, **others):
        anchors = self.networks.choices.value_of(self.networks.forward_target(batch)["q"], batch["actions"])
        self.record(drift=(drift := ((fwd_out["q_taken"] - anchors) ** 2).mean()), share=1 / (1 + self.updates))
        return super().compute_loss_for_module(batch=batch, fwd_out=fwd_out, **others) + drift / (1 + self.updates)


class LateBranch(InTorch):
    def compute_loss_for_module(self, **arguments):
        loss = super().compute_loss_for_module(**arguments)
        return loss / 2 if self.updates > 10 and loss.item() > 0 else loss


class Noisy(InTorch):
    def compute_loss_for_module(self, **arguments):
        return super().compute_loss_for_module(**arguments) * torch.rand(())


class Remembering(InTorch):
    def compute_loss_for_module(self, **arguments):
        loss = super().compute_loss_for_module(**arguments)
        if self.updates == 10:
            self.scale = loss.detach().abs()
        return loss / getattr(self, "scale", 1)


class ScaledFromOutside(SACLearner):
    scale = 1.0

    def update_targets(self):
        super().update_targets()
        self.scale = self.td_errors.std().item() if self.updates > 20 else 1.0

    def compute_loss_for_module(self, **arguments):
        return super().compute_loss_for_module(**arguments) * self.scale


DDQN = DDQNConfig().environment("CartPole-v1").learners(learner_class=DDQNInTorch)


def build(config, seeds):
    return [config.copy(copy_frozen=False).debugging(seed=seed).build_algo() for seed in seeds]


def outcome(algorithm, steps):
    curves = algorithm.train_until(steps)
    priorities = algorithm.local_replay_buffer.priorities.values.tolist()
    return curves, priorities, [each.tolist() for each in algorithm.module.parameters()]


def sac(env=RADAR, learner=InTorch, **settings):
    return SACADPERConfig().environment(env).training(**SMALL | settings).learners(learner_class=learner)


@pytest.mark.usefixtures("ray_session")
@pytest.mark.parametrize(
    ("config", "stacked_updates"),
    [
        pytest.param(sac(grad_clip=0.1), 40, id="sac"),
        pytest.param(sac("Pendulum-v1"), 40, id="continuous"),
        pytest.param(sac(Dice), 40, id="masks and global generators"),
        pytest.param(DDQN.training(**SMALL, target_interval=7), 40, id="ddqn"),
        pytest.param(sac(learner=SACLearner), 0, id="compiled"),
        pytest.param(sac(learner=Anchored), 39, id="own loss"),
        pytest.param(sac(learner=LateBranch), 11, id="item"),
        pytest.param(sac(learner=Noisy), 0, id="random loss"),
        pytest.param(sac(learner=Remembering), 10, id="loss with a state"),
        pytest.param(sac(learner=ScaledFromOutside), 0, id="another hook"),
        pytest.param(sac(activation="tanh", batch_size=13), None, id="whatever rounds otherwise"),
    ],
)
def test_a_seed_has_the_same_result_in_any_company(config, stacked_updates, monkeypatch):
    answers, differentiate = [], StackedLearners.differentiate
    monkeypatch.setattr(StackedLearners, "differentiate", lambda *a: answers.append(differentiate(*a)) or answers[-1])
    together = build(config, [5, 6, 7])
    assert Lockstep().advance(together, 60) == {}
    assert stacked_updates in (None, sum(map(bool, answers)))
    assert [outcome(each, 60) for each in together[1:]] == [outcome(each, 60) for each in build(config, [6, 7])]


@pytest.mark.usefixtures("ray_session")
def test_a_seed_fails_alone_and_one_that_is_ahead_waits():
    together, lockstep = build(sac(Dice), range(4)), Lockstep()
    together[0].env_runner.env.envs[0].unwrapped.broken = True
    together[1].train_until(30)
    errors = lockstep.advance(together, 60)
    assert list(errors) == together[:1] and "diverged" in str(errors[together[0]]) and lockstep.works
    assert outcome(together[1], 60)[1:] == outcome(*build(sac(Dice), [1]), 60)[1:]


@pytest.mark.usefixtures("ray_session")
def test_an_attribute_that_is_set_on_one_seed_counts_at_once():
    class Scaled(InTorch):
        scale = 1.0

        def compute_loss_for_module(self, **arguments):
            return super().compute_loss_for_module(**arguments) + self.scale * arguments["fwd_out"]["q_taken"].mean()

    together, [alone], lockstep = build(sac(learner=Scaled), range(3)), build(sac(learner=Scaled), [1]), Lockstep()
    lockstep.advance(together, 37)
    alone.train_until(37)
    together[1].learner.scale = alone.learner.scale = -1.0
    lockstep.advance(together, 45)
    assert outcome(together[1], 45)[1:] == outcome(alone, 45)[1:]
