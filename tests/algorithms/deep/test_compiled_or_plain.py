"""Which way a loss takes, and what a Torch user does to a learner in mid-run, against the same done in plain Torch."""

import shutil
import types
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from jamlab.algorithms import DDQNConfig, SACADPERConfig, SACLearner, SACModule, load_policy
from jamlab.algorithms.deep import shipped_loss
from jamlab.algorithms.deep.migration import weights_for
from jamlab.errors import RunError

pytestmark = pytest.mark.usefixtures("ray_session")
SMALL = {"hidden": [12, 8], "batch_size": 16, "warmup": 20, "updates_per_step": 1}
PLAIN = {"id": "jamlab.algorithms:SACLearner", "compiled": False}
DUE = {}  # a change, by the step after which it is made


class Scale(nn.Module):
    factor = 1.0

    def forward(self, value):
        return self.factor * value


class Own(SACLearner):
    def configure_optimizers_for_module(self, module_id, config=None):
        super().configure_optimizers_for_module(module_id, config)
        self.names, self.scale, self.tensor = ["weight"], Scale(), torch.ones(())
        self.held = types.SimpleNamespace(array=np.ones(1))

    def compute_loss_for_module(self, *, fwd_out, **others):
        factor = getattr(self, self.names[0], 1.0) * self.tensor * float(self.held.array[0])
        return super().compute_loss_for_module(fwd_out=fwd_out, **others) + self.scale(
            factor * fwd_out["q_taken"].mean()
        )


class OptedIn(Own):
    compiled = True


def sac(**settings):
    return SACADPERConfig().environment("CartPole-v1").training(**SMALL | settings).debugging(seed=1)


def after_step(**_):
    DUE["steps"] += 1
    DUE.pop(DUE["steps"], lambda: None)()


def run(config, changes, within):
    """Four stretches of 10 updates, with a change after each of the first ones: in one iteration, or between four."""
    algorithm = config.callbacks(on_episode_step=after_step).build_algo()
    DUE.clear()
    DUE["steps"] = 0
    due = {30 + 10 * index: lambda change=change: change(algorithm.learner) for index, change in enumerate(changes)}
    if within:
        DUE.update(due)
    else:
        for step, change in due.items():
            algorithm.train_until(step)
            change()
    algorithm.train_until(60)
    return algorithm


def assert_same_weights(first, second, tolerance=1e-4):
    states = first.module.get_state(), weights_for(first.module, second.module.get_state())
    torch.testing.assert_close(*states, rtol=0, atol=tolerance)


def new_data(name):
    def change(learner):
        for parameter in getattr(learner.networks, name).parameters():
            parameter.data = parameter.data * -0.5

    return change


def new_temperature(learner):
    learner.log_temperature.data = torch.tensor(3.0)  # above its ceiling


def new_parameters(learner):
    for layer in learner.networks.actor.modules():
        for name, parameter in list(layer.named_parameters(recurse=False)):
            setattr(layer, name, nn.Parameter(parameter.detach() * -2))


def critics_adam(learner):
    return learner.get_optimizer(optimizer_name="critics")


def new_moments(learner):
    for state in critics_adam(learner).state.values():
        state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(state["exp_avg"]), torch.ones_like(state["exp_avg"])
        state["step"].zero_()


def new_data_for_moments(learner):
    for state in critics_adam(learner).state.values():
        state["exp_avg"].data = -state["exp_avg"]


def freeze(name, frozen=True):
    return lambda learner: getattr(learner.networks, name).requires_grad_(not frozen)


def new_settings(learner):
    learner.settings = learner.settings.model_copy(update={"critic_entropy": 1.0, "tau": 0.5})


