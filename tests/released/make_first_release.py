"""Writes `first_release.tar.xz`: small output folders of release 0.1.0, which every later release must open.

Run it with the Python of a checkout of c5b8cba: `python make_first_release.py`. It uses that release's inner modules
to stop sweeps halfway, so it does not run against later code.
"""

import contextlib
import json
import shutil
import tarfile
import time
from pathlib import Path

import yaml
from jamlab.experiments.trial import run_trial

from jamlab.algorithms import load_policy
from jamlab.experiments import driver, sweep, trials
from jamlab.fusion import fuse, generate, save

ARCHIVE, HOME = Path(__file__).resolve().with_name("first_release.tar.xz"), Path("/tmp/jamlab-0.1.0")
RADAR = {"id": "jamlab/ModeDecision-v0", "noise": 0.75}
REPLAY = {"hidden": [8], "batch_size": 16, "warmup": 50, "buffer_size": 500}
HALF_FINISHED = {
    "sac-adper": (RADAR, REPLAY),
    "ddqn": (RADAR, REPLAY),
    "ppo": (RADAR, {"hidden": [8], "rollout": 50, "batch_size": 25, "epochs": 2}),
    "dgql": ({"id": "jamlab/UavNetwork-v0"}, {"parallel_envs": 5}),
    "belief": (RADAR, {}),
}
OBSERVATIONS = [[-0.7, -0.6, -0.9, -0.95, -0.9], [0.9, 0.1, 0.5, -0.2, 0.8], [0.0, 0.9, -0.4, 0.7, -0.1]]


def write(name, **experiment):
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"steps": 200, "score_every": 100, "seeds": 1} | experiment))
    return f"{name}.yaml"


def stop_halfway(planner, specs, folder, monitor, stage, address=None):
    """Stands in for `driver.run_stage`, and leaves what Ctrl-C after the first checkpoint leaves."""
    started = folder.prepare(specs)
    folder.update(experiment=planner.experiment.model_dump(), **{stage: [trial.path.name for trial in started]})
    for trial in started:
        monitor.watch(trial)
        assert run_trial(trial, until=100)["env_steps"] == 100
    time.sleep(5)  # the monitor copies to MLflow in a thread
    raise KeyboardInterrupt


def write_folders():
    axes = {"algorithm.id": ["sac", "ddqn"]}
    finished = sweep(write("finished", env=RADAR, algorithm={"id": "sac", **REPLAY}, seeds=2, sweep=axes))
    checkpoint = finished["trials"][0]["checkpoint"]
    shutil.copy(Path(checkpoint, "policy.npz"), "policy.npz")
    trials(checkpoint, file="simulation.csv", levels="-8:4:4")
    generate("example-2", seed=1).to_csv("records.csv", index=False)
    fusion = save(fuse("records.csv", require=10, draws=500), "runs", report=False)

    cases = [
        {f"env.{key}": value for key, value in env.items()}
        | {f"algorithm.{key}": value for key, value in {"id": name, **settings}.items()}
        for name, (env, settings) in HALF_FINISHED.items()
    ]
    file = write("half", env=RADAR["id"], algorithm="sac", sweep={"family": cases})
    unbroken = dict(
        zip(HALF_FINISHED, (trial["return"] for trial in sweep(file, out="unbroken")["trials"]), strict=True)
    )
    driver.run_stage = stop_halfway
    with contextlib.suppress(KeyboardInterrupt):
        sweep(file)
    shutil.rmtree("unbroken")

    actions = list(map(load_policy("policy.npz"), OBSERVATIONS))
    return {
        "finished": {"groups": finished["groups"], "returns": [trial["return"] for trial in finished["trials"]]},
        "policy": {"return": finished["trials"][0]["return"], "actions": actions},
        "observations": OBSERVATIONS,
        "unbroken": unbroken,
        "fusion": {"inflection": fusion["inflection"], "mlflow_run_id": fusion["mlflow_run_id"]},
    }


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if Path(member.name).name.startswith(".") else member


if __name__ == "__main__":
    HOME.mkdir()
    with contextlib.chdir(HOME):
        Path("expected.json").write_text(json.dumps(write_folders(), indent=1))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)
    shutil.rmtree(HOME)
