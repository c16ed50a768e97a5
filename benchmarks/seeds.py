"""Sweeps of many seeds against Rejax, SBX and an earlier release, and single trials against that release.

Each side is a whole command with warm caches: Python's bytecode, numba's loops and JAX's programs. "Training" leaves
out start-up, compilation and scoring. Returns are of sampled actions wherever a policy has them, since Rejax plays only
those. Rejax also takes a time limit for the end of the task, and jamlab and SBX do not, so they learn differently where
episodes reach it, as on Acrobot and Pendulum. The release is read from this repository's history.
"""

import compileall
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.harness import Round, Row, Side

# Gymnasium ids that gymnax has too, and steps in which most seeds of `sac` solve each
TASKS = {"CartPole-v1": 24_000, "Acrobot-v1": 24_000, "Pendulum-v1": 16_000}
# Nothing was profiled or tuned on this one. Keep it so, since it shows whether the others' ratios carry over.
HELD_OUT = "MountainCarContinuous-v0"
SEEDS = 20
SHORT_STEPS = 6000
WARM_UP_STEPS = 1024  # of an untimed run that fills the caches: just past the first update
CORES = 2
SBX_SEEDS = 4  # it takes them one after another, so the others' time follows from these
RELEASE = "3040ae7"
BUILD = Path("build").resolve()
# The two measures
TRAINING = "training"
WHOLE = "from command to exit"
# Variables that hold every library to AVX2
AVX2 = {"OPENBLAS_CORETYPE": "Haswell", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
AVX2 |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "ONEDNN_MAX_CPU_ISA": "AVX2"}
# XLA's usual library for products, YNNPACK, uses AVX-512 whatever it is told. Without it, oneDNN works them out.
AVX2["XLA_FLAGS"] = "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type="
JAX_CACHE = {"JAX_COMPILATION_CACHE_DIR": str(BUILD / "jax-cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

# The settings of seeds_rejax.py and seeds_sbx.py, so that all do the same work
_PLAIN = {"n_step": 1, "layer_norm": False, "updates_per_step": 1}
_RATES = dict.fromkeys(("actor_learning_rate", "critic_learning_rate", "temperature_learning_rate"), 1e-3)
AS_PEERS = {"sac": _PLAIN | _RATES | {"entropy_temperature": 1, "critic_entropy": 1}, "ddqn": _PLAIN}

Measures = dict[str, tuple[float, float]]


def experiment(env: str, algorithm: dict[str, Any], seeds: int = SEEDS, steps: int = SHORT_STEPS) -> dict[str, Any]:
    """An experiment file's content, with one score at the end."""
    return {"env": {"id": env}, "algorithm": algorithm, "seeds": seeds, "steps": steps, "score_every": steps}


def jamlab(verb: str, content: dict[str, Any], source: Path, variables: dict[str, str]) -> Round:
    """The command `jamlab VERB` on that content, run from the folder `source`."""

    def run(content: dict[str, Any]) -> tuple[Any, float]:
        with tempfile.TemporaryDirectory() as out:
            file = Path(out) / "seeds.yaml"
            file.write_text(json.dumps(content))
            return _timed(["jamlab", verb, str(file), "--out", out, "--json"], variables, source)

    def one_round() -> Measures:
        result, seconds = run(content)
        trials = result.get("trials", [result])
        returns = [trial.get("sampled_return", trial["return"]) for trial in trials]
        _show_returns(f"release {RELEASE}" if source.name == RELEASE else "jamlab", returns)
        steps = len(trials) * content["steps"]
        training = sum(trial["train_seconds"] for trial in trials)
        cores = min(len(os.sched_getaffinity(0)), len(trials))
        return {TRAINING: (steps, training / cores), WHOLE: (steps, seconds)}

    compileall.compile_dir(source / "jamlab", quiet=1)  # as an installed package is
    run(content | {"seeds": 1, "steps": WARM_UP_STEPS, "score_every": WARM_UP_STEPS})
    return one_round


def today(verb: str, content: dict[str, Any], variables: dict[str, str] | None = None) -> Round:
    """The command in this working tree."""
    return jamlab(verb, content, Path.cwd(), variables or {})


def released(verb: str, content: dict[str, Any]) -> Round:
    """The command in the release, which is unpacked into `build`."""
    source = BUILD / RELEASE
    if not source.exists():
        archive = subprocess.run(["git", "archive", RELEASE, "jamlab"], check=True, capture_output=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(source, filter="data")
    # It too is spared RLlib's import of JAX, which is installed only for the peers.
    return jamlab(verb, content, source, {"PYTHONPATH": str(source), "RLLIB_TEST_NO_JAX_IMPORT": "1"})


def rejax(name: str, env: str, steps: int, variables: dict[str, str]) -> Round:
    """The same sweep in Rejax, with one of JAX's CPU devices for each core."""
    arguments = ["benchmarks.seeds_rejax", name, env, str(SEEDS), str(steps), str(CORES)]
    variables = variables | JAX_CACHE

    def one_round() -> Measures:
        result, seconds = _timed(arguments, variables)
        _show_returns(f"Rejax, {result['diverged']} seeds diverged to NaN", result["returns"])
        return {TRAINING: (SEEDS * steps, result["seconds"]), WHOLE: (SEEDS * steps, seconds)}

    _timed([*arguments, "compile"], variables)
    return one_round


def sbx(env: str, steps: int) -> Round:
    """The sweep of `sac` in SBX, with a process on each core. Seeds that are not run count as the last that was."""
    each = SBX_SEEDS // CORES
    not_run = SEEDS // CORES - each

    def on_core(number: int) -> tuple[Any, float]:
        seeds = [str(number * each + seed) for seed in range(each)]
        return _timed(["benchmarks.seeds_sbx", env, str(steps), str(number), *seeds], JAX_CACHE)

    def one_round() -> Measures:
        with ThreadPoolExecutor(CORES) as pool:
            processes = list(pool.map(on_core, range(CORES)))
        _show_returns("SBX", [trial["return"] for trials, _ in processes for trial in trials])
        training = max(trials[-1]["train_seconds"] for trials, _ in processes) * (each + not_run)
        whole = max(seconds + not_run * trials[-1]["seconds"] for trials, seconds in processes)
        return {TRAINING: (SEEDS * steps, training), WHOLE: (SEEDS * steps, whole)}

    _timed(["benchmarks.seeds_sbx", env, str(WARM_UP_STEPS), "0", "0"], JAX_CACHE)
    return one_round


def _timed(arguments: list[str], variables: dict[str, str], folder: Path | None = None) -> tuple[Any, float]:
    command = [sys.executable, "-m", *arguments]
    variables = os.environ | variables | {"PYTHONDONTWRITEBYTECODE": ""}
    started = time.perf_counter()
    done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout), time.perf_counter() - started


def _show_returns(who: str, returns: list[float]) -> None:
    from jamlab.experiments.statistics import iqm
    from jamlab.reproduction.claims import bootstrap

    if len(returns) > 2:
        print(f"  ({who}: return {bootstrap(iqm, returns)})", flush=True)


def _row(work: str, ours: Side, peers: list[Side], cores: int = CORES, rounds: int = 2) -> Row:
    return Row(work, "steps", ours, peers, rounds=rounds, warm_up=False, cores=cores, watch_memory=False)


def _against_peers(name: str, env: str, steps: int, target: dict[str, float], avx2: bool = False) -> Row:
    import gymnasium

    variables = AVX2 if avx2 else {}
    # The least buffer that forgets nothing, since Rejax draws a batch in a time that grows with the buffer's size
    content = experiment(env, {"id": name, "buffer_size": steps} | AS_PEERS[name], steps=steps)
    peers = [Side("Rejax, vmap on each core", rejax, (name, env, steps, variables), target)]
    is_continuous = isinstance(gymnasium.make(env).action_space, gymnasium.spaces.Box)
    if name == "sac" and is_continuous:  # SBX's SAC takes no other actions
        peers.append(Side(f"SBX, from {SBX_SEEDS} of the seeds", sbx, (env, steps), {WHOLE: 2}))
    rounds = 2 if steps == SHORT_STEPS else 1  # a long one takes minutes
    work = f"{name} on {env}, {steps:,} steps" + (", held to AVX2" if avx2 else "")
    return _row(
        f"Against peers: {work}, {SEEDS} seeds",
        Side("jamlab", today, ("sweep", content, variables)),
        peers,
        rounds=rounds,
    )


def _against_release(work: str, verb: str, content: dict[str, Any], target: dict[str, float], rounds: int = 2) -> Row:
    peer = Side(f"release {RELEASE}", released, (verb, content), target)
    ours = Side("jamlab", today, (verb, content))
    return _row(f"Against the release: {work}", ours, [peer], CORES if verb == "sweep" else 1, rounds)


_RADAR = "jamlab/ModeDecision-v0"
_PAPER = {"id": "sac-adper", "hidden": [128, 128], "batch_size": 256}
_TINY = experiment(_RADAR, {"id": "sac", "warmup": 10}, 2, 20)
ROWS = [
    *(_against_peers("sac", env, SHORT_STEPS, {WHOLE: 1.2}) for env in TASKS),
    *(_against_peers("sac", env, steps, {WHOLE: 2}) for env, steps in TASKS.items()),
    _against_peers("sac", HELD_OUT, SHORT_STEPS, {WHOLE: 0.8 * 1.2}),
    _against_peers("sac", HELD_OUT, TASKS["Pendulum-v1"], {WHOLE: 0.8 * 2}),
    _against_peers("ddqn", "CartPole-v1", SHORT_STEPS, {}),
    _against_peers("sac", "CartPole-v1", SHORT_STEPS, {}, avx2=True),
    _against_release("starting and stopping, two trials of 20 steps", "sweep", _TINY, {WHOLE: 1 / 0.6}, rounds=5),
    _against_release(f"sac on the radar, {SEEDS} seeds", "sweep", experiment(_RADAR, {"id": "sac"}), {WHOLE: 1}),
    _against_release("one trial at the paper's size", "train", experiment(_RADAR, _PAPER, 1, 4000), {TRAINING: 0.9}),
]