TO_TENSORS = {
    "frozen and released": [freeze("actor"), freeze("actor", False), freeze("critics")],
    "all frozen": [lambda learner: learner.networks.requires_grad_(False), freeze("critics", False)],
    "data": [new_data("actor"), new_data("critics"), new_data("target_critics")],
    "temperature, settings and parameters": [new_temperature, new_settings, new_parameters],
    "adam's entries": [
        new_data_for_moments,
        lambda learner: critics_adam(learner).state.clear(),
        lambda learner: critics_adam(learner).zero_grad(),
    ],
    "adam": [
        new_moments,
        lambda learner: setattr(critics_adam(learner), "state", defaultdict(dict)),
        lambda learner: critics_adam(learner).param_groups[0].update(lr=0.02),
    ],
}
TO_COEFFICIENTS = {
    "behind getattr": lambda learner: setattr(learner, "weight", -5.0),
    "inside a module": lambda learner: setattr(learner.scale, "factor", -5.0),
    "in an array": lambda learner: learner.held.array.fill(-5),
    "another tensor": lambda learner: setattr(learner, "tensor", torch.tensor(-5.0)),
    "a tensor's data": lambda learner: setattr(learner.tensor, "data", torch.tensor(-5.0)),
}


@pytest.mark.parametrize("within", [False, True], ids=["between iterations", "within one"])
@pytest.mark.parametrize("own", [False, True], ids=["shipped", "opted in"])
@pytest.mark.parametrize("name", TO_TENSORS)
def test_a_change_to_the_tensors_counts_at_once(name, own, within):
    configs = (sac(learner_class=OptedIn), sac(learner_class=Own)) if own else (sac(), sac(learner=PLAIN))
    compiled, plain = (run(config, TO_TENSORS[name], within) for config in configs)
    assert compiled.loss_way == "compiled" != plain.loss_way
    assert_same_weights(compiled, plain)


def test_an_actor_that_is_frozen_from_the_start_moves_once_it_is_released():
    config = sac().callbacks(
        on_algorithm_init=lambda algorithm, **_: algorithm.get_module().actor.requires_grad_(False)
    )
    algorithm = config.build_algo()
    actor = algorithm.get_module().actor
    first = actor.weights.detach().clone()
    algorithm.train_until(40)
    assert torch.equal(actor.weights, first)
    actor.requires_grad_(True)
    algorithm.train_until(41)
    assert (actor.weights - first).abs().max().item() == pytest.approx(2e-3, rel=0.01)  # Adam's first step is its rate


@pytest.mark.parametrize("name", TO_COEFFICIENTS)
def test_a_coefficient_may_change_between_iterations_and_not_within_one(name, caplog):
    changes = [TO_COEFFICIENTS[name]]
    assert_same_weights(*(run(sac(learner_class=each), changes, within=False) for each in (OptedIn, Own)))
    assert "The loss has changed" in caplog.text
    with pytest.raises(RunError, match="it changed within an iteration"):
        run(sac(learner_class=OptedIn), changes, within=True)


def test_a_tensor_that_is_changed_in_place_counts_at_once():
    changes = [lambda learner: learner.tensor.fill_(-5)]
    assert_same_weights(*(run(sac(learner_class=each), changes, within=True) for each in (OptedIn, Own)))


@pytest.mark.parametrize("learner", [SACLearner, OptedIn])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda learner: learner.networks.actor.register_forward_hook(lambda *given: -given[2]), "has a hook"),
        (lambda learner: learner.log_temperature.register_hook(torch.neg), "has a hook"),
        (lambda learner: critics_adam(learner).param_groups[0].update(weight_decay=0.1), "another `weight_decay`"),
        (lambda learner: learner.networks.double(), "another shape, type or layout"),
        (lambda learner: setattr(learner.networks, "actor", nn.Linear(4, 2)), "`actor` has been replaced"),
        (lambda learner: setattr(learner, "compiled", False), "`compiled` is false"),
    ],
)
def test_what_a_replay_cannot_follow_is_refused(learner, change, cause):
    with pytest.raises(RunError, match=f"cannot run compiled, because .*{cause}"):
        run(sac(learner_class=learner), [change], within=True)


