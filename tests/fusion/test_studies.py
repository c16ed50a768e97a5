"""Accuracy over repeated campaigns, on seeds that played no part in choosing the prior."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from jamlab.errors import InputError
from jamlab.fusion import DESIGNS, Design, fuse, generate, study
from jamlab.fusion.reporting.tables import records_table

SHORT_CHAINS = {"chains": 2, "draws": 400, "burn_in": 120, "extensions": 0, "ray": False}
OWN_DESIGN = """
link: probit
ceiling: 0.95
stages:
  - {name: model, inflection: -42, steepness: -0.5, levels: {start: -50, stop: -30, count: 21}, trials: 100000}
  - {name: range, inflection: -40, steepness: -0.4, levels: [-44, -40, -36], trials: 100000}
"""


def scores(design, methods, repetitions=200, **options):
    return study(design, methods, repetitions, **SHORT_CHAINS | options).to_dict()["methods"]


@pytest.mark.slow
def test_the_papers_study():
    # The paper's method depends on how many draws it carries forward; the paper carries 10,000.
    published = scores("rmse-study", ["paper", "beta"], 50, draws=5000)
    assert 0.045 <= published["paper"]["mean_rmse"] <= 0.065
    assert 0.19 <= published["beta"]["mean_rmse"] <= 0.25
    # From one block of 200 repetitions to the next this figure moves by about 0.001, so take two.
    assert scores("rmse-study", ["robust"], 400)["robust"]["mean_rmse"] <= 0.041


@pytest.mark.parametrize("design", ["example-1", "example-2"])
@pytest.mark.slow
def test_robust_beats_the_paper_and_the_field_alone(design):
    found = scores(design, ["robust", "reference-only", "paper"])
    assert found["robust"]["mean_rmse"] < min(found["paper"]["mean_rmse"], found["reference-only"]["mean_rmse"])
    assert found["robust"]["inflection_coverage"] >= 0.8


@pytest.mark.slow
def test_robust_borrows_when_there_is_no_bias():
    found = scores("no-bias", ["robust", "reference-only"])
    assert found["robust"]["mean_rmse"] <= 0.6 * found["reference-only"]["mean_rmse"]


@pytest.mark.slow
def test_robust_loses_little_to_much_flatter_earlier_stages():
    ms, hwil, field = DESIGNS["no-bias"].model_dump()["stages"]
    found = scores(
        {"stages": [ms | {"steepness": 1 / 3}, hwil | {"steepness": 1 / 3}, field]}, ["robust", "reference-only"], 100
    )
    assert found["robust"]["mean_rmse"] <= 1.15 * found["reference-only"]["mean_rmse"]


def test_days_ceilings_and_losses_are_drawn_as_designed():
    stage = {
        "name": "field",
        "inflection": 0,
        "steepness": -2,
        "levels": [-3, -2, -1, 1],
        "trials": 100,
        "ceiling": 0.9,
    }
    design = {"stages": [stage | {"losses": {-3: 0.5, -1: 0}, "days": {"count": 1000, "sd": 0.75}}]}
    records = generate(design)
    shifts = np.random.default_rng(1).normal(0, 0.75, (10**5, 1))
    expected = [0.5, 0.75, 1, 1] * (0.9 * special.expit(-2 * (stage["levels"] + shifts))).mean(axis=0)
    assert Design.parse(design).true_rates(np.array(stage["levels"])) == pytest.approx(expected, abs=0.003)
    assert records.groupby("sir").successes.mean().to_numpy() / 100 == pytest.approx(expected, abs=0.02)
    assert records.pivot(index="day", columns="sir", values="successes").corr().loc[-1, 1] > 0.4


@pytest.mark.slow
def test_a_study_counts_the_verdicts_that_fuse_gives():
    found = study("no-bias", repetitions=6, require=[5, 10], require_where=0.93, **SHORT_CHAINS | {"extensions": 5})
    design, statuses = DESIGNS["no-bias"], []
    for repetition in range(6):
        random = np.random.default_rng([0, repetition])
        columns, rows = records_table(design.draw(random))
        options = SHORT_CHAINS | {"extensions": 5, "seed": int(random.integers(2**63))}
        result = fuse(pd.DataFrame(rows, columns=columns), require=[5, 10, 7 + special.logit(0.93)], **options)
        statuses.append(tuple(verdict["status"] for verdict in result.verdicts))
    assert found.statuses == statuses and len(set(sum(statuses, ()))) >= 3
    first, _, placed = found.to_dict()["verdicts"]
    assert first["shares"]["not met"] == np.mean([row[0] == "not met" for row in statuses])
    assert placed["true_rate"] == pytest.approx(0.93)


def test_a_users_design_is_generated_and_recovered(tmp_path):
    (tmp_path / "design.yaml").write_text(OWN_DESIGN)
    result = fuse(generate(tmp_path / "design.yaml"), reference="range", link="probit", ceiling=0.95)
    assert [np.median(result.curves.inflection), np.median(result.curves.beta)] == pytest.approx([-40, 0.4], abs=0.02)
    assert scores(tmp_path / "design.yaml", ["robust"], 3)["robust"]["max_rmse"] < 0.005


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("steepness: -0.4", "stepness: -0.4", "stages item 2: unknown key 'stepness'; did you mean 'steepness'"),
        ("count: 21", "count: 0", "stages item 1.levels.count"),
        ("name: range", "name: Model", "its own name"),
        ("link: probit", "format: 2", "format version 2"),
    ],
)
def test_bad_designs_are_refused(tmp_path, before, after, cause):
    (tmp_path / "design.yaml").write_text(OWN_DESIGN.replace(before, after))
    with pytest.raises(InputError, match=cause):
        generate(tmp_path / "design.yaml")
