"""The parts of `jamlab cluster` that need no second host."""

import io
import zipfile
from pathlib import Path

import pytest

from jamlab import packing
from jamlab.cluster import working_folder
from jamlab.cluster.connection import read_cluster_file, rsync
from jamlab.cluster.jobs import Job
from jamlab.cluster.results import _only
from jamlab.cluster.submission import submit
from jamlab.errors import InputError


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("[!.]*") if path.is_file()}


def test_the_heads_copy_follows_the_working_folder(tmp_path, monkeypatch):
    here, there = tmp_path / "here", tmp_path / "there"

    def send():
        stream = io.BytesIO()
        packing.pack(working_folder.files_to_send(here), here, stream)
        packing.unpack(zipfile.ZipFile(stream), there)
        return contents(there)

    wanted = {"study.yaml": "1", "own/my env $(x).py": "2", "gone/module.py": "3"}
    left_out = [".ssh/key", "env/pyvenv.cfg", "env/lib.py", "runs/mlflow.db", "own/__pycache__/a.pyc", "raw/a.bin"]
    write(here, wanted | dict.fromkeys(left_out, "") | {".rayignore": "*.bin"})
    assert send() == wanted and not (there / ".ssh").exists()

    write(there, {"written-by-a-job.txt": "4"})
    write(here, {"study.yaml": "5"})
    (here / "gone/module.py").unlink()
    assert send() == {"study.yaml": "5", "own/my env $(x).py": "2", "written-by-a-job.txt": "4"}
    assert not (there / "gone").exists()

    monkeypatch.setattr(working_folder, "MAX_BYTES", 10)
    write(here, {"large.csv": "6" * 11})
    with pytest.raises(InputError, match=r"large.csv.*\.rayignore"):
        send()


def test_a_job_keeps_its_output_and_status(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InputError, match="no job"):
        Job.find(None)
    good, bad = (Job.start(words, tmp_path, {}) for words in (["--help"], ["fuse", "--out", "s3://$(touch x)"]))
    assert (good.follow(), bad.follow()) == (0, 2)
    out, errors = capfd.readouterr()
    assert "Usage" in out and "s3://" in errors and not (tmp_path / "x").exists()
    assert [job.summary()["state"] for job in Job.all()] == ["finished", "failed"]
    (bad.path / "status").unlink()
    assert Job.find(None).summary()["state"] == "lost"


def test_what_cannot_be_submitted_is_refused_before_connecting(tmp_path):
    for words, cause in ((["study.yaml"], "submit sweep study.yaml"), (["sweep", "a", "--out=b"], "fetch --out")):
        with pytest.raises(InputError, match=cause):
            submit(None, words)
    write(tmp_path, {"study.yaml": "steps: 1"})
    shipped = Path(__file__).parents[2] / "cluster.yaml"
    for path, cause in ((shipped, "EDIT"), (tmp_path / "study.yaml", "no cluster file"), (tmp_path, "no such file")):
        with pytest.raises(InputError, match=cause):
            read_cluster_file(path)


@pytest.mark.cluster  # for rsync
def test_a_folders_name_is_no_pattern(tmp_path):
    write(tmp_path / "head", {"a*/one": "1", "ab/two": "2", "mlflow.db": "3"})
    rsync(_only(["a*"]), f"{tmp_path}/head/", tmp_path / "home")
    assert contents(tmp_path / "home") == {"a*/one": "1"}