@pytest.mark.parametrize("updates_per_step", [0.3, 2])
def test_neither_being_watched_nor_a_callback_changes_a_seeds_course(updates_per_step):
    private = sac(updates_per_step=updates_per_step).build_algo()
    private.keep_private()
    assert private.learner.is_private
    for step in (33, 47, 60):
        private.train_until(step)
    step_by_step = run(sac(updates_per_step=updates_per_step), [], within=True)
    assert private.updates == step_by_step.updates == 40 * updates_per_step
    assert_same_weights(private, step_by_step, 0)


def test_a_users_part_is_always_watched():
    algorithm = sac(buffer="jamlab.algorithms:ADPERBuffer").build_algo()
    algorithm.keep_private()
    assert not algorithm.learner.is_private


def test_a_change_to_a_private_algorithm_is_refused():
    algorithm = sac().build_algo()
    algorithm.keep_private()
    algorithm.train_until(30)
    algorithm.module.actor.requires_grad_(False)
    with pytest.raises(RunError, match="has changed its parameters"):
        algorithm.train_until(40)


def test_a_replaced_method_is_not_the_shipped_loss(monkeypatch):
    def replace(learner):
        monkeypatch.setattr(SACLearner, "target_entropy", lambda self, batch: self.updates / 100)

    with pytest.raises(RunError, match=r"SACLearner\.target_entropy has been replaced"):
        run(sac(), [replace], within=True)
    assert sac().build_algo().loss_way == "in plain Torch, because SACLearner.target_entropy has been replaced"


def test_nor_is_one_that_was_edited_in_a_clone(tmp_path, monkeypatch):
    assert shipped_loss.SHIPPED_DIGEST == shipped_loss.DIGEST, (
        f"One of {shipped_loss.SOURCE_FILES} has been edited, so the shipped losses now run in plain Torch. Make sure "
        "that they still read nothing that changes between updates, other than their batch and the parameters. Then "
        f'set SHIPPED_DIGEST = "{shipped_loss.DIGEST}" in jamlab/algorithms/deep/shipped_loss.py.'
    )
    for name in shipped_loss.SOURCE_FILES:
        shutil.copy(Path(shipped_loss.__file__).with_name(name), tmp_path)
    source = (tmp_path / "sac.py").read_text()
    (tmp_path / "sac.py").write_text(source.replace("return critic_loss +", "return critic_loss * self.factor +"))
    monkeypatch.setattr(shipped_loss, "DIGEST", shipped_loss.source_digest(tmp_path))
    assert sac().build_algo().loss_way == "in plain Torch, because the source of the shipped losses has been edited"


class Later(OptedIn):
    def target_entropy(self, batch):
        return self.updates / 100


class Spectral(SACModule):
    def make_network(self, inputs, outputs, values):
        network = super().make_network(inputs, outputs, values)
        nn.init.zeros_(network[-1].bias)
        if values:
            parametrizations.spectral_norm(network[0])
        return network


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learner_class": Own}, "Own does not say `compiled = True`"),
        ({"learner_class": Later}, "Later does not say `compiled = True`"),
        ({"module": f"{__name__}:Spectral"}, "the networks are those of Spectral"),
        ({"activation": "silu"}, "the activation is silu, not relu or tanh"),
        ({"grad_clip": 1.0, "grad_clip_by": "norm"}, "`grad_clip_by` asks for the norm of each layer"),
    ],
)
def test_plain_torch_has_torchs_layers_and_adam_and_saves_plain_arrays(settings, cause, tmp_path):
    algorithm = sac(**settings).build_algo()
    assert algorithm.loss_way == f"in plain Torch, because {cause}"
    assert type(critics_adam(algorithm.learner)) is torch.optim.Adam and type(algorithm.module.actor[0]) is nn.Linear
    assert algorithm.module.actor[-1].bias.any() != ("module" in settings)
    algorithm.train_until(25)
    algorithm.export_policy().save(tmp_path / "policy.npz")
    observations = torch.randn(9, 4)
    found = load_policy(tmp_path).probabilities(observations.numpy(), greedy=False)
    np.testing.assert_allclose(found, algorithm.module.actor(observations).softmax(1).detach(), atol=1e-6)


