"""A user's environment, with a package of its own, a file that an option names, and one that only this code does."""

from pathlib import Path

import gymnasium
import numpy as np
from channels.pausing import pause

from jamlab.envs import Evaluator, register_evaluator


class Picking(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(3)

    def __init__(self, gains="gains.txt", table=None, noise=1.0):
        self.gains = np.loadtxt(table or gains) + np.loadtxt(Path(__file__).with_name("offsets.txt"))
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.channel = int(self.np_random.integers(3))
        return self.channel, {}

    def step(self, action):
        reward = self.gains[(action + self.channel) % 3] + self.noise * self.np_random.normal()
        return self.channel, float(reward), True, False, {}


class PickingEvaluator(Evaluator):
    file_options = ("table",)

    def score(self, policy, *arguments, **options):
        pause()
        return super().score(policy, *arguments, **options)


gymnasium.register("Picking-v0", Picking)
register_evaluator("Picking-v0", PickingEvaluator)
