"""`make demo`: all three systems, and the path from a trained policy to a verdict."""

import os
import shlex

from jamlab.cli.app import app
from jamlab.experiments import train
from jamlab.tracking.connection import server_url


def jamlab(command: str) -> None:
    """The command line, in this process so that Ray starts once."""
    print(f"\n$ jamlab {command}", flush=True)
    app(shlex.split(command), standalone_mode=False)


def trained(experiment: str) -> str:
    print(f"\n$ jamlab train {experiment}", flush=True)
    result = train(experiment, progress=False)
    bound = " (an upper bound)" if result["optimum_is_upper_bound"] else ""
    print(f"Return {result['return']:.3f}; the optimum is {result['optimal_return']:.3f}{bound}")
    return shlex.quote(os.path.relpath(result["checkpoint"]))


print("1. Choosing a working mode against a radar: a sweep of SAC on Ray Tune")
jamlab("sweep quickstart")

print("\n2. A UAV radar network: double-greedy Q-learning")
trained("uav-tasks")

print("\n3. From policy to verdict: the belief algorithm under heavy noise, its trials, and their fusion")
print("   The 'field' stage is SYNTHETIC: a few simulated missions with heavy-tailed noise and dropped pulses.")
policy = trained("belief-noise")
harsher = "--set env.scenario.noise_degrees_of_freedom=3 --set env.scenario.dropped_pulses=0.05"
trials = f"trials {policy} --levels=-12:0:3 --overwrite"
jamlab(f"{trials} --file runs/simulation.csv")
jamlab(f"{trials} --file runs/synthetic-field.csv --stage synthetic-field --count 30 --seed 1 {harsher}")
jamlab("fuse runs/simulation.csv runs/synthetic-field.csv --reference synthetic-field --require -3")

print("\nCompare the runs:", server_url() or ".venv/bin/jamlab ui")