def test_in_plain_torch_a_layer_can_be_frozen_or_hooked_and_the_saved_policy_follows():
    algorithm = sac(learner=PLAIN).build_algo()
    actor, seen = algorithm.module.actor, []
    first = [each.clone() for each in actor.parameters()]
    actor[0].requires_grad_(False)
    actor[-1].bias.register_post_accumulate_grad_hook(seen.append)
    actor[-1].register_forward_hook(lambda layer, inputs, outputs: outputs + torch.tensor([0.0, 30.0]))
    algorithm.train_until(25)
    assert [torch.equal(*pair) for pair in zip(first, actor.parameters(), strict=True)][:3] == [True, True, False]
    assert len(seen) == 5 and (algorithm.local_replay_buffer.rows[20:21, 8] == 1).all()
    assert algorithm.export_policy().probabilities(np.zeros((1, 4), np.float32), greedy=False)[0, 1] == pytest.approx(1)
    with pytest.raises(RunError, match="different numbers of updates"):
        sac().build_algo().set_state(algorithm.get_state())


def test_a_shipped_loss_that_is_too_large_to_compile_runs_in_plain_torch(monkeypatch):
    monkeypatch.setattr("jamlab.algorithms.deep.compiler.symbols.MAX_RESULTS", 20)
    large, plain = sac(batch_size=5).build_algo(), sac(batch_size=5, learner=PLAIN).build_algo()
    assert large.loss_way == "in plain Torch, because it is too large"
    assert large.train_until(30) == plain.train_until(30)


@pytest.mark.parametrize("first", [None, False], ids=["compiled first", "plain first"])
@pytest.mark.parametrize("name", ["SAC", "DDQN"])
def test_a_checkpoint_of_one_way_carries_on_in_the_other(name, first):
    def build(compiled):
        config = sac() if name == "SAC" else DDQNConfig().environment("CartPole-v1").training(**SMALL)
        learner = {"id": f"jamlab.algorithms:{name}Learner", "compiled": False} if compiled is False else None
        return config.training(learner=learner).debugging(seed=1).build_algo()

    unbroken, other, same = build(first), build(False if first is None else None), build(first)
    unbroken.train_until(40)
    state = unbroken.get_state()
    for each in (other, same):
        each.set_state(state)
        each.train_until(60)
    unbroken.train_until(60)
    assert_same_weights(unbroken, other)
    assert_same_weights(unbroken, same, 0)


class Remembering(SACLearner):
    """Keeps a parameter outside the module, a scheduler, a running mean, the last batch and a value from its config."""

    def configure_optimizers_for_module(self, module_id, config=None):
        super().configure_optimizers_for_module(module_id, config)
        self.offset, self.given = nn.Linear(1, 1), self.config.learner_config_dict.get("given")
        self.train_with_adam("offset", self.offset.parameters(), 0.1)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(critics_adam(self), 0.9)
        self._mean = 0.0

    def compute_loss_for_module(self, *, batch, fwd_out, **others):
        self._mean = 0.9 * self._mean + 0.1 * fwd_out["q_taken"].mean().item()
        earlier, self.earlier = getattr(self, "earlier", batch), batch
        assert self.updates == 0 or not torch.equal(earlier["obs"], batch["obs"])
        target = self.offset(earlier["rewards"][:, None]).mean() + self._mean
        loss = super().compute_loss_for_module(batch=batch, fwd_out=fwd_out, **others)
        return loss + (fwd_out["q_taken"] - target).square().mean()

    def update_targets(self):
        super().update_targets()
        self.scheduler.step()


def test_a_checkpoint_holds_what_a_users_learner_keeps():
    unbroken, resumed = (
        sac(learner_class=Remembering).learners(learner_config_dict={"given": given}).build_algo() for given in (1, 2)
    )
    unbroken.train_until(30)
    resumed.set_state(unbroken.get_state())
    assert resumed.train_until(40) == unbroken.train_until(40)
    assert_same_weights(resumed, unbroken, 0)
    assert resumed.learner.given == 2
