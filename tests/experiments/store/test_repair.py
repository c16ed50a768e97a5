"""Each stored file is cut short in turn, and the same command recovers."""

import json
import shutil
from pathlib import Path

import pytest

from jamlab import experiments
from jamlab.algorithms import load_policy
from jamlab.errors import InputError
from jamlab.experiments.store.trial_folder import TrialFolder
from jamlab.tracking import connection

pytestmark = pytest.mark.usefixtures("ray_session")


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def outcome(result):
    """All that a trial stored and told MLflow, apart from times."""
    folder = Path(result["checkpoint"])
    client = connection.connect(folder.parents[2]).client
    run = client.get_run(result["mlflow_run_id"])
    return {
        "curve": [row | {"time": 0} for row in json.loads((folder / "record.json").read_text())["curve"]],
        "policy": {name: array.tolist() for name, array in load_policy(folder).arrays().items()},
        "files": sorted(path.name for path in folder.iterdir() if ".damaged" not in path.name),
        "points": sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, "return")),
        "runs": [each.info.status for each in client.search_runs([run.info.experiment_id])],
    }


def test_each_file_of_a_run(guessing, tmp_path):
    file, whole = guessing(steps=100), tmp_path / "whole"
    expected = outcome(experiments.train(file, out=whole, progress=False))
    stored = [path for path in whole.rglob("[!.]*.*") if path.is_file() and "mlflow-artifacts" not in path.parts]
    assert {"state.pkl", "policy.npz", "record.json", "config.json", "sweep.json", "mlflow.db"} < {
        p.name for p in stored
    }
    for path in stored:
        out = shutil.copytree(whole, tmp_path / path.name)
        cut_short(damaged := out / path.relative_to(whole))
        result = experiments.train(file, out=out, progress=False)
        assert outcome(result) == expected, path
        if path.name != "mlflow.json":  # a copy of what MLflow knows
            assert f"{damaged} is damaged" in result["notes"][0] and Path(f"{damaged}.damaged").exists()


def test_a_sweep_with_a_fault_in_every_trial_and_in_its_own_files(guessing, tmp_path):
    file, out = guessing(steps=100, seeds=6), tmp_path / "runs"
    alone = experiments.train(file, {"name": "other"}, out=out, progress=False)
    first = experiments.sweep(file, out=out, progress=False)
    home, folders = Path(first["folder"]), [Path(trial["checkpoint"]) for trial in first["trials"]]
    for folder, name in zip(folders, ["state.pkl", "policy.npz", "record.json", "config.json"], strict=False):
        cut_short(folder / name)
    # Damage within a state shows only when a worker loads it.
    (folders[4] / "state.pkl").write_bytes(b"\x00" + (folders[4] / "state.pkl").read_bytes()[1:])
    (folders[4] / "record.json").unlink()
    # As a trial is left that fails in its final scores
    TrialFolder(folders[5]).write_record(TrialFolder(folders[5]).record() | {"status": "failed"})
    for path in (out / "mlflow.db", *(path for path in home.glob("[!.]*.*"))):
        cut_short(path)
    with pytest.raises(InputError, match="is damaged; the command that made it rebuilds it"):
        experiments.report(home)

    second = experiments.sweep(file, out=out, progress=False)
    assert (second["folder"], second["groups"]) == (first["folder"], first["groups"])
    assert len(second["notes"]) == 7 and experiments.report(home)
    for before, after in zip(first["trials"], second["trials"], strict=True):
        assert all(before[key] == after[key] for key in ("checkpoint", "return", "updates", "status"))
    client = connection.connect(out).client
    for name, count in (("guess", 7), ("other", 1)):
        runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED"] * count
    assert runs[0].data.metrics["return"] == alone["return"]
