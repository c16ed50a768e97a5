import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from ray import tune

from jamlab import algorithms
from jamlab.algorithms import DDQNConfig, PPOConfig, SACADPERConfig, load_policy
from jamlab.algorithms.deep.replay import ACTION, CONTINUES
from jamlab.envs import make_evaluator
from jamlab.errors import InputError, RunError

pytestmark = pytest.mark.usefixtures("ray_session")
MODES = "jamlab/ModeDecision-v0"


def tiny(config=None, env=MODES, **settings):
    settings = {"hidden": [16], "batch_size": 16, "warmup": 50, "steps_per_iteration": 150} | settings
    return (config or SACADPERConfig()).environment(env).training(**settings).debugging(seed=3)


@pytest.mark.parametrize(("name", "least"), [("SACADPERConfig", 16.5), ("SACConfig", 16.5), ("DDQNConfig", 15)])
def test_defaults_learn_the_radar(name, least):
    config = getattr(algorithms, name)().environment(MODES).training(steps_per_iteration=5000).debugging(seed=0)
    algorithm = config.build_algo()
    result = algorithm.train()
    assert result["num_env_steps_sampled_lifetime"] == 5000
    assert result["updates"] == 5000 - algorithm.settings.warmup
    assert make_evaluator(MODES, {}).score(algorithm.export_policy())["return"] > least


def test_learns_cartpole():
    config = SACADPERConfig().environment("CartPole-v1").training(steps_per_iteration=4000).debugging(seed=0)
    algorithm = config.build_algo()
    algorithm.train()
    assert make_evaluator("CartPole-v1", {}).score(algorithm.export_policy(), final=False)["return"] > 120  # random: 22


class Countdown(gymnasium.Env):
    """Pays 1 a step and is cut off after two. Its actions start at 5 and its observation is a matrix."""

    observation_space = gymnasium.spaces.Box(0, 2, (1, 2))
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def __init__(self, config=None):
        self.reward = (config or {}).get("reward", 1.0)

    def reset(self, seed=None, options=None):
        self.count = 0
        return np.zeros((1, 2), np.float32), {}

    def step(self, action):
        assert action in (5, 6)
        self.count += 1
        return np.full((1, 2), self.count, np.float32), self.reward, False, self.count == 2, {}


def test_a_truncated_step_keeps_its_observation_and_bootstraps():
    algorithm = tiny(env=Countdown).build_algo()
    algorithm.train()
    rows = algorithm.local_replay_buffer.rows[:150]
    assert (rows[:, CONTINUES] == 1).all()
    assert (rows[:, 2:ACTION] == rows[:, :2] + 1).all()


def test_divergence_is_an_error():
    with pytest.raises(RunError, match="diverged"):
        tiny(env=Countdown).environment(env_config={"reward": np.inf}).build_algo().train()


def test_one_seed_gives_the_same_weights_in_two_processes(tmp_path):
    script = f"""
import torch
from jamlab.algorithms import SACADPERConfig
config = SACADPERConfig().environment("{MODES}").debugging(seed=3)
algorithm = config.training(hidden=[128, 128], batch_size=256, warmup=50, steps_per_iteration=150).build_algo()
algorithm.train()
torch.save(algorithm.module.weights, "weights.pt")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    weights = []
    for seed in (3, 4):
        algorithm = tiny(hidden=[128, 128], batch_size=256).debugging(seed=seed).build_algo()
        algorithm.train()
        weights.append(algorithm.module.weights)
    assert [torch.equal(torch.load(tmp_path / "weights.pt"), each) for each in weights] == [True, False]


@pytest.mark.parametrize(("config", "env"), [(SACADPERConfig, MODES), (DDQNConfig, "CartPole-v1")])
def test_an_rllib_checkpoint_holds_everything(config, env, tmp_path):
    original = tiny(config(), env, buffer_size=100).build_algo()
    original.train()
    original.save_to_path(tmp_path)
    restored = type(original).from_checkpoint(str(tmp_path))
    assert original.train()["curves"] == restored.train()["curves"]
    assert torch.equal(original.module.weights, restored.module.weights)


def test_remote_runners_sample_with_current_weights():
    algorithm = tiny(warmup=60).env_runners(num_env_runners=2).build_algo()
    try:
        result = algorithm.train()
        assert (result["num_env_steps_sampled_lifetime"], result["updates"]) == (150, 90)
        first, second = np.split(algorithm.local_replay_buffer.rows[:60], 2)
        assert not np.array_equal(first, second)
        state, weights = algorithm.get_state(), algorithm.module.weights.clone()
        algorithm.steps_per_iteration = 1  # fewer steps than runners
        curves = algorithm.train()["curves"]
        assert all(torch.equal(each, weights) for each in algorithm.on_runners(lambda runner: runner.module.weights))
        algorithm.set_state(state)
        assert algorithm.train()["curves"] == curves
    finally:
        algorithm.stop()


def test_rllibs_own_evaluation_works():
    algorithm = tiny().evaluation(evaluation_interval=1, evaluation_duration=2).build_algo()
    assert algorithm.train()["evaluation"]["env_runners"]["num_episodes"] == 2
    assert torch.equal(algorithm.eval_env_runner.module.weights, algorithm.module.weights)


def test_a_plain_tuner_reuses_its_actor(tmp_path):
    config = tiny(priority_exponent=tune.grid_search([0.2, 0.5, 0.8]))
    results = tune.Tuner(
        config.algo_class,
        param_space=config,
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=1),
        run_config=tune.RunConfig(stop={"training_iteration": 2}, storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert len({result.metrics["pid"] for result in results}) == 1
    assert [result.metrics["num_env_steps_sampled_lifetime"] for result in results] == [300] * 3
    exponents = sorted(result.metrics["curves"]["priority_exponent"] for result in results)
    assert exponents == pytest.approx([start * (1 - 249 / 2000) for start in (0.2, 0.5, 0.8)])


@pytest.mark.parametrize("config", [SACADPERConfig, PPOConfig])
def test_the_saved_policy_is_the_modules(config, tmp_path):
    algorithm = config().environment(MODES).debugging(seed=0).build_algo()
    algorithm.export_policy().save(tmp_path / "policy.npz")
    policy = load_policy(tmp_path)
    observations = np.random.default_rng(0).normal(size=(50, 5)).astype(np.float32)
    logits = algorithm.get_module().forward_inference({"obs": torch.tensor(observations)})["action_dist_inputs"]
    np.testing.assert_allclose(policy.probabilities(observations, greedy=False), logits.softmax(1).detach(), atol=1e-6)
    policy.export(tmp_path / "standalone.py")
    script = (
        f"import sys, standalone; print([standalone.act(o) for o in {observations.tolist()}], 'jamlab' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout
    assert output.strip() == f"{logits.argmax(1).tolist()} False"


def test_bad_settings_name_their_cause():
    with pytest.raises(InputError, match="did you mean 'batch_size'"):
        SACADPERConfig().training(batchsize=3)
    with pytest.raises(InputError, match="needs Box observations"):
        tiny(env="FrozenLake-v1").build_algo()
    assert SACADPERConfig().training(critic_lr=0.5).settings.critic_learning_rate == 0.5
