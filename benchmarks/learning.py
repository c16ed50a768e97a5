"""Wall time from an untrained agent to a return of 14 at noise 1.5. Set-up and scoring are not timed.

Without the filter the peer would have little room, since a good policy without memory gets about 16. So it
is given jamlab's filter, and its discount. Each side runs until it arrives.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.deep import ENV
from benchmarks.harness import Round, Row, Side

GOAL = 14
STEPS_PER_SCORE = 250
MOST_STEPS = 200_000
HEAVY_NOISE = {"noise": 1.5}
FILTERED = {"noise": 1.5, "filter": True}
Learner = tuple[Callable[[int], Any], Callable[[], Any]]  # train to a step; the policy now


def belief(seed: int) -> Learner:
    """jamlab's `belief`, with its default settings."""
    from jamlab.algorithms import BeliefConfig

    algorithm = BeliefConfig().environment(ENV, env_config=HEAVY_NOISE).debugging(seed=seed).build_algo()
    return algorithm.train_until, algorithm.export_policy


def baselines3(seed: int) -> Learner:
    """Stable-Baselines3's DQN, on beliefs."""
    import gymnasium
    import stable_baselines3

    from jamlab.envs.policy import Policy

    options = {"gamma": 0.9, "learning_rate": 1e-3, "target_update_interval": 200}
    model = stable_baselines3.DQN("MlpPolicy", gymnasium.make(ENV, **FILTERED), seed=seed, **options)

    class Greedy(Policy):
        def probabilities(self, observations: Any, greedy: bool = True) -> np.ndarray:
            actions, _ = model.predict(observations, deterministic=True)
            return np.eye(model.action_space.n)[actions]

    def train_until(steps: int) -> None:
        model.learn(max(1, steps - model.num_timesteps), reset_num_timesteps=False)

    return train_until, Greedy


def race(options: dict[str, Any], start: Callable[..., Learner]) -> Round:
    """Each round trains a new seed until it reaches the goal."""
    from jamlab.envs import make_evaluator

    evaluator = make_evaluator(ENV, options)
    seeds = itertools.count()

    def one_round() -> tuple[float, float]:
        train_until, policy = start(next(seeds))
        seconds = 0.0
        for steps in range(STEPS_PER_SCORE, MOST_STEPS, STEPS_PER_SCORE):
            started = time.perf_counter()
            train_until(steps)
            seconds += time.perf_counter() - started
            if evaluator.score(policy())["return"] >= GOAL:
                return 1, seconds
        raise RuntimeError(f"{start.__name__} did not reach {GOAL} in {MOST_STEPS:,} steps")

    return one_round


def whole_command(compiled: bool) -> Round:
    """The first run on a machine also compiles jamlab's loops."""
    experiment = ["belief-noise", "--set", "env.noise=1.5", "--set", f"steps={2 * STEPS_PER_SCORE}"]

    def one_round() -> float:
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "jamlab", "train", *experiment, "--out", out]
            fresh = {} if compiled else {"NUMBA_CACHE_DIR": f"{out}/cache"}
            subprocess.run(command, env=os.environ | fresh, check=True, capture_output=True)
        return 1

    return one_round


ROWS = [
    Row(
        "To a return of 14 at noise 1.5",
        "runs",
        Side("jamlab, belief", race, (HEAVY_NOISE, belief)),
        [
            Side("Stable-Baselines3 DQN with the filter", race, (FILTERED, baselines3), target=10),
        ],
        rounds=3,
    ),
    Row(
        "500 steps of belief, from command to exit",
        "runs",
        Side("jamlab", whole_command, (True,)),
        [Side("its first run on a machine", whole_command, (False,))],
        rounds=1,
        warm_up=False,
    ),
]
