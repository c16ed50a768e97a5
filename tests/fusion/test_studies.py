"""Accuracy over repeated campaigns, on seeds that played no part in choosing the prior."""

import numpy as np
import pytest

from jamlab.errors import InputError
from jamlab.fusion import fuse, generate, study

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


def test_the_papers_study():
    # The paper's method depends on how many draws it carries forward; the paper carries 10,000.
    published = scores("rmse-study", ["paper", "beta"], 50, draws=5000)
    assert 0.045 <= published["paper"]["mean_rmse"] <= 0.065
    assert 0.19 <= published["beta"]["mean_rmse"] <= 0.25
    # From one block of 200 repetitions to the next this figure moves by about 0.001, so take three.
    assert scores("rmse-study", ["robust"], 600)["robust"]["mean_rmse"] <= 0.040


@pytest.mark.parametrize("design", ["example-1", "example-2"])
def test_robust_beats_the_paper_and_the_field_alone(design):
    found = scores(design, ["robust", "reference-only", "paper"])
    assert found["robust"]["mean_rmse"] < min(found["paper"]["mean_rmse"], found["reference-only"]["mean_rmse"])
    assert found["robust"]["inflection_coverage"] >= 0.8


def test_robust_borrows_when_there_is_no_bias():
    found = scores("no-bias", ["robust", "reference-only"])
    assert found["robust"]["mean_rmse"] <= 0.6 * found["reference-only"]["mean_rmse"]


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
