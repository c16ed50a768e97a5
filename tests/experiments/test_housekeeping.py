"""Raising `steps`, `jamlab status` and `jamlab delete`."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from jamlab import experiments
from jamlab.algorithms import load_policy
from jamlab.cli.app import app
from jamlab.errors import InputError
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.store.trial_folder import TrialFolder
from jamlab.tracking import connection

pytestmark = pytest.mark.usefixtures("ray_session")

RADAR = {"id": "jamlab/ModeDecision-v0"}
SMALL = {"hidden": [8], "batch_size": 16, "warmup": 50}


def curve(trial):
    return TrialFolder(Path(trial["checkpoint"])).record()["curve"]


def outcome(trial):
    scores = {key: trial[key] for key in ("return", "steps_to_converge", "env_steps", "updates", "status")}
    policy = {name: array.tolist() for name, array in load_policy(trial["checkpoint"]).arrays().items()}
    return scores, policy, [(row["step"], row["return"], row.get("return_standard_error")) for row in curve(trial)]


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*.*") if path.is_file()}


@pytest.mark.parametrize(
    ("env", "algorithm", "steps", "score_every"),
    [
        (RADAR, {"id": "sac-adper", **SMALL, "n_step": 3}, 125, None),  # ends between two points of the longer curve
        ({"id": "CartPole-v1"}, {"id": "ddqn", **SMALL}, 100, 50),  # ends on one, scored on more episodes
        (RADAR, {"id": "belief"}, 60, 20),
        (RADAR, {"id": "ppo", "hidden": [8], "rollout": 64, "batch_size": 32, "epochs": 1}, 100, 50),
    ],
    ids=lambda value: value["id"] if isinstance(value, dict) else None,
)
def test_more_steps_give_the_results_of_an_unbroken_run(env, algorithm, steps, score_every, tmp_path):
    def train(steps, out):
        content = {"env": env, "algorithm": algorithm, "steps": steps, "score_every": score_every}
        return experiments.train(content, out=tmp_path / out, progress=False)

    short = train(steps, "raised")
    before, raised = files(short["checkpoint"]), train(2 * steps, "raised")
    assert outcome(raised) == outcome(train(2 * steps, "unbroken"))
    assert files(short["checkpoint"]) == before and "carry on from their checkpoints" in raised["notes"][0]
    # Points keep the time at which they were reached, so these steps were not run again.
    times = {row["step"]: row["time"] for row in curve(short)}
    assert all(row["time"] == times[row["step"]] for row in curve(raised) if row["step"] <= steps)


def test_only_the_same_settings_and_code_carry_on(guessing, tmp_path):
    def carries_on(overrides, **options):
        result = experiments.train(file, overrides, out=tmp_path / "runs", progress=False, **options)
        return curve(result)[0]["time"] == curve(first)[0]["time"]

    file = guessing(steps=60, score_every=30)
    first = experiments.train(file, out=tmp_path / "runs", progress=False)
    for change in ({"seeds": [1]}, {"name": "other"}, {"algorithm.gamma": 0.5}, {"score_every": 40}):
        assert not carries_on({"steps": 70, **change}), change
    (module := tmp_path / "own_env.py").write_text(module.read_text() + "\nEDITED = True\n")
    assert not carries_on({"steps": 80})
    assert carries_on({"steps": 65}, same_code=True)


def test_status_and_delete_of_a_raised_sweep(guessing, tmp_path):
    file, out, command = guessing(steps=100), tmp_path / "runs", CliRunner()
    short, long = (experiments.sweep(file, {"steps": steps}, out=out, progress=False) for steps in (100, 150))
    assert [curve(each)[1] for each in short["trials"]] == [curve(each)[1] for each in long["trials"]]
    (out / "sweep.json").write_text("{}")  # saved output, not a manifest
    half = TrialFolder(Path(long["trials"][1]["checkpoint"]))
    half.write_record(half.record() | {"status": "running", "env_steps": 75})

    listed = json.loads(command.invoke(app, ["status", str(out), "--json"]).stdout)["sweeps"]
    assert [[each[key] for key in ("folder", "state", "trials", "ended", "progress")] for each in listed] == [
        [long["folder"], "interrupted", 2, 1, 0.75],
        [short["folder"], "finished", 2, 2, 1.0],
    ]
    assert listed[1]["bytes"] == sum(path.stat().st_size for path in Path(short["folder"]).rglob("*") if path.is_file())
    with SweepFolder(Path(long["folder"])).claim():
        assert experiments.status(long["folder"])[0]["state"] == "running"
        with pytest.raises(InputError, match="is running"):
            experiments.delete(long["folder"])
    shutil.copy(file, half.path / "record.json")
    assert experiments.status(long["folder"])[0]["state"] == "damaged"

    before = files(out)
    for wrong in (out, half.path, tmp_path / "absent"):
        with pytest.raises(InputError, match="is not the folder of one sweep"):
            experiments.delete(wrong)
    assert command.invoke(app, ["delete", short["folder"]], input="n\n").exit_code == 1 and files(out) == before
    assert command.invoke(app, ["delete", short["folder"]], input="y\n").exit_code == 0
    assert not Path(short["folder"]).exists() and len(experiments.status(out)) == 1
    client = connection.connect(out).client
    left = client.search_runs([client.get_experiment_by_name("guess").experiment_id])
    assert {run.info.run_id for run in left} == {each["mlflow_run_id"] for each in (long, *long["trials"])}
