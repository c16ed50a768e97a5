import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jamlab.envs.uav_network import baselines
from jamlab.envs.uav_network.options import UavNetworkOptions
from jamlab.errors import InputError


def test_a_file_changes_only_the_keys_that_it_names(tmp_path):
    path = tmp_path / "loud.yaml"
    path.write_text("Jammer1:\r\n  Power dB: 3e1\r\n", encoding="utf-8-sig")
    scenario = UavNetworkOptions.parse({"scenario": {"file": path, "jammer1": {"behaviour": "Hop"}}}).scenario
    assert (scenario.jammer1.power_db, scenario.jammer1.behaviour, scenario.jammer1.bandwidth_mhz) == (30, "hop", 400)
    assert scenario.jammer2 == UavNetworkOptions().scenario.jammer2


def test_stored_options_are_self_contained():
    options = UavNetworkOptions(task="localisation", actions=1680, scenario={"relay": {"xi": [0.1, 0.2]}})
    assert UavNetworkOptions.parse(json.loads(options.model_dump_json())) == options


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gain_exponnent: 1", "did you mean 'gain_exponent'"),
        ("format: 2", "format: should be 1"),
        ("relay: {xi: [0.9, 0.6]}", "relay.xi: give the lower value first"),
        ("relay: {xi: [0.6, 95]}", "relay.xi item 2: should be less than or equal to 1"),
        ("radar: {transmit_ghz: [9000, 9800]}", "radar.transmit_ghz item 1: should be less than"),
        ("jammer1: {behaviour: chase}", "jammer1.behaviour: should be 'script', 'hop', 'sweep' or 'follow'"),
        ("target: {path_x: [2, 4]}", "jammer1.script_ghz: has 10 entries, but needs 2"),
        ("target: {scatterer_offsets: [0]}", "1 scatterer_offsets but 5 scatterer_strengths"),
        ("target: {cells_x: [4, 2]}", "target.cells_x: must rise"),
        ("target: {y: 14}", "ranging.swarms: a swarm cannot lie on the target's line"),
        ("array: {elements: 2}", "fewest_elements is 3"),
        ("radar: 5", "radar: should be a mapping"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_key(tmp_path, text, message):
    path = tmp_path / "bad.yaml"
    path.write_text(text)
    with pytest.raises(InputError) as refusal:
        UavNetworkOptions.parse({"scenario": str(path)})
    assert "bad.yaml" in str(refusal.value)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": 1000}, "no grid of 1000; choose from 1125, 1680"),
        ({"task": "tracking"}, "'ranging' or 'localisation'"),
        ({"scenario": {"relay": {"start_x": 5}}}, "relay.start_x: 5 is not in"),
        (
            {"actions": 8575, "scenario": {"jammer1": {"behaviour": "follow", "delay": 5}}},
            "168,070 situations by 8,575 actions: 1,441,200,250 entries, about 144.1 GB",
        ),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        UavNetworkOptions.parse(options)


@given(
    st.integers(1, 4),
    st.tuples(*[st.integers(1, 3)] * 3),
    st.sampled_from([-150, 17, 150]),
    st.sampled_from([None, "swerling1", "swerling3"]),
    st.sampled_from(["ranging", "localisation"]),
)
def test_small_and_extreme_scenarios_have_finite_values(cells, levels, echo_db, fluctuation, task):
    grid = {"relay_x": [6, 7, 8, 9][:cells], **dict(zip(("transmit", "forward", "width"), levels, strict=True))}
    scenario = {"grids": [grid], "radar": {"echo_db": echo_db}, "fluctuation": fluctuation}
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        optimal = baselines.optimal(UavNetworkOptions(task=task, scenario=scenario).network())
        assert 0 <= optimal.expected_return == pytest.approx(optimal.choose.value)


def test_checking_options_imports_no_heavy_library():
    code = (
        "import sys, jamlab.envs.uav_network.options; print({'ray', 'torch', 'matplotlib', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
