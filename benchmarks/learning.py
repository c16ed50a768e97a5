"""Wall time from an untrained agent to a return of 14 at noise 1.5. Set-up and scoring are not timed.

Without the filter the peers would have little room, since a good policy without memory gets about 16. So they
are given jamlab's filter, and its discount. A peer that has not arrived after ten times jamlab's time in that round
is stopped, and its ratio is then a lower bound.
"""

import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.deep import ENV, stock_sac
from benchmarks.harness import Round, Row, Side

GOAL, PATIENCE, STEPS_PER_SCORE = 14, 10, 250
HEAVY_NOISE, FILTERED = {"noise": 1.5}, {"noise": 1.5, "filter": True}
Learner = tuple[Callable[[int], Any], Callable[[], Any]]  # train to a step; the policy now


def belief(seed: int) -> Learner:
    from jamlab.algorithms import BeliefConfig

    algorithm = BeliefConfig().environment(ENV, env_config=HEAVY_NOISE).debugging(seed=seed).build_algo()
    return algorithm.train_until, algorithm.export_policy


def baselines3(name: str, seed: int) -> Learner:
    import gymnasium
    import stable_baselines3

    from jamlab.envs.policy import Policy

    options = {"DQN": {"learning_rate": 1e-3, "target_update_interval": 200}, "PPO": {"n_steps": 256}}[name]
    model = getattr(stable_baselines3, name)(
        "MlpPolicy", gymnasium.make(ENV, **FILTERED), gamma=0.9, seed=seed, **options
    )

    class Greedy(Policy):
        def probabilities(self, observations: Any, greedy: bool = True) -> np.ndarray:
            return np.eye(model.action_space.n)[model.predict(observations, deterministic=True)[0]]

    return lambda steps: model.learn(max(1, steps - model.num_timesteps), reset_num_timesteps=False), Greedy


def rllib(seed: int) -> Learner:
    trainee = stock_sac(FILTERED, 100, gamma=0.9, initial_alpha=0.1)
    return trainee.train_until, trainee.export_policy


def race(budget_file: Path, options: dict[str, Any], start: Callable[..., Learner], *arguments: Any) -> Round:
    from jamlab.envs import make_evaluator

    evaluator, seeds, ours = make_evaluator(ENV, options), itertools.count(), start is belief

    def one_round() -> tuple[float, float]:
        (train_until, policy), seconds = start(*arguments, next(seeds)), 0.0
        budget = 600 if ours else PATIENCE * float(budget_file.read_text())
        for steps in itertools.count(STEPS_PER_SCORE, STEPS_PER_SCORE):
            started = time.perf_counter()
            train_until(steps)
            seconds += time.perf_counter() - started
            if (score := evaluator.score(policy())["return"]) >= GOAL:
                break
            if seconds > budget:
                print(f"  ({start.__name__} {' '.join(arguments)} stopped at a return of {score:.1f})")
                break
        if ours:
            budget_file.write_text(str(seconds))
        return 1, seconds

    return one_round


_SCRATCH = tempfile.TemporaryDirectory()
_BUDGET = Path(_SCRATCH.name) / "seconds"

ROWS = [
    Row(
        "To a return of 14 at noise 1.5",
        "runs",
        Side("jamlab, belief", race, (_BUDGET, HEAVY_NOISE, belief)),
        [
            Side("Stable-Baselines3 DQN with the filter", race, (_BUDGET, FILTERED, baselines3, "DQN"), target=10),
            Side("Stable-Baselines3 PPO with the filter", race, (_BUDGET, FILTERED, baselines3, "PPO"), target=10),
            Side("stock RLlib SAC with the filter", race, (_BUDGET, FILTERED, rllib), target=10),
        ],
    )
]
