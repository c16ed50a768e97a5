"""PPO's sampling in NumPy against the module that it stands in for."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats

from jamlab.algorithms import PPOConfig
from jamlab.algorithms.stock.shortcut import Shortcut

pytestmark = pytest.mark.usefixtures("ray_session")


class Still(gymnasium.Env):
    """Always shows the same, so that the actions are draws from one distribution."""

    def __init__(self, config):
        self.action_space, self.info = config["actions"], config.get("info", {})
        self.observation_space, self.steps = spaces.Box(0, 9, config.get("shape", (2,))), 0

    def reset(self, seed=None, options=None):
        return np.full(self.observation_space.shape, 3, np.float32), self.info

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return self.reset()[0], float(np.sum(action)), self.steps % 7 == 0, False, self.info


@pytest.mark.parametrize(
    "options",
    [
        {"actions": spaces.Discrete(3)},
        {"actions": spaces.MultiDiscrete([2, 3]), "info": {"action_mask": np.int8([1, 1, 1, 0, 1])}},
        {"actions": spaces.Box(2, 3, (2,))},
    ],
    ids=["discrete", "masked branches", "continuous"],
)
def test_actions_and_their_chances_are_the_modules(options):
    config = PPOConfig().environment(Still, env_config=options).env_runners(num_envs_per_env_runner=2)
    algorithm = config.training(train_batch_size_per_learner=200, num_epochs=3).debugging(seed=0).build_algo()
    algorithm.train()
    runner = algorithm.env_runner
    assert Shortcut.of(runner)
    episodes = runner.sample(num_timesteps=2000)
    observations = torch.tensor(np.concatenate([each.get_observations()[:-1] for each in episodes]))
    actions = torch.tensor(np.concatenate([each.get_actions() for each in episodes]))
    inputs = runner.module.forward_exploration({"obs": observations})["action_dist_inputs"]
    distribution = runner.module.get_exploration_action_dist_cls().from_logits(inputs)
    for name, expected in (("action_dist_inputs", inputs), ("action_logp", distribution.logp(actions))):
        found = np.concatenate([each.get_extra_model_outputs(name) for each in episodes])
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    columns = (each.reshape(len(actions), -1).T for each in (actions, distribution.sample()))
    assert all(stats.ks_2samp(ours, theirs).pvalue > 1e-3 for ours, theirs in zip(*columns, strict=True))


def test_an_image_of_floats_keeps_its_shape():
    config = PPOConfig().environment(Still, env_config={"actions": spaces.Discrete(2), "shape": (6, 6, 1)})
    runner = config.rl_module(model_config={"conv_filters": [[2, 3, 1]]}).build_algo().env_runner
    assert runner.sample(num_timesteps=5)[0].get_observations().shape == (6, 6, 6, 1)
