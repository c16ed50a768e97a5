"""What scoring needs from a policy, and the simplest ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Policy:
    """Chooses discrete actions for a batch of observations, in NumPy alone.

    A subclass gives `probabilities`, and `act` too if it can be quicker. A policy with memory sets
    `memoryless = False`; it then gets `begin` once and `act` once a step, one row per episode.
    """

    stochastic = False  # whether `probabilities(greedy=False)` differs from acting greedily
    memoryless = True

    def begin(self, episodes: int) -> None:
        """Forget the past: `episodes` episodes start side by side."""

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.floating]:
        """One row of action probabilities per observation."""
        raise NotImplementedError

    def act(self, observations: Any, rng: np.random.Generator | None = None, greedy: bool = True) -> NDArray[np.int64]:
        """One action per observation. Without `rng`, the likeliest."""
        probabilities = self.probabilities(observations, greedy)
        return probabilities.argmax(axis=1) if rng is None else draw_actions(probabilities, rng)

    def __call__(self, observation: Any) -> int:
        """The greedy action for one observation."""
        if isinstance(observation, dict):
            return int(self.act({key: np.asarray(value)[None] for key, value in observation.items()})[0])
        return int(self.act(np.asarray(observation)[None])[0])


class FixedPolicy(Policy):
    """The same action probabilities whatever it observes: a constant action, or a random one."""

    def __init__(self, action_probabilities: NDArray[np.floating]) -> None:
        self.action_probabilities = action_probabilities

    def probabilities(self, observations: Any, greedy: bool = True) -> NDArray[np.floating]:
        rows = next(iter(observations.values())) if isinstance(observations, dict) else observations
        return np.broadcast_to(self.action_probabilities, (len(rows), len(self.action_probabilities)))


def draw_actions(probabilities: NDArray[np.floating], rng: np.random.Generator) -> NDArray[np.int64]:
    cumulative = probabilities.cumsum(axis=1)
    return (cumulative <= rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(axis=1)
