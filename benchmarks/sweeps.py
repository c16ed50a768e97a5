"""Whole sweeps as commands, start-up and report included. A short trial is the quickstart's: 5,000 steps."""

import json
import os
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks.harness import Round, Row, Side

TRIALS = 60
SHORT = ["quickstart", "--set", "algorithm.id=sac-adper", "--set", f"seeds={TRIALS // 3}"]
TINY = ["quickstart", "--set", "algorithm.id=sac", "--set", "env.noise=0", "--set", "seeds=500", "--set", "steps=20"]
TINY += ["--set", "algorithm.warmup=10", "--set", "score_every=10"]


def jamlab_sweep(arguments: list[str]) -> Round:
    """`jamlab sweep` from start to exit. Each round also prints where the time went, and the driver's memory."""

    def one_round() -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile() as output:
            memory = []
            started = time.perf_counter()
            command = [sys.executable, "-m", "jamlab", "sweep", *arguments, "--out", out, "--json"]
            driver = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
            while driver.poll() is None:
                memory.append(driver.memory_info().rss / 1e6)
                time.sleep(0.1)
            seconds = time.perf_counter() - started
            output.seek(0)
            trials = json.load(output)["trials"]
        assert {trial["status"] for trial in trials} == {"finished"}
        cores = len(os.sched_getaffinity(0))
        training = sum(trial["train_seconds"] for trial in trials)
        quarters = ", ".join(f"{memory[len(memory) * quarter // 4]:.0f}" for quarter in (1, 2, 3))
        print(
            f"  ({cores} cores, {seconds:.0f} s: {training / cores / seconds:.0%} of core time in training; "
            f"{(cores * seconds - training) / len(trials):.2f} core-seconds a trial on all else; "
            f"driver at {quarters} MB after each quarter, {max(memory):.0f} at most)",
            flush=True,
        )
        return len(trials), seconds

    return one_round


def stock_sweep() -> None:
    """The same algorithm and scores under a plain Tuner, with actors reused and the stock MLflow callback."""
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    from jamlab.algorithms import SACADPERConfig
    from jamlab.envs import make_evaluator
    from jamlab.runtime import start_ray
    from jamlab.tracking import connection

    def score(algorithm, result, **_):
        if algorithm.iteration <= 1:  # a reused actor still holds the evaluator of its last trial
            algorithm.evaluator = make_evaluator(algorithm.config.env, algorithm.config.env_config)
        result["curves"] |= algorithm.evaluator.score(algorithm.export_policy(), final=algorithm.iteration == 25)

    class CurvesOnly(MLflowLoggerCallback):
        """The values that jamlab logs. Left alone, the callback would write over 200 for each result, one by one."""

        def log_trial_result(self, iteration, trial, result):
            values = result["curves"] | {"training_iteration": result["training_iteration"]}
            super().log_trial_result(iteration, trial, values)

    start_ray()
    config = SACADPERConfig().environment(
        "jamlab/ModeDecision-v0", env_config={"noise": tune.grid_search([0, 0.75, 1.5])}
    )
    config.training(steps_per_iteration=200).debugging(seed=tune.grid_search(range(TRIALS // 3)))
    with tempfile.TemporaryDirectory() as out:
        tracker = connection.connect(out)
        tracker.experiment("stock")
        callback = CurvesOnly(connection.tracking_uri(connection.make_output_folder(out)), experiment_name="stock")
        run = tune.RunConfig(stop={"training_iteration": 25}, storage_path=out, callbacks=[callback], verbose=0)
        space = config.callbacks(on_train_result=score)
        tuner = tune.Tuner(
            config.algo_class, param_space=space, tune_config=tune.TuneConfig(reuse_actors=True), run_config=run
        )
        results = tuner.fit()
        assert results.num_errors == 0


def stock() -> Round:
    """`stock_sweep` in a new process, so that its start-up counts too."""
    command = [sys.executable, "-c", "import jamlab; from benchmarks.sweeps import stock_sweep; stock_sweep()"]

    def one_round() -> float:
        subprocess.run(command, check=True, capture_output=True)
        return TRIALS

    return one_round


ROWS = [
    Row(
        f"A sweep of {TRIALS} short trials on 2 cores",
        "trials",
        Side("jamlab", jamlab_sweep, (SHORT,)),
        [
            Side("stock Tune with MLflowLoggerCallback", stock, target=3),
            Side("jamlab on one core", jamlab_sweep, (SHORT,), target=1.8, cores=1),
        ],
        rounds=2,
        warm_up=False,
        cores=2,
    ),
    Row(
        "A sweep of 500 tiny trials", "trials", Side("jamlab", jamlab_sweep, (TINY,)), rounds=1, warm_up=False, cores=2
    ),
]
