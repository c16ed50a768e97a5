import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jamlab.envs import make_evaluator
from jamlab.envs.mode_decision.generator import Recipe
from jamlab.envs.mode_decision.scenario import PAPER_SCENARIO, ModeDecisionOptions, neighbours
from jamlab.errors import InputError
from jamlab.yaml_input import parse_yaml

PAPER = PAPER_SCENARIO.read_text()


def scenario_of(given):
    return ModeDecisionOptions.parse({"scenario": given}).scenario


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0.9, 0.1, 0,", "[0.9, 0.2, 0,", r"transitions.RF noise, row 1 \(search\): sums to 1.1, not 1"),
        ("[0.9, 0.1, 0,", "[1.1, -0.1, 0,", "transitions.RF noise item 1 item 1: should be less than or equal to 1"),
        ("[0.9, 0.1, 0,", "[0.9, 0.1,", "row 1 .*has 4 values, but there are 5 states"),
        ("    - [0.9, 0.1, 0, 0, 0]\n", "", "transitions.RF noise: has 4 rows"),
        ("[[1, 4],", "[[4, 1],", r"carrier \(GHz\): the range of 'search' must rise"),
        ("[[1, 4],", "[[-1e308, 1e308],", "carrier.*should be"),
        ("[[1, 4],", "[[0, 1e-30],", "carrier.*'search' is too narrow"),
        ("[[1, 4],", "[", "has 4 ranges"),
        ("track and search,", "Search,", "a name is given twice"),
        ("format: 1", "format: 2", "format: should be 1"),
        ("format: 1", "horizn: 5", "did you mean 'horizon'"),
        ("format: 1", "horizon: 100001", "horizon: should be less than or equal to 100000"),
        ("format: 1", "start: trackin", "did you mean 'tracking'"),
        ("format: 1", "start: [1, 1, 0, 0, 0]", "start: sums to 2"),
        ("format: 1", "noise_degrees_of_freedom: 2", "greater than 2"),
        ("format: 1", "dropped_pulses: 1", "less than 1"),
        ("format: 1", "rewards: {threat_same: [1]}", "threat_same: has 1 values"),
        ("format: 1", "format: [", "broken YAML"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(old, new, message, tmp_path):
    path = tmp_path / "radar.yaml"
    path.write_text(PAPER.replace(old, new, 1))
    with pytest.raises(InputError, match=f"radar.yaml.*{message}"):
        scenario_of(str(path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": -1}, "noise: should be greater than or equal to 0"),
        ({"noise": float("nan")}, "noise: should be a finite number"),
        ({"threshold": 1.5}, "threshold: should be less than or equal to 1"),
        ({"filtre": True}, "did you mean 'filter'"),
        ({"scenario": "missing.yaml"}, "missing.yaml: No such file"),
        ({"scenario": {"generate": {"seed": 1, "states": 21}}}, "generate.states: should be less than or equal to 20"),
        ({"scenario": {"generate": 1, "file": "radar.yaml"}}, "`generate` or `file`, not both"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ModeDecisionOptions.parse(options)


def test_a_users_own_scenario_has_the_value_worked_out_by_hand():
    scenario = {
        "states": ["calm", "alert"],
        "transitions": {"hide": [[0.5, 0.5], [1, 0]], "show": [[0, 1], [0, 1]]},
        "pulses": {"width": [[0, 1], [2, 3]]},
        "rewards": {"success": 5, "failure": -3, "threat_down": 1, "threat_up": -2, "threat_same": [0.5, 0]},
        "horizon": 2,
    }
    first_step = 0.5 * 0.5 + 0.5 * -2
    expected = first_step + 0.5 * first_step + 0.5 * 1 + 5
    assert make_evaluator("jamlab/ModeDecision-v0", {"scenario": scenario}).optimal_return() == pytest.approx(expected)


@pytest.mark.slow
@given(seed=st.integers(0, 10**9))
def test_generated_scenarios_are_valid_repeatable_and_survive_a_file(seed):
    scenario = scenario_of({"generate": seed})
    assert 3 <= len(scenario.states) <= 20
    assert not (scenario.transition_table() * ~neighbours(len(scenario.states))).any()
    assert scenario == scenario_of(parse_yaml(Recipe(seed=seed).file_text(), "radar.yaml"))
    assert scenario != scenario_of({"generate": seed + 1})


@given(share=st.floats(0.01, 1), seed=st.integers(0, 1000))
def test_perturbation_moves_each_row_by_at_most_its_share(share, seed):
    table = scenario_of({"perturbation": share, "perturbation_seed": seed}).transition_table()
    np.testing.assert_allclose(table.sum(axis=2), 1)
    assert share / 4 < abs(table - scenario_of(None).transition_table()).sum(axis=2).max() / 2 <= share
    assert table.min() >= 0 and not (table * ~neighbours(5)).any()


def test_the_command_writes_scenarios_and_replaces_no_file(jamlab_command, tmp_path):
    assert jamlab_command("scenario", "paper.yaml").returncode == 0
    assert jamlab_command("scenario", "other.yaml", "--seed", 3, "--states", 7).returncode == 0
    refused = jamlab_command("scenario", "paper.yaml", "--seed", 3)
    assert (refused.returncode, "exists already" in refused.stderr) == (2, True)
    assert scenario_of(tmp_path / "paper.yaml") == scenario_of(None)
    assert scenario_of(tmp_path / "other.yaml") == scenario_of({"generate": {"seed": 3, "states": 7}})
