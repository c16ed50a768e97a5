"""`python -m benchmarks.features [WORDS]`: features as a command and from Python, on a small input and a large one.

A command is timed from start to exit with compiled loops in the cache. The call is timed with its imports done.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.made_up import write_sweep
from jamlab import experiments, fusion

RADAR = "jamlab/ModeDecision-v0"
UAV = "jamlab/UavNetwork-v0"
Case = tuple[str, list[Any], Callable[[Path], Any]]  # a title, a command, and the call that does the same in a folder


def grouped_fusion(folder: Path) -> Iterator[Case]:
    """Fusing stages whose trials come in days."""
    for days, levels in ((6, 5), (300, 20)):
        random = np.random.default_rng(1)
        cells = itertools.product(("simulation", "hil", "field"), range(days), np.linspace(-6, 6, levels))
        table = pd.DataFrame(cells, columns=["stage", "day", "sir_db"]).assign(trials=12)
        shifts = random.normal(0, 0.7, 3 * days).repeat(levels)
        table["successes"] = random.binomial(12, 1 / (1 + np.exp(shifts - 0.8 * table["sir_db"])))
        path = folder / f"{days}.csv"
        table.to_csv(path, index=False)
        yield (
            f"fuse, 3 stages of {days} days at {levels} levels",
            ["fuse", path, "--group", "day", "--require", "5"],
            lambda _, path=path: fusion.fuse(path, group="day", require=[5]),
        )


def plans(folder: Path) -> Iterator[Case]:
    """Planning the trials that a requirement needs."""
    for title, level, day_sd in (("independent trials", 5, None), ("days, easy", 6, 0.5), ("days, hard", 3.6, 0.7)):
        curve = {"inflection": 0, "steepness": 0.8}
        if day_sd is not None:
            curve["day_sd"] = day_sd
        options = [f"--{name.replace('_', '-')}={value}" for name, value in curve.items()]
        yield (
            f"plan, {title}",
            ["plan", "--require", level, *options],
            lambda _, level=level, curve=curve: fusion.plan(require=[level], **curve),
        )


def _trained(folder: Path, env: dict[str, Any], algorithm: dict[str, Any], steps: int) -> str:
    experiment = {"env": env, "algorithm": algorithm, "steps": steps}
    return experiments.train(experiment, out=folder / "trained", progress=False)["checkpoint"]


def adaptive_evaluation(folder: Path) -> Iterator[Case]:
    """Runs of missions by a policy that learns as it flies."""
    checkpoint = _trained(folder, {"id": RADAR, "noise": 1}, {"id": "belief", "adapt": True}, 2000)
    for missions, runs in ((10, 32), (100, 64)):
        yield (
            f"evaluate with adapt, {runs} runs of {missions} missions",
            ["evaluate", checkpoint, "--missions", missions, "--runs", runs],
            lambda out, missions=missions, runs=runs: experiments.evaluate(
                checkpoint, missions=missions, runs=runs, out=out
            ),
        )


def _evaluation(title: str, checkpoint: str) -> Case:
    return title, ["evaluate", checkpoint], lambda out: experiments.evaluate(checkpoint, out=out)


def exploitability(folder: Path) -> Iterator[Case]:
    """Evaluating a UAV policy, its worst jammer included."""
    hopping = {jammer: {"behaviour": "hop", "seen_after": 1} for jammer in ("jammer1", "jammer2")}
    for actions in (1125, 8575):
        checkpoint = _trained(folder, {"id": UAV, "actions": actions, "scenario": hopping}, {"id": "dgql"}, 200_000)
        yield _evaluation(f"evaluate with exploitability, {actions} actions", checkpoint)


def outside_scoring(folder: Path) -> Iterator[Case]:
    """Evaluating on environments that are not jamlab's."""
    for env, steps in (("CartPole-v1", 6000), ("Acrobot-v1", 1100)):
        yield _evaluation(f"evaluate on {env}", _trained(folder, {"id": env}, {"id": "sac"}, steps))


def training(folder: Path) -> Iterator[Case]:
    """Training on environments that are not jamlab's."""
    for algorithm, env, steps, hidden in (
        ("sac", "Pendulum-v1", 5000, 64),
        ("sac", "Pendulum-v1", 20_000, 256),
        ("ppo", "CartPole-v1", 5000, 64),
        ("ppo", "Pendulum-v1", 30_000, 256),
    ):
        experiment = {"env": {"id": env}, "algorithm": {"id": algorithm, "hidden": [hidden] * 2}, "steps": steps}
        path = folder / f"{algorithm}{steps}.yaml"
        path.write_text(json.dumps(experiment))
        yield (
            f"train {algorithm} on {env}, {steps:,} steps at {hidden} units",
            ["train", path],
            lambda out, path=path: experiments.train(path, out=out, progress=False),
        )


def reports(folder: Path) -> Iterator[Case]:
    """The report of a made-up sweep."""
    for settings, seeds in ((6, 5), (40, 50)):
        random = np.random.default_rng(0)
        axes = {"algorithm.batch_size": list(range(1, settings + 1))}
        sweep = write_sweep(
            folder / f"{settings}", {"sweep": axes, "seeds": seeds}, lambda *_, random=random: random.normal(10)
        )
        yield (
            f"report of {settings * seeds:,} trials",
            ["report", sweep],
            lambda _, sweep=sweep: experiments.report(sweep),
        )


FEATURES = grouped_fusion, plans, adaptive_evaluation, exploitability, outside_scoring, training, reports


def command_seconds(arguments: list[Any], folder: Path) -> tuple[float, float]:
    """To its exit, and the longest that it writes nothing."""
    command = [sys.executable, "-m", "jamlab", *map(str, arguments)]
    lines = []
    times = [time.perf_counter()]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            times.append(time.perf_counter())
            lines.append(line)
    assert process.returncode == 0, "".join(lines)
    times.append(time.perf_counter())
    return times[-1] - times[0], max(np.diff(times))


def time_feature(cases: Iterator[Case], scratch: str) -> None:
    """Print each case's times. Every run gets a folder of its own, so that none finds the results of another."""
    for number, (title, arguments, call) in enumerate(cases):
        if number == 0:
            call(Path(tempfile.mkdtemp(dir=scratch)))  # does the imports
        started = time.perf_counter()
        call(Path(tempfile.mkdtemp(dir=scratch)))
        called = time.perf_counter() - started
        whole, silence = command_seconds(arguments, Path(tempfile.mkdtemp(dir=scratch)))
        print(f"{title:62} Python {called:6.2f} s   command {whole:5.1f} s, silent for {silence:4.1f}", flush=True)


def main(words: str = "") -> None:
    """Time the features whose names hold `words`."""
    for feature in FEATURES:
        if words in feature.__name__:
            with tempfile.TemporaryDirectory() as scratch:
                time_feature(feature(Path(scratch)), scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
