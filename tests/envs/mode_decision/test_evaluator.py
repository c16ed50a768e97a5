import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from jamlab.envs import make_evaluator
from jamlab.envs.policy import Policy
from jamlab.envs.rollout import run_episodes
from jamlab.errors import InputError

ENV = "jamlab/ModeDecision-v0"


class Likeliest(Policy):
    """Behind the filter: action i when state i is the likeliest."""

    def probabilities(self, observations, greedy=True):
        return np.eye(5)[observations.argmax(axis=1)]


def test_reference_values():
    evaluator = make_evaluator(ENV, {})
    baselines = evaluator.baselines()
    assert evaluator.optimal_return() == pytest.approx(17.3391, abs=5e-5)
    assert make_evaluator(ENV, {"scenario": {"start": "uniform"}}).optimal_return() == pytest.approx(16.6279, abs=5e-5)
    for score, expected in (
        (evaluator.chain.value(np.eye(5)), (17.3391, 0.9980)),
        (baselines["random"], (-10.4256, 0.0004)),
        (baselines["best-constant"], (-1.0422, 0.3980)),
    ):
        assert (score["return"], score["success"]) == pytest.approx(expected, abs=5e-5)
    assert not evaluator.optimum_is_upper_bound


@pytest.mark.parametrize(("noise", "expected"), [(0, 17.34), (0.75, 17.2), (1.5, 16.6)])
def test_the_known_model_baseline(noise, expected):
    evaluator = make_evaluator(ENV, {"noise": noise})
    assert evaluator.score(evaluator.baseline_policies()["known-model"])["return"] == pytest.approx(expected, abs=0.12)
    assert evaluator.optimum_is_upper_bound == (noise > 0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("random", {}),
        ("best-constant", {}),
        ("trust-recogniser", {"noise": 1.5}),
        ("trust-recogniser", {"noise": 1, "scenario": {"noise_degrees_of_freedom": 3, "dropped_pulses": 0.1}}),
        ("trust-recogniser", {"noise": 1, "scenario": {"perturbation": 0.3, "start": "uniform", "horizon": 30}}),
    ],
)
def test_exact_values_agree_with_simulated_episodes(name, options):
    evaluator = make_evaluator(ENV, options)
    policy = evaluator.baseline_policies()[name]
    exact, flown = evaluator.score(policy), run_episodes(gymnasium.make_vec(ENV, 6000, **options), policy, 1).summary()
    assert exact["return"] == pytest.approx(flown["return"], abs=4 * flown["return_standard_error"])
    assert exact["success"] == pytest.approx(flown["success"], abs=0.025)
    assert exact["episode_length"] == pytest.approx(flown["episode_length"], rel=0.03)


@pytest.mark.parametrize("name", ["random", "trust-recogniser"])
def test_the_control_variate_keeps_the_mean_and_narrows_the_error(name):
    evaluator = make_evaluator(ENV, {"noise": 1, "scenario": {"start": "uniform"}})
    policy = evaluator.baseline_policies()[name]
    exact, shares = evaluator.score(policy)["return"], evaluator.action_shares(policy)
    policy.memoryless = False  # now the evaluator must simulate
    estimate = evaluator.score(policy)
    plain = run_episodes(gymnasium.make_vec(ENV, evaluator.final_episodes, **evaluator.options), policy, 1).summary()
    assert estimate["return"] == pytest.approx(exact, abs=4 * estimate["return_standard_error"])
    assert estimate["return_standard_error"] < plain["return_standard_error"] * (1.5 if name == "random" else 0.7)
    np.testing.assert_allclose(evaluator.action_shares(policy), shares, atol=0.05)


@given(radar=st.integers(0, 10**6), horizon=st.integers(1, 50))
def test_no_policy_beats_the_optimum(radar, horizon):
    evaluator = make_evaluator(ENV, {"scenario": {"generate": radar, "horizon": horizon}})
    shares = np.random.default_rng(radar).dirichlet(np.full(5, 0.1), len(evaluator.scenario.states))
    value = evaluator.chain.value(shares)
    assert value["return"] <= evaluator.optimal_return() + 1e-9
    assert 0 <= value["success"] <= 1 <= value["episode_length"] + 1e-9 <= horizon + 1e-6


def test_a_policy_behind_the_filter_is_scored_on_beliefs_and_baselines_on_pulses():
    filtered, raw = (make_evaluator(ENV, {"noise": 1.5, "filter": on}) for on in (True, False))
    filtered.final_episodes = raw.final_episodes = 256
    assert filtered.score(Likeliest())["return"] > 14 > 0 > raw.score(Likeliest())["return"]
    assert filtered.baselines() == raw.baselines()
    assert all(row["usual action"] == row["best action"] for row in filtered.describe(Likeliest()))


def test_trials_count_survivals_at_the_noise_of_each_level():
    evaluator = make_evaluator(ENV, {"noise": 7})
    policies, level = evaluator.baseline_policies(), -20 * np.log10(1.5)
    at_level = make_evaluator(ENV, {"noise": 1.5})
    for name, tolerance in (("trust-recogniser", 0.02), ("known-model", 0.012)):
        rate = at_level.score(at_level.baseline_policies()[name])["success"]
        assert evaluator.trials(policies[name], [level], 4500, 0)[0] / 4500 == pytest.approx(rate, abs=tolerance)
    with pytest.raises(InputError, match="no threshold"):
        evaluator.trials(policies["random"], [0], 1, 0, threshold=1)
    with pytest.raises(InputError, match="from -60"):
        evaluator.trials(policies["random"], [0, -61], 1, 0)


@pytest.mark.parametrize("name", ["random", "known-model", None])
def test_a_mission_is_drawn(name, tmp_path):
    states = ["$a^$", "_b", "c", "d", "e"]  # Matplotlib would choke on the first as mathematics
    evaluator = make_evaluator(ENV, {"noise": 1.5, "filter": True, "scenario": {"states": states}})
    policy = evaluator.baseline_policies()[name] if name else Likeliest()
    evaluator.render(policy, tmp_path / "mission.png")
    assert np.asarray(Image.open(tmp_path / "mission.png")).std() > 10
    with pytest.raises(InputError, match=r"\.png"):
        evaluator.render(policy, tmp_path / "mission.gif")
