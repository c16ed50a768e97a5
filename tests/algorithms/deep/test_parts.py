"""A user's own loss, networks and priority rule."""

import copy
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.apis import TargetNetworkAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn

from jamlab.algorithms import DDQNConfig, DDQNLearner, SACADPERConfig, load_policy
from jamlab.errors import InputError, RunError
from jamlab.experiments import sweep, train

pytestmark = pytest.mark.usefixtures("ray_session")
EXAMPLES = Path(__file__).parents[3] / "examples"
TINY = {"hidden": [8], "batch_size": 16, "warmup": 30, "updates_per_step": 1}


def build(config, env="CartPole-v1", **settings):
    return (
        config.environment(env).training(**TINY | {"steps_per_iteration": 60} | settings).debugging(seed=0).build_algo()
    )


@pytest.mark.parametrize("name", ["loss", "network", "priority"])
def test_the_examples_run_and_differ_from_the_shipped_algorithm(name, tmp_path):
    for path in EXAMPLES.glob(f"new_{name}.*"):
        shutil.copy(path, tmp_path)
        assert len(path.read_text().splitlines()) < 40
    experiment, options = tmp_path / f"new_{name}.yaml", {"out": tmp_path / "runs", "progress": False}
    overrides = {"steps": 60, "seeds": 1} | {f"algorithm.{key}": value for key, value in TINY.items()}
    [(key, variants)] = yaml.safe_load(experiment.read_text())["sweep"].items()
    if name == "network":
        trials = sweep(experiment, overrides, **options)["trials"]
    else:  # the same trials, without the wait for workers
        trials = [train(experiment, overrides | {key: variant}, **options) for variant in variants]
    assert [trial["status"] for trial in trials] == ["finished"] * len(variants)
    assert [trial["loss_way"] == "compiled" for trial in trials] == [True] + [name != "network"] * (len(trials) - 1)
    assert len({trial["sampled_return"] for trial in trials}) == len(variants) > 1


class Linear(TorchRLModule, TargetNetworkAPI):
    """Owes nothing to jamlab. It has dropout, so it also draws from Torch's global generator."""

    def setup(self):
        self.online, self.target = (nn.Linear(self.observation_space.shape[0], self.action_space.n) for _ in range(2))
        self.dropout = nn.Dropout(self.model_config["dropout"])

    def make_target_networks(self):
        self.target.load_state_dict(self.online.state_dict())

    def get_target_network_pairs(self):
        return [(self.online, self.target)]

    def forward_target(self, batch):
        return {"qf_preds": self.target(batch["obs"])}

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.online(batch["obs"])}

    def _forward_train(self, batch, **kwargs):
        return {
            "qf_preds": self.online(self.dropout(batch["obs"])),
            "qf_next_preds": self.online(batch["new_obs"]),
            "qf_target_next_preds": self.target(batch["new_obs"]),
        }


def test_a_module_from_scratch_learns_under_a_mask_resumes_and_is_saved(matching, tmp_path):
    config = DDQNConfig().rl_module(rl_module_spec=RLModuleSpec(Linear), model_config={"dropout": 0.1})
    config.environment(env_config={"mask": "observation"})
    algorithm = build(config, matching, lr=0.03, n_step=1, gamma=0, steps_per_iteration=150, explore_probability=0.5)
    algorithm.train()
    state, curves = algorithm.get_state(), algorithm.train()["curves"]
    algorithm.set_state(state)
    assert algorithm.train()["curves"] == curves
    algorithm.export_policy().save(tmp_path / "policy.npz")
    policy = load_policy(tmp_path, trusted=True)
    assert [policy({"number": number, "action_mask": [1, 1, 1, 0]}) for number in range(3)] == [5, 6, 7]


def test_rllibs_own_dqn_module_fits():
    network = DQNConfig().rl_module(model_config={"fcnet_hiddens": [8]}).model_config
    config = DDQNConfig().rl_module(rl_module_spec=RLModuleSpec(DefaultDQNTorchRLModule), model_config=network)
    algorithm = build(config, explore_probability=0)
    before = copy.deepcopy(algorithm.module.get_state())
    assert algorithm.train()["updates"] == 30
    changed = {name for name, value in algorithm.module.get_state().items() if (value != before[name]).any()}
    assert changed == {name for name in before if "mlp" in name and "target" not in name}


class Shrinking(DDQNLearner):
    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        self.metrics.log_value((module_id, "rows"), len(batch["obs"]), window=1)
        return fwd_out["qf_preds"].square().mean()


def test_a_loss_from_scratch_is_all_that_is_minimised():
    algorithm = build(DDQNConfig().learners(learner_class=Shrinking), lr=0.02, steps_per_iteration=200)
    observations = {"obs": torch.zeros(1, 4)}
    before = algorithm.module.forward_inference(observations)["action_dist_inputs"].abs().max()
    assert algorithm.train()["learners"]["default_policy"]["rows"] == 16
    assert algorithm.module.forward_inference(observations)["action_dist_inputs"].abs().max() < before / 5
    with pytest.raises(RunError, match="prioritized replay needs TD errors"):
        build(DDQNConfig().learners(learner_class=Shrinking), priority_exponent=0.5).train()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learner": "nowhere:Loss"}, "learner: cannot import 'nowhere:Loss'"),
        ({"learner": "new_loss"}, "learner: cannot import 'new_loss' as module:Class"),
        ({"learner": "jamlab.algorithms:DDQNLearner"}, "should be a subclass of jamlab.algorithms.SACLearner"),
        ({"buffer": {"id": "new_priority:SmoothedBuffer", "memry": 1}}, "did you mean 'memory'"),
        ({"learner": "new_loss:AnchoredLearner", "learner_class": Shrinking}, "the learner is given twice"),
        ({"learner_class": Shrinking}, "should be a subclass of SACLearner"),
    ],
)
def test_a_wrong_part_is_refused(settings, message, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    with pytest.raises(InputError, match=message):
        build(SACADPERConfig(), **settings)
