"""A result belongs to the code that made it."""

import json
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from jamlab import experiments
from jamlab.errors import InputError
from jamlab.experiments.spec.code.modules import closure, meaning
from jamlab.experiments.spec.code.objects import LiveObject
from jamlab.experiments.spec.resolver import Resolver
from jamlab.notices import collecting

ENV = """
import gymnasium
from wages import rates

class Paid(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, bonus_file=None):
        self.bonus = float(open(bonus_file).read()) if bonus_file else 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, rates.PAY + self.bonus, True, False, {}

gymnasium.register("Paid-v0", Paid)
"""
ALGORITHM = """
from jamlab.algorithms import DDQNConfig

class MyConfig(DDQNConfig):
    def __init__(self, algo_class=None):
        super().__init__(algo_class)
        self.batch_size, self.my_weight = 7, 1.0
"""


@pytest.fixture
def study(tmp_path):
    (tmp_path / "wages").mkdir()
    files = {"paid.py": ENV, "wages/__init__.py": "", "wages/rates.py": "PAY = 1.0\n", "mine.py": ALGORITHM}
    files["study.yaml"] = '{env: "paid:Paid-v0", algorithm: q-learning, steps: 32, score_every: 32, seeds: 1}'
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path / "study.yaml"


def test_an_edit_to_an_imported_module_starts_afresh_and_a_comment_does_not(study, tmp_path, ray_session):
    rates, out = tmp_path / "wages" / "rates.py", tmp_path / "runs"
    git = ["git", "-C", str(tmp_path), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    def train(**options):
        return experiments.train(study, out=out, progress=False, **options)

    first = train()
    assert (first["return"], first["git_commit"], first["notes"]) == (1, commit, [])
    with zipfile.ZipFile(Path(first["checkpoint"]) / "source.zip") as source:
        assert source.namelist() == ["paid.py", "wages/__init__.py", "wages/rates.py"]
        assert source.read("wages/rates.py") == b"PAY = 1.0\n"

    rates.write_text('"""Rates."""\n\n# per step\nPAY = (\n    1.0\n)\n')
    assert train() == first

    rates.write_text("PAY = 2.0\n")  # in the same process, as in a notebook
    second = train()
    assert (second["return"], second["git_commit"]) == (2, f"{commit}-dirty") and second["code"] != first["code"]
    assert "wages/rates.py changed since" in second["notes"][0] and Path(first["checkpoint"]).exists()

    with collecting() as notes:
        assert experiments.evaluate(first["checkpoint"], track=False)["return"] == 2
    assert "wages/rates.py changed since the policy was trained" in notes[0]

    rates.write_text("PAY = 2.0\nUNUSED = 1\n")
    assert train(same_code=True)["checkpoint"] == train()["checkpoint"] == second["checkpoint"]
    rates.write_text("PAY = 1.0\n")
    assert train() == first


def test_workers_run_the_code_that_was_read_at_the_start(study, tmp_path, ray_session):
    rates = tmp_path / "wages" / "rates.py"
    (tmp_path / "paid.py").write_text(f"{ENV}\nopen({str(rates)!r}, 'w').write('PAY = 9.0')")  # an edit meanwhile
    first = experiments.sweep(study, {"seeds": 2}, out=tmp_path, progress=False)
    assert [trial["return"] for trial in first["trials"]] == [1, 1]
    resolver = Resolver(experiments.load_experiment(study))
    assert not first["trials"][0]["checkpoint"].endswith(resolver.grid_trials()[0].key)


def test_a_file_that_an_option_names_counts_as_code(study, tmp_path):
    def key(bonus):
        (tmp_path / "bonus.txt").write_text(bonus)
        experiment = experiments.load_experiment(study, {"env.bonus_file": str(tmp_path / "bonus.txt")})
        return Resolver(experiment).grid_trials()[0].key

    assert key("1") == key("1") != key("2")


def test_imports_are_followed_however_they_are_written(tmp_path, monkeypatch):
    files = {
        "top/__init__.py": "",
        "top/main.py": "import numpy, pytest\nfrom . import near\ndef late():\n    import loose.deep.leaf\n"
        "ENTRY = 'by_entry:Env'\nimportlib.import_module('by_call')",
        "top/near.py": "from .far import *",
        **dict.fromkeys(["top/far.py", "top/unused.py", "loose/deep/leaf.py", "by_entry.py", "by_call.py"], ""),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert {module.file_name for module in closure(["top.main"]).values()} == files.keys() - {"top/unused.py"}
    assert meaning(b"def f():\n  'Doc.'\n") == meaning(b"def f(): pass  # why") != meaning(b"def f(): return 'Doc.'")


def test_of_a_script_only_what_the_environment_uses_counts():
    script = """
import gymnasium, numpy as np
PAY, SEEDS, TABLE = 1, 5, np.zeros(3)
def bonus(): return PAY + TABLE[0]
class Env(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    def step(self, action):
        if action in {"a", "b"}:
            return [bonus() for _ in range(2)]
        return super().step(action)
"""

    def digest(old="", new=""):
        exec(script.replace(old, new), namespace := {"__name__": "__main__"})
        return LiveObject(namespace["Env"]).digest

    assert digest() == digest("= 1, 5", "= 1, 9") == digest("action):\n", "action):\n        'Doc.'\n        # why\n")
    edits = [("= 1, 5", "= 2, 5"), ("zeros", "ones"), ("Discrete(2)", "Discrete(3)"), ("range(2)", "range(3)")]
    assert len({digest(), *(digest(*edit) for edit in edits)}) == 5


def test_an_imported_subclass_gets_its_settings_as_a_shipped_one_does(study, tmp_path, ray_session):
    overrides = {"env": "CartPole-v1", "algorithm": {"warmup": 20, "hidden": [4], "my_weight": 2}, "steps": 40}
    overrides |= {"algorithm.updates_per_step": 1, "score_every": 40}
    overrides["sweep.algorithm.id"] = ["mine:MyConfig", "ddqn"]
    mine, shipped = (spec.algorithm for spec in Resolver(experiments.load_experiment(study, overrides)).grid_trials())
    assert mine == shipped | {"id": "mine:MyConfig", "batch_size": 7, "my_weight": 2}
    result = experiments.train(study, overrides, out=tmp_path, progress=False)
    assert result["updates"] == 20 and result["algorithm_version"]
    assert "mine.py" in json.loads((Path(result["checkpoint"]) / "config.json").read_text())["code"]


def test_listed_files_count_as_code_and_a_bundle_holds_all_that_a_bare_host_needs(study, tmp_path, monkeypatch):
    for name, text in {"bonus.txt": "1", "tables/a.csv": "2", "tables/.a.swp": "3", "large.bin": "4" * 50}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    overrides = {"env.bonus_file": str(tmp_path / "bonus.txt"), "files": ["tables", "large.bin"]}
    monkeypatch.setattr("jamlab.experiments.spec.code.snapshot.MAX_BYTES", 10)
    resolver = Resolver(experiments.load_experiment(study, overrides))
    [spec] = resolver.grid_trials()
    bundle, contents = resolver.code.bundle(resolver.import_paths, with_data=True)
    assert bundle.is_here() and bundle.problem() is None and sorted(contents.values()) == [b"1", b"2"]

    (tmp_path / "tables/a.csv").write_text("5")
    assert Resolver(experiments.load_experiment(study, overrides)).grid_trials()[0].key != spec.key
    assert not bundle.is_here()
    bundle.unpack(root := tmp_path / "host", contents.get)
    copy = root / tmp_path.relative_to("/")
    found = {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()}
    assert found == {"paid.py", "wages/__init__.py", "wages/rates.py", "bonus.txt", "tables/a.csv", "large.bin"}
    assert (copy / "tables/a.csv").read_text() == "2" and copy in bundle.search_path(root)
    assert bundle.relocated(spec.env, root) == spec.env | {"bonus_file": str(copy / "bonus.txt")}

    (tmp_path / "large.bin").write_text("6")
    assert f"lacks {tmp_path / 'large.bin'}" in bundle.problem()
    assert "another version of the module yaml" in replace(bundle, installed={"yaml": "0"}).problem()
    with pytest.raises(InputError, match=r"files: .*absent.csv: no such"):
        Resolver(experiments.load_experiment(study, {"files": ["absent.csv"]}))
