"""A result belongs to the data that made it, however the user's code came by that."""

import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from jamlab import experiments
from jamlab.errors import RunError
from jamlab.experiments.run.seeded_episode import observe_inputs
from jamlab.experiments.spec.code.inputs import Inputs
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.store.lookup import find_folder
from jamlab.notices import collecting

ENV = """
import ctypes, glob, importlib, os, random, subprocess
from pathlib import Path
import gymnasium
import numpy as np

HERE = Path(__file__).parent
{top}

class Table(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, folder=None):
        self.steps, self.pay = 0, 1.0
{made}

    def reset(self, *, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        self.steps += 1
{step}
        return 0, float(self.pay), True, False, {{}}

    def close(self):
        HERE.joinpath("simulator").unlink(missing_ok=True)

gymnasium.register("Table-v0", Table)
"""
READ = 'float((HERE / "gain.txt").read_text())'
NOISE = "self.pay = random.SystemRandom().random()"  # no seed fixes it, so its episodes show nothing
LATE = 'self.pay = Table.late\nif self.steps == 40:\n    Table.late = float((HERE / "gain.txt").read_text())'


def write(project, top="", made="", step="", **env):
    made, step = (textwrap.indent(text, " " * 8) for text in (made, step))
    source = ENV.format(top=top, made=made, step=step) + "Table.late = 1.0\n"
    (project / "data").mkdir(parents=True)
    for name, text in {"table.py": source, "gain.txt": "1", "data/a.txt": "1", "plug_in.py": "GAIN = 1"}.items():
        (project / name).write_text(text)
    algorithm = {"id": "q-learning", "parallel_envs": 1}
    content = {"env": {"id": "table:Table-v0", **env}, "algorithm": algorithm, "steps": 64, "score_every": 64}
    (project / "study.yaml").write_text(json.dumps(content | {"seeds": 2}))
    return project / "study.yaml"


def folder_of(study, same_code=False):
    """All that a command does before it trains."""
    out = study.parent / "runs"
    with Inputs().watching(out) as inputs:
        resolver = Resolver(experiments.load_experiment(study), inputs)
        observe_inputs(resolver, specs := resolver.grid_trials())
        with (sweep := find_folder(resolver, specs, out, False, same_code)).claim():
            inputs.begin(sweep.manifest, sweep.update, same_code)
            trials = sweep.prepare(specs, resolver.code)
            inputs.admit()
            sweep.update(experiment=resolver.experiment.model_dump(), trials=[trial.path.name for trial in trials])
    return sweep.path


def edit(name, text="7"):
    return lambda project, _: (project / name).write_text(text)


def export(_, monkeypatch):
    monkeypatch.setenv("TABLE_GAIN", "7")


def replace_folder(project, _):
    shutil.rmtree(project / "data")
    (project / "data").mkdir()
    (project / "data" / "a.txt").write_text("7")


IN_C = 'getenv = ctypes.CDLL(None).getenv\ngetenv.restype = ctypes.c_char_p\nself.pay = getenv(b"TABLE_GAIN") or 1'
CHANGES = {
    "a file": ({"made": READ, "step": NOISE}, edit("gain.txt"), "gain.txt"),
    "a file read on import": ({"top": READ, "step": NOISE}, edit("gain.txt"), "gain.txt"),
    "a file read by NumPy": ({"made": 'np.loadtxt(HERE / "gain.txt")'}, edit("gain.txt"), "gain.txt"),
    "a folder that an option names": (
        {"made": "[path.read_text() for path in Path(folder).iterdir()]", "folder": "data"},
        replace_folder,
        "data/a.txt",
    ),
    "a folder that compiled code may read": ({"folder": "data", "step": NOISE}, replace_folder, "data changed"),
    "one more file in a folder": ({"made": 'os.listdir(HERE / "data")'}, edit("data/b"), "the list of files in"),
    "one more match": ({"made": 'glob.glob("*.txt")'}, edit("b.txt"), "*.txt"),
    "one more match of a path": ({"made": 'list(HERE.rglob("*.txt"))'}, edit("data/b.txt"), "*.txt"),
    "a module with a computed name": (
        {"made": 'importlib.import_module("_".join(["plug", "in"]))'},
        edit("plug_in.py", "GAIN = 70"),
        "plug_in.py",
    ),
    "a variable": ({"made": 'os.getenv("TABLE_GAIN")', "step": NOISE}, export, "the variable TABLE_GAIN"),
    "what compiled code reads": ({"made": IN_C}, export, "a seeded episode of table:Table-v0"),
}


