"""`python -m benchmarks.uav_steps`: the steps that `dgql` and `factored-q` need to reach 99% of the optimum.

The default scenario, seeds 0 to 9. A run counts at the first exact score that reaches it.
"""

import math

import numpy as np

from jamlab.algorithms import DGQLConfig, FactoredQConfig
from jamlab.envs import make_evaluator
from jamlab.runtime import start_ray

ENV = "jamlab/UavNetwork-v0"
SEEDS = range(10)
SHARE = 0.99
LEARNERS = {  # the config, its changed settings, and the steps between scores
    "factored-q": (FactoredQConfig, {}, 50),
    "dgql": (DGQLConfig, {}, 2000),
    "dgql, always exploring": (DGQLConfig, {"exploit_probability": 0}, 1000),
}
MOST_SCORES = 200


def steps_needed(config: type, settings: dict[str, float], every: int, task: str, seed: int) -> float:
    """The steps at the first score that reaches the share, or infinity if none does."""
    evaluator = make_evaluator(ENV, {"task": task})
    goal = SHARE * evaluator.optimal_return()
    configured = config().environment(ENV, env_config={"task": task}).training(**settings)
    algorithm = configured.debugging(seed=seed).build_algo()
    try:
        for steps in range(every, every * MOST_SCORES + 1, every):
            algorithm.train_until(steps)
            if evaluator.score(algorithm.export_policy(), final=False)["return"] >= goal:
                return steps
        return math.inf
    finally:
        algorithm.stop()


if __name__ == "__main__":
    start_ray(cpus=1)
    for task in ("ranging", "localisation"):
        medians = []
        for name, learner in LEARNERS.items():
            steps = [steps_needed(*learner, task, seed) for seed in SEEDS]
            medians.append(np.median(steps))
            spread = f"{min(steps):,} to {max(steps):,}"
            ratio = medians[-1] / medians[0]  # to the first learner's
            print(f"{task:13} {name:23} median {medians[-1]:,.0f} ({spread}): {ratio:.0f} times", flush=True)
