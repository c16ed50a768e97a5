"""`ppo` against Rejax and an earlier release in speed, and against RLlib's own PPO in what it learns.

The rows are sweeps as in `seeds.py`. `python -m benchmarks.ppo [ENV ...]` compares the returns, with the same settings
on both sides. Each is the interquartile mean over seeds, with its 95% interval. Finished runs are not made again.
"""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.harness import Row, Side
from benchmarks.seeds import CORES, RELEASE, SEEDS, TRAINING, experiment, rejax, released, today

ENV = "CartPole-v1"
STEPS = 51_200
PARALLEL_ENVS = 16
# The options and the steps of each task. They stop short of the best return, which would hide a difference.
TASKS: dict[str, tuple[dict[str, Any], int]] = {
    "CartPole-v1": ({}, 10_000),
    "Acrobot-v1": ({}, 15_000),
    "jamlab/ModeDecision-v0": ({"noise": 0.75}, 5000),
}


def rllibs_ppo(env: str, options: dict[str, Any]) -> dict[str, Any]:
    """The `algorithm` section of RLlib's own PPO, with the settings that `ppo` has in an environment."""
    from jamlab.algorithms import PPOConfig

    settings = PPOConfig().environment(env, env_config=options).settings
    return {
        "id": "ray.rllib.algorithms.ppo:PPOConfig",
        "model_config": {"fcnet_hiddens": settings.hidden, "fcnet_activation": settings.activation},
        "gamma": settings.gamma,
        "lr": settings.learning_rate,
        "train_batch_size_per_learner": settings.rollout,
        "minibatch_size": settings.batch_size,
        "num_epochs": settings.epochs,
        "lambda_": settings.gae_lambda,
        "clip_param": settings.clip,
        "entropy_coeff": settings.entropy_bonus,
        # `ppo` has no KL penalty, and no cap on the value loss.
        "use_kl_loss": False,
        "kl_coeff": 0.0,
        "vf_clip_param": 1e30,
    }


def main() -> None:
    """Print the greedy and the sampled return of each side on each chosen task."""
    from jamlab.experiments import sweep
    from jamlab.experiments.statistics import iqm
    from jamlab.reproduction.claims import bootstrap

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", help=f"by default {', '.join(TASKS)}")
    parser.add_argument("--out", type=Path, default=Path("runs/ppo"))
    arguments = parser.parse_args()
    for env in arguments.envs or TASKS:
        options, steps = TASKS[env]
        sides = {
            "RLlib's PPO": rllibs_ppo(env, options),
            "ppo": {"id": "ppo"},
            f"ppo, {PARALLEL_ENVS} at once": {"id": "ppo", "parallel_envs": PARALLEL_ENVS},
        }
        for name, algorithm in sides.items():
            content = experiment(env, algorithm, steps=steps) | {"name": "ppo", "env": {"id": env, **options}}
            trials = sweep(content, out=arguments.out, progress=False)["trials"]
            greedy = bootstrap(iqm, [trial["return"] for trial in trials])
            sampled = bootstrap(iqm, [trial["sampled_return"] for trial in trials])
            print(f"{env:24} {name:18} greedy {greedy}  sampled {sampled}", flush=True)


def _row(words: str, content: dict[str, Any], peer: Side, rounds: int) -> Row:
    work = f"ppo on {ENV}, {words}, {STEPS:,} steps, {SEEDS} seeds"
    ours = Side("jamlab", today, ("sweep", content))
    return Row(work, "steps", ours, [peer], rounds=rounds, warm_up=False, cores=CORES, watch_memory=False)


_PPO = {"id": "ppo", "rollout": 1024}  # as in seeds_rejax.py
_SINGLY = experiment(ENV, _PPO, steps=STEPS)
AT_ONCE = experiment(ENV, _PPO | {"parallel_envs": PARALLEL_ENVS}, steps=STEPS)
_REJAX = Side("Rejax, vmap on each core", rejax, ("ppo", ENV, STEPS, {}), {TRAINING: 1})
_RELEASE = Side(f"release {RELEASE}", released, ("sweep", _SINGLY), {TRAINING: 10})
ROWS = [
    _row(f"{PARALLEL_ENVS} environments at once", AT_ONCE, _REJAX, rounds=3),
    _row("one environment", _SINGLY, _RELEASE, rounds=1),  # the release takes minutes
]

if __name__ == "__main__":
    main()