@pytest.mark.parametrize(("code", "change", "named"), CHANGES.values(), ids=CHANGES)
def test_a_change_gets_a_new_folder_and_nothing_else_does(code, change, named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = folder_of(study := write(tmp_path, **code))
    (tmp_path / "notes.md").write_text("unread")
    (tmp_path / "gain.txt").write_text("1")
    assert folder_of(study) == first
    change(tmp_path, monkeypatch)
    with collecting() as notes:
        second = folder_of(study)
    assert second != first and named in notes[-1] and folder_of(study) == second
    assert not {path.name for path in first.glob("trials/*")} & {path.name for path in second.glob("trials/*")}
    shutil.rmtree(second)
    assert folder_of(study, same_code=True) == folder_of(study) == first


HARMLESS = {
    "a generator of the process": {"top": "RNG = np.random.default_rng()", "step": "self.pay = RNG.random()"},
    "the global generator": {"step": "self.pay = np.random.random()"},
    "one simulator": {"made": 'open(HERE / "simulator", "x").close()', "step": "self.pay = self.steps"},
    "a count of its runs": {"made": f'(HERE / "gain.txt").write_text(str({READ} + 1))'},
    "numbered logs": {"made": '(HERE / "data" / str(len(os.listdir(HERE / "data")))).touch()'},
    "a simulator's output": {
        "made": f'subprocess.run("sleep 0.02; echo $$ > gain.txt", shell=True, cwd=HERE, env=dict(os.environ))\n{READ}'
    },
    "a simulator's folder": {
        "made": 'subprocess.run("sleep 0.02; echo $$ > log", shell=True, cwd=folder)',
        "folder": "data",
    },
    "a fault": {"step": "raise SystemExit"},
}


@pytest.mark.parametrize("code", HARMLESS.values(), ids=HARMLESS)
def test_what_the_code_does_by_itself_is_no_change(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UNRELATED", "1")
    first = folder_of(study := write(tmp_path, **code))
    monkeypatch.setenv("UNRELATED", "2")
    assert folder_of(study) == folder_of(study) == first


def test_a_copy_of_a_project_goes_by_its_own_data(tmp_path):
    first = folder_of(write(tmp_path / "one", made=READ, step=NOISE))
    moved = shutil.move(tmp_path / "one", tmp_path / "two")
    copy = shutil.copytree(moved, tmp_path / "three")
    (copy / "gain.txt").write_text("7")
    assert folder_of(moved / "study.yaml").name == first.name != folder_of(copy / "study.yaml").name


@pytest.mark.parametrize("edited", [False, True])
def test_a_sweep_without_notes_is_carried_on_unless_its_data_is_newer(edited, tmp_path):
    first = folder_of(study := write(tmp_path, made=READ))
    for path in first.glob("*sweep.json"):
        manifest = json.loads(path.read_text())
        del manifest["inputs"]
        path.write_text(json.dumps(manifest))
    now = (first / "sweep.json").stat().st_mtime
    record = {"format": 1, "status": "running", "env_steps": 0, "updates": 0, "train_seconds": 0, "scores": {}}
    curve = [{"step": 0, "time": 1000 * (now + 1)}]
    (next(first.glob("trials/*")) / "record.json").write_text(json.dumps(record | {"curve": curve}))
    os.utime(tmp_path / "gain.txt", (now, now + 60 if edited else now - 60))
    assert (folder_of(study) != first) == edited


def returns(result):
    return [trial["return"] for trial in result["trials"]]


def test_a_file_that_a_worker_first_opens_in_mid_training(tmp_path, ray_session, monkeypatch):
    monkeypatch.setenv("TABLE_SCALE", "2")  # after Ray has started
    study = write(tmp_path, step=f'{LATE}\nself.pay *= float(os.environ["TABLE_SCALE"])')

    def sweep(**overrides):
        return experiments.sweep(study, overrides, out=tmp_path / "runs", progress=False)

    first = sweep()
    (tmp_path / "gain.txt").write_text("7")
    longer = sweep(seeds=1, steps=128)
    assert (returns(first), returns(longer)) == ([2, 2], [14]) and len(longer["notes"]) == 1  # and no head start
    assert "gain.txt changed since" in longer["notes"][0]
    (tmp_path / "gain.txt").write_text("1")
    assert sweep()["trials"] == first["trials"]


def test_a_module_that_holds_old_data_is_imported_again(tmp_path, ray_session):
    study = write(tmp_path, top=f"GAIN = {READ}", made="self.pay = GAIN")

    def train(gain, steps=64):
        (tmp_path / "gain.txt").write_text(gain)
        return experiments.train(study, {"steps": steps}, out=tmp_path / "runs", progress=False)

    first, second = train("1"), train("7")
    assert (first["return"], second["return"]) == (1, 7) and train("1")["checkpoint"] == first["checkpoint"]
    assert Path(second["checkpoint"]).parents[1].name in train("7", steps=128)["notes"][-1]


def test_an_edit_while_trials_run_stops_them(tmp_path, ray_session):
    someone_edits = 'if self.steps == 50:\n    subprocess.run("echo 7 > gain.txt", shell=True, cwd=HERE)'
    study = write(tmp_path, step=f"{someone_edits}\nself.pay = {READ}")
    with pytest.raises(RunError, match=r"gain.txt changed while trials ran"):
        experiments.sweep(study, {"seeds": 1}, out=tmp_path / "runs", progress=False)
    assert experiments.status(tmp_path / "runs")[0]["ended"] == 0


def test_opened_files_travel_only_from_within_the_project(tmp_path):
    (tmp_path / "key").write_text("outside")
    study = write(tmp_path / "project", made=f'{READ}\n(HERE / "../key").read_text()\n(HERE / ".env").read_text()')
    (study.parent / ".env").write_text("hidden")
    with Inputs().watching(tmp_path / "runs") as inputs:
        resolver = Resolver(experiments.load_experiment(study), inputs)
        observe_inputs(resolver, resolver.grid_trials())
    assert len(inputs.unlisted_files()) == 3
    assert list(resolver.code.bundle(resolver.import_paths, True, inputs.unlisted_files())[1].values()) == [b"1"]


@pytest.fixture(autouse=True)
def new_process():
    """Each test has modules of the same names."""
    yield
    for name in ("table", "plug_in"):
        sys.modules.pop(name, None)
