"""A user's environment, connectors and modules."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter, PrevActionsPrevRewards
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule

EPISODES = []  # of every Cue in this process: lists of (observation, info, action, reward)
SHOWN = {
    "box": spaces.Box(-np.inf, np.inf, (3,)),
    "discrete": spaces.Discrete(3),
    "dict": spaces.Dict(cue=spaces.Discrete(3), clutter=spaces.MultiBinary(2)),
    "image": spaces.Box(0, 255, (10, 10, 1), np.uint8),
}
TAKEN = {
    "discrete": spaces.Discrete(3, start=-1),
    "multiple": spaces.MultiDiscrete([3, 2], start=[-1, 4]),
    "box": spaces.Box(-1.5, 1.5, (1,)),
}


class Cue(gymnasium.Env):
    """Ten steps. Naming the cue pays 1. It draws from NumPy's global generator too, as many environments do."""

    def __init__(self, shows="box", takes="discrete", offset=0.0, masked=False):
        self.shows, self.offset, self.masked = shows, offset, masked
        self.observation_space, self.action_space = SHOWN[shows], TAKEN[takes]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = []
        return self._show()

    def step(self, action):
        assert action in self.action_space
        named = round(float(np.ravel(action)[0])) + 1
        assert not self.masked or self.last[1]["action_mask"][named]
        reward = float(named == self.cue)
        self.steps.append((*self.last, action, reward))
        if ended := len(self.steps) == 10:
            EPISODES.append(self.steps)
        observation, info = self._show()
        return observation, reward, ended, False, info

    def _show(self):
        self.cue = cue = int(self.np_random.integers(3))
        observation = {
            "box": np.float32(np.eye(3)[cue] + self.offset + np.random.normal(size=3) / 3),  # noqa: NPY002
            "discrete": cue,
            "dict": {"cue": cue, "clutter": self.np_random.integers(2, size=2, dtype=np.int8)},
            "image": np.full((10, 10, 1), 120 * cue, np.uint8),
        }[self.shows]
        self.last = observation, {"action_mask": self.np_random.permutation(np.int8([0, 1, 1]))} if self.masked else {}
        return self.last


gymnasium.register("StockCue-v0", Cue)


class Record(gymnasium.Wrapper):
    """Puts a shipped environment's episodes into `EPISODES`."""

    def reset(self, **arguments):
        self.last, self.steps = self.env.reset(**arguments), ()
        return self.last

    def step(self, action):
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        self.steps += ((*self.last, action, info.get("true_reward", reward)),)
        self.last = observation, info
        if terminated or truncated:
            EPISODES.append(self.steps)
        return result


class Rank(gymnasium.ObservationWrapper):
    """Numbers observations in the order of their first appearance."""

    def __init__(self, env):
        super().__init__(env)
        self.seen = []

    def observation(self, observation):
        self.seen += [] if observation in self.seen else [observation]
        return self.seen.index(observation)

    def get_statistics(self):
        return {"seen": self.seen}

    def set_statistics(self, statistics):
        self.seen = statistics["seen"]


class Linear(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        self.layer = torch.nn.Linear(3, 4)

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.layer(batch["obs"])[:, :3]}

    def compute_values(self, batch, embeddings=None):
        return self.layer(batch["obs"])[:, 3]


def with_connectors(base, *connectors):
    class Config(base):
        def __init__(self, algo_class=None):
            super().__init__(algo_class)
            self.env_runners(env_to_module_connector=lambda env, spaces, device: [make() for make in connectors])

    return Config


FilteredPPO, FilteredDQN, FilteredSAC, FilteredAPPO = (
    with_connectors(base, MeanStdFilter) for base in (PPOConfig, DQNConfig, SACConfig, APPOConfig)
)
RewardedPPO = with_connectors(
    PPOConfig, lambda: PrevActionsPrevRewards(n_prev_actions=1, n_prev_rewards=1), FlattenObservations
)


class OwnModulePPO(PPOConfig):
    def __init__(self, algo_class=None):
        super().__init__(algo_class)
        self.rl_module(rl_module_spec=RLModuleSpec(Linear))
