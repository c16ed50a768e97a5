"""Raising `steps` on a sweep of release 0.1.0, whose defaults were others."""

import tarfile
from pathlib import Path

from jamlab import experiments
from jamlab.experiments.spec.stored_defaults import upgraded
from jamlab.experiments.store.trial_folder import TrialFolder


def test_more_steps_carry_on_with_the_stored_defaults(tmp_path, ray_session, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "released" / "first_release.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    stored = map(TrialFolder, tmp_path.glob("runs/finished-*/trials/*-seed0-*"))
    shorter = {folder.spec().algorithm["id"]: folder for folder in stored}
    overrides = {"steps": 300, "seeds": 1}
    result = experiments.sweep("finished.yaml", overrides, progress=False)
    assert "earlier defaults" in result["notes"][0] and "carry on from their checkpoints" in result["notes"][1]
    for trial in result["trials"]:
        longer, begun = TrialFolder(Path(trial["checkpoint"])), shorter.pop(trial["params"]["algorithm.id"])
        assert longer.spec().algorithm == upgraded(begun.spec()).algorithm and trial["env_steps"] == 300
        assert longer.record()["curve"][:2] == begun.record()["curve"][:2]
    assert not shorter and experiments.sweep("finished.yaml", overrides, progress=False)["trials"] == result["trials"]
