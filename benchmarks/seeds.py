"""Sweeps of many seeds against Rejax and against release 0.1.0, and one trial against that release.

Each side is a whole command with compiled loops in its cache, except that Rejax compiles in every run. "Training"
leaves out that, start-up and scoring. The release is read from this repository's history.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import Round, Row, Side

SEEDS = 20
STEPS = 6000
RELEASE = "c5b8cba"
# The two measures
TRAINING = "training"
WHOLE = "from command to exit"
# Variables that hold every library to AVX2
AVX2 = {"OPENBLAS_CORETYPE": "Haswell", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
AVX2 |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "ONEDNN_MAX_CPU_ISA": "AVX2"}
# XLA's usual library for products, YNNPACK, uses AVX-512 whatever it is told. Without it, oneDNN works them out.
AVX2["XLA_FLAGS"] = "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type="

# The settings of seeds_rejax.py, so that both do the same work and can reach the same return
_PLAIN = {"n_step": 1, "layer_norm": False, "updates_per_step": 1, "buffer_size": STEPS}
_RATES = dict.fromkeys(("actor_learning_rate", "critic_learning_rate", "temperature_learning_rate"), 1e-3)
AS_REJAX = {"sac": _PLAIN | _RATES | {"entropy_temperature": 1, "critic_entropy": 1}, "ddqn": _PLAIN}


def experiment(env: str, algorithm: dict[str, Any], seeds: int = SEEDS, steps: int = STEPS) -> dict[str, Any]:
    """An experiment file's content, with one score at the end."""
    return {"env": {"id": env}, "algorithm": algorithm, "seeds": seeds, "steps": steps, "score_every": steps}


def jamlab(verb: str, content: dict[str, Any], source: Path, variables: dict[str, str]) -> Round:
    """The command `jamlab VERB` on that content, run from the folder `source`."""

    def run(verb: str, content: dict[str, Any]) -> tuple[Any, float]:
        with tempfile.TemporaryDirectory() as out:
            file = Path(out) / "seeds.yaml"
            file.write_text(json.dumps(content))
            return _timed(["jamlab", verb, str(file), "--out", out, "--json"], variables, source)

    def one_round() -> dict[str, tuple[float, float]]:
        result, seconds = run(verb, content)
        trials = result.get("trials", [result])
        _show_returns("release 0.1.0" if source.name == RELEASE else "jamlab", [trial["return"] for trial in trials])
        updates = sum(trial["updates"] for trial in trials)
        training = sum(trial["train_seconds"] for trial in trials)
        cores = min(len(os.sched_getaffinity(0)), len(trials))
        return {TRAINING: (updates, training / cores), WHOLE: (updates, seconds)}

    run("train", content | {"steps": 1010, "score_every": 1010})  # fills the cache of compiled loops
    return one_round


def today(verb: str, content: dict[str, Any], variables: dict[str, str] | None = None) -> Round:
    """The command in this working tree."""
    return jamlab(verb, content, Path.cwd(), variables or {})


def released(verb: str, content: dict[str, Any]) -> Round:
    """The command in the release, which is unpacked into `build`."""
    source = Path("build", RELEASE).resolve()
    if not source.exists():
        archive = subprocess.run(["git", "archive", RELEASE, "jamlab"], check=True, capture_output=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(source, filter="data")
    return jamlab(verb, content, source, {"PYTHONPATH": str(source)})


def rejax(name: str, devices: int, variables: dict[str, str]) -> Round:
    """The same sweep in Rejax, spread over so many of JAX's CPU devices."""

    def one_round() -> dict[str, tuple[float, float]]:
        result, seconds = _timed(["benchmarks.seeds_rejax", name, str(SEEDS), str(STEPS), str(devices)], variables)
        _show_returns("Rejax", result["returns"])
        return {TRAINING: (result["updates"], result["seconds"]), WHOLE: (result["updates"], seconds)}

    return one_round


def _timed(arguments: list[str], variables: dict[str, str], folder: Path | None = None) -> tuple[Any, float]:
    command = [sys.executable, "-m", *arguments]
    started = time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, cwd=folder, check=True, capture_output=True)
    return json.loads(done.stdout), time.perf_counter() - started


def _show_returns(who: str, returns: list[float]) -> None:
    from jamlab.experiments.statistics import iqm
    from jamlab.reproduction.claims import bootstrap

    if len(returns) > 1:
        print(f"  ({who}: return {bootstrap(iqm, returns)})", flush=True)


def _against_rejax(name: str, variables: dict[str, str]) -> Row:
    content = experiment("CartPole-v1", {"id": name} | AS_REJAX[name])
    peer = Side("Rejax, vmap on each core", rejax, (name, 2, variables), target={TRAINING: 2.5, WHOLE: 1})
    work = f"{SEEDS} seeds of {name} on CartPole"
    if variables:
        work += ", held to AVX2"
    ours = Side("jamlab", today, ("sweep", content, variables))
    return Row(work, "updates", ours, [peer], rounds=2, warm_up=False, cores=2)


def _against_release(work: str, verb: str, content: dict[str, Any], target: dict[str, float]) -> Row:
    ours = Side("jamlab", today, (verb, content))
    peer = Side("release 0.1.0", released, (verb, content), target)
    return Row(work, "updates", ours, [peer], rounds=2, warm_up=False, cores=2 if verb == "sweep" else 1)


_RADAR = "jamlab/ModeDecision-v0"
_PAPER = {"id": "sac-adper", "hidden": [128, 128], "batch_size": 256}
_TINY = experiment(_RADAR, {"id": "sac", "warmup": 10}, 2, 20)
ROWS = [
    _against_rejax("sac", {}),
    _against_rejax("sac", AVX2),
    _against_rejax("ddqn", {}),
    _against_release(f"{SEEDS} seeds of sac on the radar", "sweep", experiment(_RADAR, {"id": "sac"}), {WHOLE: 1.3}),
    _against_release("Starting and stopping: two trials of 20 steps", "sweep", _TINY, {WHOLE: 2}),
    _against_release("One trial at the paper's size", "train", experiment(_RADAR, _PAPER, 1, 4000), {TRAINING: 0.9}),
    _against_release(
        "One trial at the default size", "train", experiment(_RADAR, {"id": "sac-adper"}, 1), {TRAINING: 0.6}
    ),
]
