import dataclasses

import gymnasium
import numpy as np
import pytest
from scipy import stats

from jamlab.envs import make_evaluator
from jamlab.envs.mode_decision.likelihood import pulse_model, weigh_pulses
from jamlab.envs.rollout import run_episodes

ENV = "jamlab/ModeDecision-v0"
STAY = np.eye(5).tolist()
STILL = {"transitions": {"a": STAY, "b": STAY}}


def first_pulses(noise, **scenario):
    envs = gymnasium.make_vec(ENV, 20_000, noise=noise, threshold=1, scenario={"start": "uniform", **scenario})
    pulses, info = envs.reset(seed=0)
    assert pulses in envs.observation_space
    return [pulses[info["state"] == state] for state in range(5)], envs.single_observation_space.briefing


def test_common_noise_has_one_size_in_all_states():
    pulses, briefing = first_pulses(2, noise_scale="Common")
    added = np.sqrt([each.var(axis=0) for each in pulses] - briefing.half_widths**2 / 3)
    np.testing.assert_allclose(added, np.tile(2 * briefing.half_widths.mean(axis=0), (5, 1)), rtol=0.05)


def test_overwhelming_common_noise_hides_the_state_and_the_other_kind_does_not():
    policies = {}
    for scale in ("state", "common"):
        evaluator = make_evaluator(ENV, {"noise": 1000, "scenario": {"noise_scale": scale}})
        policies[scale] = evaluator.score(evaluator.baseline_policies()["known-model"], final=False)["return"]
    assert policies["state"] > 9 and policies["common"] < 3


@pytest.mark.parametrize(("levels", "tolerance"), [((1.5,), 0.005), ((0.7, 1.5), 0.02)])
def test_likelihoods_under_common_noise_match_the_closed_form(levels, tolerance):
    pulses, briefing = first_pulses(1.5, noise_scale="common")
    pulses, size = np.concatenate([each[:40] for each in pulses]), 1.5 * briefing.half_widths.mean(axis=0)
    low, high = (pulses[:, None] - briefing.centres + sign * briefing.half_widths for sign in (-1, 1))
    exact = ((stats.norm.cdf(high / size) - stats.norm.cdf(low / size)) / briefing.half_widths).prod(axis=2)
    found = weigh_pulses(pulses, *pulse_model(briefing, (0.5,), None, levels))[:, :, -1]
    found, exact = (each / each.sum(axis=1, keepdims=True) for each in (found, exact))
    assert abs(found - exact).max(axis=1).mean() < tolerance


@pytest.mark.parametrize("scale", ["state", "common"])
def test_the_filter_finds_the_kind_of_noise(scale):
    envs = gymnasium.make_vec(ENV, 32, noise=1.5, filter=True, threshold=1, scenario=STILL | {"noise_scale": scale})
    envs.reset(seed=0)
    for _ in range(30):
        envs.step(np.zeros(32, int))
    found = envs.unwrapped._missions.filter
    assert np.median(found.noise_weights[:, 32:].sum(axis=1)) == pytest.approx(float(scale == "common"), abs=0.01)
    assert np.median(found.noise_estimates()) == pytest.approx(1.5, rel=0.2)


def test_true_ranges_lie_off_the_briefed_ones_by_the_stated_amount():
    (pulses, briefing), (_, right) = first_pulses(0, range_error=0.5), first_pulses(0)
    np.testing.assert_equal(dataclasses.asdict(briefing), dataclasses.asdict(right))
    shifts = ([each.mean(axis=0) for each in pulses] - briefing.centres) / briefing.half_widths
    np.testing.assert_allclose(abs(shifts), 0.5, atol=0.04)


def test_exact_scores_agree_with_played_missions_under_common_noise_and_wrong_ranges():
    options = {"noise": 0.5, "scenario": {"noise_scale": "common", "range_error": 0.5}}
    evaluator = make_evaluator(ENV, options)
    policy = evaluator.baseline_policies()["trust-recogniser"]
    played = run_episodes(gymnasium.make_vec(ENV, 1500, threshold=1, **options), policy, 0).summary()
    assert evaluator.score(policy)["return"] == pytest.approx(played["return"], abs=3 * played["return_standard_error"])
