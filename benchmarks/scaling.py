"""Each command on a usual input and on a large one. A ratio of 1 or more: time grows no faster than the work."""

import itertools
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from benchmarks import deep
from benchmarks.harness import Round, Row, Side
from jamlab import experiments

NEARLY_LINEAR = 0.7


def radar(states: int, actions: int) -> dict[str, Any]:
    """An experiment on a radar whose best action steps down and whose others drift up."""

    def table(down: float) -> list[list[float]]:
        rows = [[0.0] * states for _ in range(states)]
        for state, row in enumerate(rows):
            row[max(state - 1, 0)] += down
            row[min(state + 1, states - 1)] += 1 - down
        return rows

    def ranges(parameter: int) -> list[list[int]]:
        lows = [state * (parameter + 1) % states for state in range(states)]
        return [[low, low + 1] for low in lows]

    scenario = {
        "states": [f"state {state}" for state in range(states)],
        "transitions": {f"action {action}": table(0.8 / (1 + action)) for action in range(actions)},
        "pulses": {f"parameter {parameter}": ranges(parameter) for parameter in range(5)},
    }
    env = {"id": deep.ENV, "noise": 0.75, "scenario": scenario}
    return {"env": env, "algorithm": {"id": "sac", "warmup": 10}, "steps": 20, "score_every": 10}


def on_radar(command: str, states: int, actions: int, levels: int = 10) -> Round:
    """Work is entries of the transition tables, times levels."""
    out = tempfile.TemporaryDirectory()
    experiment = radar(states, actions)
    checkpoint = experiments.train(experiment, out=out.name, progress=False)["checkpoint"]
    calls = {
        "solve": lambda: experiments.solve(experiment),
        "evaluate": lambda: experiments.evaluate(checkpoint, out=out.name, track=False),
        "trials": lambda: experiments.trials(
            checkpoint, levels=f"1:{levels}:1", out=out.name, overwrite=True, track=False
        ),
    }

    def one_round() -> float:
        calls[command]()
        return states**2 * actions * levels

    return one_round


def report(seeds: int) -> Round:
    """Work is trials: two settings of that many seeds."""
    out = tempfile.TemporaryDirectory()
    experiment = radar(5, 5) | {"seeds": seeds, "sweep": {"algorithm.tau": [0.1, 0.2]}, "steps": 100, "score_every": 4}
    experiments.sweep(experiment, out=out.name, progress=False)

    def one_round() -> float:
        experiments.report(out.name)
        return 2 * seeds

    return one_round


def checkpoint_and_resume(entries: int) -> Round:
    """Work is entries of a full replay buffer, written and read back."""
    from jamlab.experiments.store.trial_folder import TrialFolder

    algorithm = deep.build(buffer_size=entries, warmup=entries)
    out = tempfile.TemporaryDirectory()

    def one_round() -> float:
        folder = TrialFolder(Path(out.name))
        folder.write_state(algorithm.get_state())
        algorithm.set_state(folder.state())
        return entries

    return one_round


def network(units: int) -> Round:
    """Work is weights updated."""
    updates = deep.through_train("SACADPERConfig", {"hidden": [units, units]})
    weights = (units + 12) * units  # one network has 5 inputs, 5 outputs and two layers of biases besides
    return lambda: updates() * weights


def long_trial() -> Round:
    """Each round trains, scores and checkpoints the same trial further, and prints the memory held."""
    from jamlab.envs import make_evaluator

    algorithm = deep.build()
    evaluator = make_evaluator(deep.ENV, deep.NOISE)
    rounds = itertools.count(1)

    def one_round() -> float:
        for _ in range(25):
            algorithm.train()
            evaluator.score(algorithm.export_policy(), final=False)
        pickle.dumps(algorithm.get_state())
        megabytes = psutil.Process().memory_info().rss / 1e6
        print(f"  (after {25_000 * next(rounds):,} updates the process holds {megabytes:.0f} MB)")
        return 25_000

    return one_round


def growth(title: str, unit: str, prepare: Callable[..., Round], usual: tuple[Any, ...], large: tuple[Any, ...]) -> Row:
    """A row that sets the rate on a large input against that on a usual one."""
    peer = Side(f"usual: {usual}", prepare, usual, target=NEARLY_LINEAR)
    return Row(f"Growth of {title}", unit, Side(f"large: {large}", prepare, large), [peer], rounds=3)


ROWS = [
    *(
        growth(f"{name} with states and actions", "entries", on_radar, (name, 5, 5), (name, 50, 50))
        for name in ("solve", "evaluate", "trials")
    ),
    growth("trials with levels", "entries", on_radar, ("trials", 5, 5, 10), ("trials", 5, 5, 100)),
    growth("report with seeds", "trials", report, (10,), (100,)),
    growth("checkpoint and resume with the buffer", "entries", checkpoint_and_resume, (10**5,), (10**6,)),
    growth("training with the network", "weights", network, (64,), (512,)),
    Row(
        "Memory over 100,000 updates at the paper's size",
        "updates",
        Side("jamlab", long_trial),
        rounds=4,
        warm_up=False,
    ),
]
