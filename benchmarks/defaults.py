"""`python -m benchmarks.defaults [WORD ...]`: what default settings reach on Gymnasium's tasks.

It runs every row, or those of the environments and algorithms named. Each figure is the interquartile mean over
seeds of the final policy's greedy return in 100 episodes, with its 95% interval. Finished runs are not made again.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from jamlab.envs import make_evaluator
from jamlab.envs.policy import Policy
from jamlab.experiments import train
from jamlab.experiments.statistics import iqm
from jamlab.reproduction.claims import bootstrap

DISCRETE = ("sac", "sac-adper", "ddqn", "ppo", "baselines3-DQN", "baselines3-PPO")
TASKS = {
    "CartPole-v1": (60_000, DISCRETE),
    "Acrobot-v1": (60_000, DISCRETE),
    "Pendulum-v1": (20_000, ("sac", "sac-adper", "ppo", "baselines3-SAC", "baselines3-PPO")),
}


def ours(algorithm: str, env: str, steps: int, seed: int, out: Path) -> float:
    """The final return of one of jamlab's algorithms."""
    experiment = {
        "name": "defaults",
        "env": {"id": env},
        "algorithm": {"id": algorithm},
        "steps": steps,
        "score_every": steps,
    }
    return train(experiment, seed=seed, out=out, progress=False)["return"]


def baselines3(algorithm: str, env: str, steps: int, seed: int, out: Path) -> float:
    """The final return of one of Stable-Baselines3's, scored as ours are and kept in `out`."""
    import stable_baselines3
    import torch

    class Greedy(Policy):
        def act(self, observations: Any, rng: Any = None, greedy: bool = True) -> np.ndarray:
            return model.predict(observations, deterministic=True)[0]

    path = out / f"{algorithm}-{stable_baselines3.__version__}-{env}-{steps}-{seed}.json"
    if not path.exists():
        torch.set_num_threads(1)
        model_type = getattr(stable_baselines3, algorithm.removeprefix("baselines3-"))
        model = model_type("MlpPolicy", env, seed=seed).learn(steps)
        path.write_text(json.dumps(make_evaluator(env, {}).score(Greedy())["return"]))
    return json.loads(path.read_text())


def main() -> None:
    """Print a line for each chosen environment and algorithm."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="environments and algorithms")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("runs/defaults"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    chosen_envs = set(options.words) & set(TASKS)
    chosen_algorithms = set(options.words) - set(TASKS)
    for env, (steps, names) in TASKS.items():
        if chosen_envs and env not in chosen_envs:
            continue
        for name in names:
            if chosen_algorithms and name not in chosen_algorithms:
                continue
            run = baselines3 if name.startswith("baselines3") else ours
            returns = [run(name, env, steps, seed, options.out) for seed in range(options.seeds)]
            print(f"{env:12} {name:15} {bootstrap(iqm, returns)}  by seed: {np.round(returns).tolist()}", flush=True)


if __name__ == "__main__":
    main()
