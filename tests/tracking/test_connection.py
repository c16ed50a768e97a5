import math
import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from mlflow.exceptions import MlflowException
from mlflow.store.db.utils import _get_alembic_config

from jamlab.errors import InputError
from jamlab.tracking import connection, descriptions
from jamlab.tracking.result_runs import log_result


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("runs") / "a b%20?#é"


@pytest.fixture
def stored(out, tmp_path):
    """A copy of a store with one run, and that run's id."""
    (tmp_path / "note.txt").write_text("kept")
    run_id = log_result(out, "stored", "run", {"noise": 0.0}, {"score": [1, 2]}, [tmp_path / "note.txt"])
    return shutil.copytree(out, tmp_path / out.name), run_id


def rows(path):
    with closing(sqlite3.connect(path)) as database:
        tables = ("params", "metrics", "tags", "alembic_version")
        return {table: database.execute(f"SELECT * FROM {table}").fetchall() for table in tables}


def test_awkward_names_values_and_sizes(out):
    tracker = connection.connect(out)
    run = tracker.start_run(tracker.experiment("a 'name'"), "run")
    points = [("loss[0]", step / 2, 1000, step) for step in range(1500)] + [("loss[0]", -math.inf, 1000, 1500)]
    for _ in range(2):
        tracker.log(run, {"group": {f"key{index}": index for index in range(150)}}, points, {"last": "yes"})
    logged = tracker.client.get_run(run.id).data
    assert len(logged.params) == 150 and logged.tags["last"] == "yes"
    [loss] = [name for name in tracker.client.get_run(run.id).data.metrics if name.startswith("loss_0_")]
    assert sorted(point.step for point in tracker.client.get_metric_history(run.id, loss)) == list(range(1500))
    assert [path.name for path in out.parent.iterdir()] == [out.name] and rows(out / "mlflow.db")["params"]


def test_tags_arrive_only_after_all_the_points(out):
    tracker = connection.connect(out)
    run = tracker.start_run(tracker.experiment("tags"), "run")
    points = [("loss", 1.0, 1000, step) for step in range(1000)]
    with pytest.raises(MlflowException, match="timestamp"):  # in the second request
        tracker.log(run, points=[*points, ("loss", 1.0, -1, 1000)], tags={"complete": "yes"})
    assert tracker.client.get_metric_history(run.id, "loss")
    assert "complete" not in tracker.client.get_run(run.id).data.tags | run.tags


def test_a_repeat_adds_no_run_and_keeps_the_users_notes(out):
    tracker = connection.connect(out)
    tracker.client.delete_experiment(tracker.experiment("study"))
    run_id = log_result(out, "study", "run", {}, {"score": 1}, description=["first"])
    notes = f"mine\n\n{tracker.client.get_run(run_id).data.tags[connection.DESCRIPTION]}\n\nalso mine"
    tracker.client.set_tag(run_id, connection.DESCRIPTION, notes)
    assert log_result(out, "study", "run", {}, {"score": 1}, description=["second"]) == run_id
    assert tracker.client.get_run(run_id).data.tags[connection.DESCRIPTION] == notes.replace("first", "second")
    assert len(tracker.client.get_metric_history(run_id, "score")) == 1
    assert log_result(out, "study", "run", {}, {"score": 2}) != run_id


@pytest.mark.parametrize("revisions", [1, 4])
def test_a_store_of_an_earlier_mlflow_is_backed_up_and_migrated(stored, revisions, capsys):
    folder, run_id = stored
    today = rows(folder / "mlflow.db")
    command.downgrade(_get_alembic_config(connection.tracking_uri(folder)), f"-{revisions}")
    earlier = rows(folder / "mlflow.db")
    tracker = connection.connect(folder)
    [backup] = folder.glob("mlflow.db.*.backup")
    assert rows(backup) == earlier != today == rows(folder / "mlflow.db") and backup.name in capsys.readouterr().err
    run = tracker.client.get_run(run_id)
    assert (run.data.params, run.data.metrics) == ({"noise": "0"}, {"score": 2})
    assert [file.path for file in tracker.files(run.info.artifact_uri).list_artifacts()] == ["note.txt"]
    assert log_result(folder, "stored", "later", {}, {})


@pytest.mark.parametrize(("revision", "said"), [("f" * 12, "a later MLflow"), ("e7f8a9b0c1d2", "cannot migrate it")])
def test_a_store_that_cannot_be_migrated_is_left_as_it_is(stored, revision, said):
    with closing(sqlite3.connect(path := stored[0] / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = ?", [revision])
    before = path.read_bytes()
    with pytest.raises(InputError, match=said):
        connection.connect(path.parent)
    assert path.read_bytes() == before and not list(path.parent.glob("*draft*"))


@pytest.mark.slow
def test_a_new_store_is_its_own_whether_the_empty_one_is_missing_kept_or_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("missing", "kept", "damaged"):
        client = connection.connect(tmp_path / name).client
        [default] = client.search_experiments()
        assert default.artifact_location.startswith((tmp_path / name).as_uri())
        client.create_experiment("only here")
        [empty] = (tmp_path / "cache" / "jamlab").iterdir()
        if name == "kept":
            empty.write_bytes(empty.read_bytes()[:50_000])


def test_a_servers_link_holds_no_password(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:secret@127.0.0.1:8/mlflow/")
    assert connection.server_url("abc").startswith("https://127.0.0.1:8/mlflow/#/runs/abc?")
    assert "secret" not in connection.cause(OSError("request to https://me:secret@127.0.0.1:8/api failed"))


@given(st.lists(st.text("a1 _*`|\\[]()<>&#;!:-~\n", min_size=1).filter(str.strip), min_size=2, max_size=2))
def test_users_text_stays_text_in_a_description(cells):
    tokens = MarkdownIt("js-default", {"html": True}).parse(descriptions.table(cells, [cells]))
    shown = [
        [(child.type, child.content.rstrip("\u2003\u200b")) for child in each.children]
        for each in tokens
        if each.type == "inline"
    ]
    assert shown == [[("text", " ".join(cell.split()))] for cell in cells] * 2


def test_a_long_table_says_what_it_leaves_out():
    text = descriptions.rewritten("", [descriptions.table(["row"], [[number] for number in range(5000)])])
    assert len(text) <= 8000 and f"The first {text.count('|') // 2 - 2} of 5,000 rows" in text
