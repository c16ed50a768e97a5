"""An environment from outside jamlab, with its evaluator. Importing this module registers both."""

import gymnasium
import numpy as np
from scipy import integrate, stats

from jamlab.envs import Evaluator, Policy, register_evaluator

SLOTS, NEEDED = 10, 8


class HoppingEnv(gymnasium.Env):
    """In each slot a jammer leaves one channel clear. The radio measures every channel's energy, and sends on one.

    A packet on the clear channel pays 1, and an episode succeeds when 8 of its 10 packets arrive.
    """

    def __init__(self, channels=4, sensing_db=10.0):
        self.channels, self.amplitude = channels, 10 ** (sensing_db / 20)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (channels,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(channels)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.slot = self.arrived = 0
        return self._sense(), {}

    def step(self, action):
        reward = float(action == self.clear)
        self.slot, self.arrived = self.slot + 1, self.arrived + reward
        return self._sense(), reward, self.slot == SLOTS, False, {"is_success": self.arrived >= NEEDED}

    def _sense(self):
        self.clear = self.np_random.integers(self.channels)
        jammed = np.arange(self.channels) != self.clear
        return (jammed + self.np_random.normal(size=self.channels) / self.amplitude).astype(np.float32)


class Quietest(Policy):
    """Sends on the channel with the least energy, which is the best that can be done."""

    def probabilities(self, observations, greedy=True):
        return np.eye(observations.shape[1])[observations.argmin(axis=1)]


class HoppingEvaluator(Evaluator):
    independent_copies = True  # so episodes may be played side by side
    levels = "0:14:2"
    robustness = {"sensing_db": [0, 5, 10, 15]}  # noqa: RUF012

    @classmethod
    def algorithm_settings(cls, algorithm_id, options):
        """A slot has no effect on the next, so there is nothing to look ahead to."""
        return {"gamma": 0, "warmup": 200, "learning_rate": 3e-3} if algorithm_id == "ddqn" else {}

    def optimal_return(self):
        env = HoppingEnv(**self.options)

        def clear_is_quietest(noise):
            return stats.norm.pdf(noise) * stats.norm.cdf(env.amplitude - noise) ** (env.channels - 1)

        return SLOTS * integrate.quad(clear_is_quietest, -10, 10)[0]

    def baseline_policies(self):
        return super().baseline_policies() | {"quietest": Quietest()}

    def options_at(self, level):
        return {"sensing_db": level}


gymnasium.register("Hopping-v0", HoppingEnv)
register_evaluator("Hopping-v0", HoppingEvaluator)
