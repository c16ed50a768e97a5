"""What release 0.1.0 stored still opens. Never write the archive again with later code."""

import csv
import json
import runpy
from pathlib import Path

import pytest

from jamlab.algorithms import load_policy
from jamlab.experiments import evaluate, evaluate_sweep, report, sweep
from jamlab.fusion import fuse
from jamlab.tracking.connection import connect


@pytest.fixture
def home(archives):
    return archives / "first_release"


def mlflow_runs(home, name):
    client = connect(home / "runs").client  # as `jamlab ui` does, which follows the folder to where it is now
    return client, client.search_runs([client.get_experiment_by_name(name).experiment_id])


@pytest.mark.slow
def test_a_finished_sweep_reports_and_is_not_run_again(home, expected):
    [folder] = (home / "runs").glob("finished-*")
    (folder / "report.html").unlink()
    report(folder)
    assert f"{expected['finished']['groups'][0]['iqm']:.2f}" in (folder / "report.html").read_text()

    states = {path: path.read_bytes() for path in folder.glob("trials/*/state.pkl")}
    result = sweep("finished.yaml", progress=False)
    assert Path(result["folder"]) == folder and len(states) == 4
    assert [trial["return"] for trial in result["trials"]] == expected["finished"]["returns"]
    assert all(path.read_bytes() == state for path, state in states.items())

    client, runs = mlflow_runs(home, "finished")
    assert [run.info.status for run in runs] == ["FINISHED"] * 5
    assert Path(client.download_artifacts(result["trials"][0]["mlflow_run_id"], "policy.npz")).stat().st_size


def test_a_policy_acts_scores_and_exports(home, expected):
    policy = load_policy("policy.npz")
    policy.export("exported.py")
    for act in (policy, runpy.run_path("exported.py")["act"]):
        assert list(map(act, expected["observations"])) == expected["policy"]["actions"]
    for checkpoint in ("policy.npz", next(Path("runs").glob("finished-*/trials/sac-seed0-*"))):
        assert evaluate(checkpoint, track=False)["return"] == pytest.approx(expected["policy"]["return"], abs=1e-3)


def test_over_its_sweeps_missions_only_a_played_baseline_has_an_error(home, expected):
    [folder] = Path("runs").glob("finished-*")
    result = evaluate_sweep(folder, ["env.noise=1.5", "env.scenario.horizon=10"], missions=2, runs=8, track=False)
    rows = {row["name"]: row for row in result["contests"][0]["rows"]}
    assert rows["best-constant"]["low"] is None
    assert rows["known-model"]["low"] < rows["known-model"]["iqm"] < rows["known-model"]["high"]
    with Path(result["folder"], "missions.csv").open() as table:
        last = {row["policy"]: row for row in csv.DictReader(table)}
    assert not last["best-constant (baseline)"]["standard_error"]
    assert float(last["known-model (baseline)"]["standard_error"]) > 0
    assert float(last["known-model (baseline)"]["return"]) == pytest.approx(rows["known-model"]["iqm"])


def test_a_half_finished_sweep_of_every_family_carries_on(home, expected, ray_session):
    def curve(folder):
        return json.loads(Path(folder, "record.json").read_text())["curve"]

    halves = {folder: curve(folder) for folder in (home / "runs").glob("half-*/trials/*")}
    for folder, half in halves.items():
        assert evaluate(folder, track=False)["return"] == pytest.approx(
            half[-1]["return"], abs=1
        )  # a curve's scores are coarser

    trials = sweep("half.yaml", progress=False)["trials"]
    client, runs = mlflow_runs(home, "half")
    assert [run.info.status for run in runs] == ["FINISHED"] * 6
    for trial, (name, unbroken) in zip(trials, expected["unbroken"].items(), strict=True):
        assert (trial["params"]["algorithm.id"], trial["status"], trial["env_steps"]) == (name, "finished", 200)
        assert curve(trial["checkpoint"])[:2] == halves[Path(trial["checkpoint"])]
        # Later networks round differently, and later scores fly other missions.
        assert trial["return"] == pytest.approx(unbroken, abs=1e-6 if name == "dgql" else 2.5)
        points = client.get_metric_history(trial["mlflow_run_id"], "return")
        assert sorted(point.step for point in points) == [0, 100, 200]


def test_a_fusion_result_and_success_records_open(home, expected):
    [folder] = (home / "runs" / "fusion").iterdir()
    stored = json.loads((folder / "result.json").read_text())["inflection"]
    client, [run] = mlflow_runs(home, "fusion")
    assert run.data.metrics["inflection.median"] == stored["median"] == expected["fusion"]["inflection"]["median"]
    assert "result.json" in [file.path for file in client.list_artifacts(run.info.run_id)]
    assert stored["low"] < fuse("records.csv").to_dict()["inflection"]["median"] < stored["high"]
    assert [stage["trials"] for stage in fuse("simulation.csv").to_dict()["stages"]] == [800]
