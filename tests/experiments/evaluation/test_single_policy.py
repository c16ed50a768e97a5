import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.envs import make_evaluator
from jamlab.errors import InputError
from jamlab.experiments import evaluate
from jamlab.experiments.spec.environment import resolve_env

MODE, UAV = "jamlab/ModeDecision-v0", "jamlab/UavNetwork-v0"


def save(folder, env, weights, biases):
    policy = NetworkPolicy([(np.float32(weights), np.float32(biases))], stochastic=True)
    policy.save(folder / "policy.npz", {"env": resolve_env(env), "algorithm": {"id": "sac"}, "seed": 0})
    return folder


@pytest.fixture
def comb(tmp_path):
    """Always the third action, whose exact value is known."""
    return save(tmp_path / "comb", {"id": MODE, "scenario": {"horizon": 100}}, np.zeros((5, 5)), np.eye(5)[2])


@pytest.fixture
def likeliest(tmp_path):
    """Behind the filter: action i when state i is the likeliest."""
    env = {"id": MODE, "noise": 1.5, "filter": True, "scenario": {"horizon": 20}}
    return save(tmp_path / "likeliest", env, np.eye(5), np.zeros(5))


@pytest.mark.slow
def test_a_checkpoint_gets_its_exact_score(comb, tmp_path):
    result = evaluate(comb / "policy.npz", render=tmp_path / "mission.png", out=tmp_path / "out", track=False)
    assert (result["return"], result["optimal_return"]) == pytest.approx((-1.0422, 17.3391), abs=1e-4)
    assert result["sampled_return"] < result["return"]
    assert {row["usual action"] for row in result["behaviour"]} == {"comb spectrum"}
    assert Image.open(tmp_path / "mission.png").width > 500
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_each_key_is_varied_alone_and_plotted(likeliest, tmp_path):
    over = ["env.noise=3,0", "env.scenario.noise_degrees_of_freedom=none,3", "env.scenario.perturbation=0.5"]
    result = evaluate(likeliest, over=over, out=tmp_path, track=False)
    loud, clean, gaussian, heavy, perturbed = result["conditions"]
    assert loud["return"] < result["return"] == gaussian["return"] != heavy["return"]
    assert clean["return"] == pytest.approx(clean["optimal_return"], abs=0.02)
    assert perturbed["optimal_return"] < result["optimal_return"] - 1
    assert perturbed["return"] == evaluate(likeliest, ["env.scenario.perturbation=0.5"], track=False)["return"]
    rows = list(csv.DictReader((Path(result["folder"]) / "conditions.csv").read_text().splitlines()))
    assert [float(row["return"]) for row in rows] == [each["return"] for each in result["conditions"]]
    assert np.asarray(Image.open(result["plot"])).std() > 10
    assert f"{result['conditions'][-1]['return']:.4g}</td>" in Path(result["report"]).read_text()


@pytest.mark.parametrize("change", ["env.scenario.generate={seed: 2, states: 4}", "env.scenario.file=other.yaml"])
def test_another_radar_replaces_the_stored_one(change, comb, tmp_path, monkeypatch):
    from jamlab.envs.mode_decision.generator import Recipe

    monkeypatch.chdir(tmp_path)
    Path("other.yaml").write_text(Recipe(seed=2, states=4).file_text())
    expected = make_evaluator(MODE, {"scenario": "other.yaml"}).optimal_return()
    assert evaluate(comb, [change], track=False)["optimal_return"] == expected != pytest.approx(17.3391, abs=0.01)


@pytest.mark.slow
def test_the_standard_ranges_of_mode_decision(tmp_path):
    result = evaluate(
        "random", ["env.scenario.horizon=3"], robustness=True, over={"env.noise": [1]}, out=tmp_path, track=False
    )
    assert len({each["key"] for each in result["conditions"]}) == 6
    assert [each["value"] for each in result["conditions"] if each["key"] == "env.noise"] == [1]
    assert all(each["return"] == each["baselines"]["random"] for each in result["conditions"])


def test_a_trained_uav_policy_meets_other_jammers(ray_session, tmp_path):
    from jamlab.experiments import train

    run = train({"env": UAV, "algorithm": "dgql", "steps": 20_000}, out=tmp_path)
    result = evaluate(run["checkpoint"], robustness=True, out=tmp_path, track=False)
    returns = {(each["key"], each["value"]): each["return"] for each in result["conditions"]}
    key = "env.scenario.jammer1.behaviour"
    assert returns[key, "follow"] < returns[key, "script"] == pytest.approx(run["return"])
    assert result["training_run"] == run["mlflow_run_id"]


@pytest.mark.slow
def test_any_gymnasium_environment(tmp_path):
    lean = save(tmp_path, {"id": "CartPole-v1"}, [[0, 0, 0, 0], [0, 0.1, 1, 1]], [0, 0])
    result = evaluate(lean, over={"env.max_episode_steps": [50]}, out=tmp_path, track=False)
    assert result["return"] > 400 > result["baselines"]["random"]
    assert result["conditions"][0]["return"] == 50
    with pytest.raises(InputError, match="change the observations or actions"):
        evaluate(lean, ["env.id=Acrobot-v1"], track=False)
    with pytest.raises(InputError, match="no standard conditions"):
        evaluate(lean, robustness=True, track=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"overrides": ["env.filter=false"]}, "trained with true"),
        ({"overrides": ["steps=5"]}, "only the environment can change"),
        (
            {"overrides": ["env.scenario.generate={seed: 1, states: 4}"]},
            "has 4 states, but the policy was trained on 5",
        ),
        ({"over": ["env.noise=1,-1"]}, "env.noise: should be greater than or equal to 0"),
        ({"over": ["env.nois=1"]}, "did you mean 'noise'"),
        ({"over": ["env.filter=true,false"]}, "trained with true"),
        ({"over": ["env.noise"]}, "write KEY=A,B,C"),
        ({"over": [""]}, "write KEY=A,B,C"),
        ({"over": ["env.noise=1", "env.noise=2"]}, "given twice"),
        ({"over": {"env.noise": range(501)}}, "limits"),
        ({"env_of": "quickstart"}, "for baselines"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, likeliest, tmp_path):
    with pytest.raises(InputError, match=message):
        evaluate(likeliest, render=tmp_path / "out" / "mission.png", out=tmp_path / "out", **arguments, track=False)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_command(comb, jamlab_command, tmp_path):
    done = jamlab_command("evaluate", comb, "--set", "env.scenario.horizon=1", "--over", "env.noise=0,1", "--json")
    assert json.loads(done.stdout)["return"] == pytest.approx(10 + 0.5 * 0.1 - 0.5 * 0.15)
    assert "env.noise=1" in done.stderr
    (tmp_path / "mine.png").write_text("mine")
    for arguments, message in ((["nowhere/"], "no such"), ([comb, "--render", "mine.png"], "exists already")):
        refused = jamlab_command("evaluate", *arguments)
        assert (refused.returncode, message in refused.stderr, "Traceback" in refused.stderr) == (2, True, False)
    assert (tmp_path / "mine.png").read_text() == "mine"
