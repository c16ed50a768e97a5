"""Deleting and repairing touch only what jamlab wrote. The folders are written here, so nothing is trained."""

import json
import os
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jamlab import experiments
from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.errors import InputError
from jamlab.experiments.commands.refill_mlflow import mend_tracking, republish
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.store.trial_folder import Update, new_record
from jamlab.notices import collecting
from jamlab.tracking import connection

STUDY = {"name": "study", "env": "jamlab/ModeDecision-v0", "algorithm": "ddqn", "steps": 2000, "seeds": 2}
NAMES = [
    *("notes.txt", "a b\n", ".hidden", ".thesis.draft", ".notes.1.draft", ".tune-mine", "old.damaged", "winner.yaml"),
    *("mine.svg", "learned-model.csv", "state.pkl.bak", "ddqn-seed7-0123456789ab", "study-0123456789"),
]
PLACES = ["..", ".", "{sweep}", "{sweep}/trials", "{sweep}/figures", "{trial}", "mlflow-artifacts", "{run}", "{model}"]
KINDS = ["file", "folder", "empty folder", "project", "copy of a trial", "file link", "folder link", "broken link"]


def prepared(out):
    """What a command does to a folder before it trains, the repairs included."""
    resolver = Resolver(experiments.load_experiment(STUDY))
    with (sweep := SweepFolder(out / "study-aaaaaaaaaa")).claim():
        trials = sweep.prepare(resolver.grid_trials(), resolver.code)
        sweep.update(experiment=resolver.experiment.model_dump(), trials=[trial.path.name for trial in trials])
    return sweep


def finished(out):
    sweep = prepared(out)
    for trial in sweep.folders("trials"):
        about = {"env": trial.spec().env, "trial": trial.spec().key, "env_steps": 2000}
        NetworkPolicy([(np.eye(5, dtype="f"), np.zeros(5, "f"))], False).save(trial.path / "policy.npz", about)
        trial.write_state({})
        curve = [{"step": step, "time": 1, "return": 1.0} for step in (0, 2000)]
        record = new_record() | {"status": "finished", "env_steps": 2000, "scores": {"return": 1.0}, "curve": curve}
        trial.store(Update(record, {"why.txt": b"an attachment"}, b"printed"))
    experiments.report(sweep.path, formats=["svg"])
    republish(sweep)
    return sweep


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    sweep = finished(out := tmp_path_factory.mktemp("whole") / "runs")
    experiments.log_model(sweep.path, out=out)
    return sweep


@pytest.fixture
def sweep(whole, tmp_path):
    return SweepFolder.open(shutil.copytree(whole.path.parent, tmp_path / "runs") / whole.path.name)


def contents(top):
    """Every entry at or under `top`, without following links."""
    if top.is_symlink():
        return {top: os.readlink(top)}  # noqa: PTH115
    if top.is_dir():
        return {top: None} | {path: value for child in top.iterdir() for path, value in contents(child).items()}
    return {top: top.read_bytes()}


def project(path):
    (path / "trials").mkdir(parents=True)
    (path / "trials" / "field.csv").write_text("level,success")
    (path / "sweep.json").write_text(json.dumps({"name": "study", "trials": [{"seed": 0}], "groups": []}))
    return path


def live_runs(out):
    return len(list(connection.connect(out).search({})))


@settings(max_examples=12)
@given(
    st.dictionaries(st.tuples(st.sampled_from(PLACES), st.sampled_from(NAMES)), st.sampled_from(KINDS), min_size=25),
    st.sets(st.sampled_from(["sweep.json", "record.json", "config.json", "state.pkl", "policy.npz"])),
)
@pytest.mark.slow
def test_strange_files_and_links_outlive_the_repairs_and_delete(whole, strangers, damaged):
    with tempfile.TemporaryDirectory() as scratch:
        out = shutil.copytree(whole.path.parent, Path(scratch, "home", "runs"))
        sweep, outside = SweepFolder.open(out / whole.path.name), project(Path(scratch, "outside"))
        trial, own = sweep.folders("trials")[0], contents(sweep.path)
        original = shutil.copytree(trial.path, Path(scratch, "original"))
        places = {"sweep": sweep.path, "trial": trial.path, "run": f"mlflow-artifacts/runs/{trial.run_id()}/artifacts"}
        [places["model"]] = out.glob("mlflow-artifacts/runs/models/*/artifacts")
        planted = [outside]
        for (place, name), kind in strangers.items():
            planted.append(path := out / place.format(**places) / name)
            if kind == "file":
                path.write_text("mine")
            elif kind == "project":
                project(path)
            elif kind == "copy of a trial":
                shutil.copytree(original, path)
            elif kind.endswith("folder"):
                path.mkdir()
                if kind == "folder":
                    (path / "config.json").write_text("{}")
            else:
                path.symlink_to({"file link": outside / "sweep.json", "folder link": outside}.get(kind, "nowhere"))
        before = [contents(path) for path in planted]
        for name in damaged:
            (sweep.path / name if name == "sweep.json" else trial.path / name).write_text("{")
        (trial.path / ".state.pkl.0123abcd.draft").write_text("left by a killed writer")

        prepared(out)
        (out / ".mlflow.lost").touch()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("jamlab.experiments.tracking.publisher.FILES_PATIENCE", 0)  # broken links fail to upload
            mend_tracking(out)
        assert [each["folder"] for each in experiments.status(out)] == [str(sweep.path)]
        for path in [*planted, out, out.parent]:
            with pytest.raises(InputError, match="is not the folder of one sweep"):
                experiments.delete(path)
        experiments.delete(sweep.path)

        assert [contents(path) for path in planted] == before
        left = {path for path, value in own.items() if value is not None and path.exists()}
        assert left <= ({trial.path / "why.txt"} if damaged - {"sweep.json"} else set())  # only its record names it
        assert live_runs(out) == 0


