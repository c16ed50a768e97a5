"""Users' environments and wrappers with something unusual, each with a return that is known without training."""

import gymnasium
import numpy as np
from gymnasium import spaces

SIMULATOR = {"step": 0, "clients": 0}
LARGEST = np.finfo(np.float32).max


class Small(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}


class Simulated(Small):
    """Twenty steps of the process's one simulator, of which the last pays 20."""

    def __init__(self, one_client=False, unseeded=False, fragile=False):
        if one_client and SIMULATOR["clients"]:
            raise ConnectionError("the simulator has a client")
        SIMULATOR["clients"] += one_client
        self.one_client, self.fragile, self.steps = one_client, fragile, 0
        self.noise = np.random.default_rng() if unseeded else None

    def reset(self, *, seed=None, options=None):
        SIMULATOR["step"] = self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        SIMULATOR["step"] += 1
        self.steps += 1
        ended = SIMULATOR["step"] >= 20
        seen = int(self.noise.integers(2)) if self.noise else 0
        return seen, float(self.steps if ended else 0), ended, False, {}

    def close(self):
        SIMULATOR["clients"] -= self.one_client
        self.one_client = False
        if self.fragile:
            SIMULATOR["step"] = 0


class Masked(Small):
    """Two steps. The action that is forbidden, 0 and then 1, would pay 5. The other pays 1."""

    def __init__(self, where="info"):
        self.where, self.place = where, 0
        if where == "method":
            self.action_masks = self.mask
        if where == "observation":
            self.observation_space = spaces.Dict(place=spaces.Discrete(2), action_mask=spaces.MultiBinary(2))

    def mask(self):
        return np.int8([self.place == 1, self.place == 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.show()

    def step(self, action):
        reward, ended = 1.0 if self.mask()[action] else 5.0, self.place == 1
        self.place = 1
        observation, info = self.show()
        return observation, reward, ended, False, info

    def show(self):
        if self.where == "observation":
            return {"place": self.place, "action_mask": self.mask()}, {}
        return self.place, {"action_mask": self.mask()} if self.where == "info" else {}


class LateMask(Small):
    steps = 0

    def step(self, action):
        self.steps += 1
        return 0, 0.0, True, False, {"action_mask": np.int8([1, 0])} if self.steps > 12 else {}


class Paid(Small):
    """The reward is an array: 1 for the second action, and then zeros."""

    def __init__(self, size=1):
        self.size = size

    def step(self, action):
        return 0, np.float32([action] + [0] * (self.size - 1)), True, False, {}


class Unbounded(Small):
    action_space = spaces.Box(-LARGEST, LARGEST, (1,))

    def step(self, action):
        return 0, -abs(float(action[0])), True, False, {}


class Weighted(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 3 * float(reward.sum())


class Dropouts(gymnasium.ObservationWrapper):
    """Late enough that no score meets it before training does."""

    shown = 0

    def observation(self, observation):
        self.shown += 1
        return observation * np.nan if self.shown == 160 else observation


class Centred(gymnasium.ObservationWrapper):
    """Gathers a mean, and does not say so."""

    total, count = 0.0, 0

    def observation(self, observation):
        self.total, self.count = self.total + observation, self.count + 1
        return observation - self.total / self.count


class Noisy(gymnasium.ObservationWrapper):
    """Carries nothing but a generator from episode to episode."""

    def __init__(self, env):
        super().__init__(env)
        self.noise = np.random.default_rng(0)

    def observation(self, observation):
        return observation + self.noise.random(observation.shape, np.float32)


for each in Small.__subclasses__():
    gymnasium.register(f"Quirk{each.__name__}-v0", each, disable_env_checker=True)
