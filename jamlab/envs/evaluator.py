"""Everything that is measured about a policy on one environment."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from jamlab.envs.catalog import ENVIRONMENTS
from jamlab.envs.episodes import run_episodes
from jamlab.envs.policy import FixedPolicy, Policy
from jamlab.errors import InputError
from jamlab.settings import import_object

SCORING_SEED = 2_000_000_011  # far from the seeds that users train on


def make_evaluator(env_id: str, options: Mapping[str, Any]) -> "Evaluator":
    entry = ENVIRONMENTS.get(env_id)
    return (import_object(entry.evaluator) if entry else Evaluator)(env_id, options)


class Evaluator:
    """Scores by simulated episodes, which works anywhere. Environments with exact solutions subclass it."""

    quick_episodes, final_episodes = 10, 100
    optimum_is_upper_bound = False  # true when the optimum sees a state that policies cannot

    def __init__(self, env_id: str, options: Mapping[str, Any]) -> None:
        self.env_id, self.options = env_id, dict(options)

    def optimal_return(self) -> float | None:
        return None

    def score(self, policy: Policy, greedy: bool = True, final: bool = True) -> dict[str, float]:
        """At least `return` and `episode_length`; `success` where it has a meaning.

        Points on a learning curve use `final=False`, which is quicker and coarser.
        """
        episodes = self.final_episodes if final else self.quick_episodes
        envs = gymnasium.make_vec(self.env_id, episodes, **self.options)
        try:
            return run_episodes(envs, policy, SCORING_SEED, greedy).summary()
        finally:
            envs.close()

    def baseline_policies(self) -> dict[str, Policy]:
        with gymnasium.make(self.env_id, **self.options) as env:
            space = env.action_space
        if not isinstance(space, gymnasium.spaces.Discrete):
            raise InputError(f"{self.env_id} has actions {space}; jamlab scores discrete actions only")
        return {"random": FixedPolicy(np.full(int(space.n), 1 / int(space.n)))}

    def baselines(self) -> dict[str, dict[str, float]]:
        """The score of each baseline, `random` among them."""
        return {name: self.score(policy) for name, policy in self.baseline_policies().items()}

    def facts(self) -> dict[str, float]:
        """Further figures for `jamlab solve`."""
        return {}

    def describe(self, policy: Policy) -> list[dict[str, Any]]:
        """What the policy does in each state, as table rows."""
        return []

    def render(self, policy: Policy, path: Path, seed: int = 0) -> None:
        """Draw one episode to `path`."""
        raise InputError(f"{self.env_id} has no picture to render")

    def trials(
        self, policy: Policy, levels: Sequence[float], count: int, seed: int, threshold: float | None = None
    ) -> list[int]:
        """Successes out of `count` at each input level, in dB. `threshold` is for tasks whose success needs one."""
        raise InputError(f"{self.env_id} defines no input level to run trials over")