def test_a_sweep_with_nothing_else_in_it_goes_whole(sweep):
    experiments.delete(sweep.path)
    assert not sweep.path.exists()
    assert not [path for path in (sweep.path.parent / "mlflow-artifacts").rglob("*") if path.is_file()]


@pytest.mark.parametrize("release", ["first_release", "second_release"])
def test_the_sweeps_of_earlier_releases_go_whole_but_for_the_users_files(release, tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "released" / f"{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    first, *others = sorted(path.parent for path in tmp_path.glob("*/*/sweep.json"))
    for bands in tmp_path.glob("*/*/bands.csv"):  # the archive has no hidden files, so its report's list is made again
        files = [path for each in ("*.csv", "*.html", "figures/*", "tables/*") for path in bands.parent.glob(each)]
        (bands.parent / ".exported").write_text("\n".join(str(path.relative_to(bands.parent)) for path in files))
    (first / "trials" / "notes.txt").write_text("mine")
    with collecting() as notes:
        for folder in (*others, first):
            experiments.delete(folder)
    assert others and [path for folder in others for path in folder.rglob("*")] == []
    assert sorted(first.rglob("*")) == [first / "trials", first / "trials" / "notes.txt"]
    assert "such as trials/notes.txt" in notes[-1]
    assert not any("jamlab.owner" in run.tags for run in connection.connect(first.parent).search({}))


def test_a_trial_that_was_moved_and_linked_is_not_followed(sweep, tmp_path):
    trial = sweep.folders("trials")[0].path
    trial.symlink_to(moved := shutil.move(trial, tmp_path / "big-disk"))
    before = contents(moved)
    experiments.delete(sweep.path)
    assert contents(moved) == before and list(sweep.path.rglob("*")) == [sweep.root, trial]


def test_another_database_of_the_stores_name_is_not_repaired(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.execute("CREATE TABLE runs (metres)")
    before = (tmp_path / "mlflow.db").read_bytes()
    with pytest.raises(InputError, match="is no MLflow store"):
        connection.connect(tmp_path)
    assert (tmp_path / "mlflow.db").read_bytes() == before


def test_a_copy_beside_the_original_leaves_its_runs(sweep):
    out, before = sweep.path.parent, contents(sweep.path.parent / "mlflow-artifacts")
    experiments.delete(shutil.copytree(sweep.path, out / "backup"))
    assert not (out / "backup").exists() and live_runs(out) == 3 and contents(out / "mlflow-artifacts") == before


def test_in_a_shared_store_a_copy_leaves_the_runs_and_a_moved_sweep_takes_them(tmp_path, monkeypatch):
    connection.connect(tmp_path / "team")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team/mlflow.db")
    sweep = finished(tmp_path / "runs")
    experiments.delete(shutil.copytree(sweep.path, tmp_path / "other" / sweep.path.name))
    assert live_runs(tmp_path) == 3
    experiments.delete(shutil.move(sweep.path, tmp_path / "other"))
    assert live_runs(tmp_path) == 0


def test_a_promoted_model_outlives_its_sweep_and_the_version_that_it_was_copied_from(sweep):
    experiments.log_model(sweep.path, register="staging", out=sweep.path.parent)
    client = connection.connect(sweep.path.parent).client
    client.copy_model_version("models:/staging/1", "production")
    client.delete_registered_model("staging")
    model = Path(client.get_model_version_download_uri("production", "1").removeprefix("file://"))
    before = contents(model)
    experiments.delete(sweep.path)
    assert model / "MLmodel" in before and contents(model) == before and live_runs(sweep.path.parent) == 0
