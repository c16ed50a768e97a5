import json

import pytest
import yaml

from jamlab.experiments import shipped_experiments
from jamlab.experiments.spec.loading import load_experiment
from jamlab.experiments.spec.resolver import Resolver
from jamlab.reproduction import reproduce, uav_network


@pytest.mark.parametrize("name", [name for name in shipped_experiments() if "uav" in name])
def test_shipped_experiments_are_valid(name):
    assert Resolver(load_experiment(name)).grid_trials()


def test_reproduction_reaches_the_verdicts_of_the_full_form(ray_session, tmp_path, monkeypatch):
    # A file named like a shipped experiment takes its place, which cuts the study of sizes down to two.
    sizes = yaml.safe_load(shipped_experiments()["paper-uav-actions"].read_text())
    del sizes["sweep"]["size"][2:]
    (tmp_path / "paper-uav-actions").write_text(yaml.safe_dump(sizes))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(uav_network, "QUICK_SEEDS", 2)

    result = reproduce("uav-network", tmp_path / "runs", quick=True)

    failing = {claim["statement"] for claim in result["claims"] if claim["verdict"] != "holds"}
    assert failing == {
        "Planar array, printed inputs p=[5], q=[3, 2]: elevation (°)",
        "Planar array, printed inputs p=[5], q=[3, 2]: azimuth (°)",
        "Ranging: usual beam (°); physical law, optimal",
        "Localisation: SIR-only's usual beam (°); physical law, optimal",
        "Localisation: lead over SIR-only; physical law, optimal",
    }
    folder = tmp_path / "runs/reproduction/uav-network-quick"
    [table] = json.loads((folder / "report.json").read_text())["studies"][2]["tables"]
    raw_shares = {name: raw_share[0] for name, *_, raw_share, _ in table["rows"]}
    assert raw_shares["DGQL as printed"] == pytest.approx(97, abs=1)
    assert raw_shares["SIR-only"] == pytest.approx(12, abs=1)
    assert len(list((folder / "figures").glob("*.png"))) == 4
