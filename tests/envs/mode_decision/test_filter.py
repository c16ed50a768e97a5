import dataclasses
import itertools
import pickle

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from jamlab.envs.mode_decision.filter import FAILED, STARTED, SURVIVED, Filter, RadarModel
from jamlab.envs.mode_decision.likelihood import OUTLIER_SHARE, pulse_model, weigh_pulses

ENV = "jamlab/ModeDecision-v0"
SMALL = {"generate": {"seed": 4, "states": 3}}


def briefing_of(**options):
    return gymnasium.make(ENV, **options).observation_space.briefing


def likelihoods_by_quadrature(briefing, pulse, noise, freedom=None):
    law = stats.t(freedom, scale=noise * np.sqrt(1 - 2 / freedom)) if freedom else stats.norm(scale=noise)
    offsets = (pulse - briefing.centres) / briefing.half_widths
    density = integrate.fixed_quad(lambda clean: law.pdf(offsets[..., None] - clean) / 2, -1, 1, n=200)[0]
    density = (1 - OUTLIER_SHARE) * density + OUTLIER_SHARE * stats.cauchy.pdf(offsets, scale=1 + noise)
    return (density / briefing.half_widths).prod(axis=1)


@given(seed=st.integers(0, 10**6), noise=st.floats(0.1, 30), freedom=st.sampled_from([None, 4.0]))
def test_tabulated_likelihoods_match_quadrature(seed, noise, freedom):
    briefing, pulse = briefing_of(), np.random.default_rng(seed).normal(0, noise, 5).astype(np.float32)
    expected = likelihoods_by_quadrature(briefing, pulse, noise, freedom)
    found = weigh_pulses(pulse[None], *pulse_model(briefing, (noise,), freedom))[0, :, 0]
    np.testing.assert_allclose(np.log(found), np.log(expected / expected.max()), atol=0.03)


@pytest.mark.parametrize("last_event", [SURVIVED, FAILED])
def test_belief_and_reward_match_a_sum_over_all_paths(last_event):
    briefing, rng = briefing_of(scenario=SMALL), np.random.default_rng(0)
    model = RadarModel(rng.dirichlet(np.ones(3), (5, 3)), rng.dirichlet(np.ones(3)), (3.0,), np.ones(1))
    pulses, actions = rng.normal(0, 0.5, (5, 5)).astype(np.float32), rng.integers(5, size=5)
    pulses[2] = 0  # dropped
    events, tested = np.array([STARTED, SURVIVED, SURVIVED, SURVIVED, last_event]), Filter(briefing, model, 1)
    for step in range(5):
        reward = tested.update(pulses[[step]], actions[[step]], events[[step]])

    likelihoods = [likelihoods_by_quadrature(briefing, pulse, 3.0) if pulse.any() else np.ones(3) for pulse in pulses]
    last_pairs = np.zeros((3, 3))
    for path in itertools.product(range(3), repeat=5):
        weight = model.start[path[0]] * likelihoods[0][path[0]]
        for step, (before, after) in enumerate(itertools.pairwise(path), 1):
            fits = (before == after == 2) == (events[step] == FAILED)
            weight *= fits * model.transitions[actions[step], before, after] * likelihoods[step][after]
        last_pairs[path[-2:]] += weight
    last_pairs /= last_pairs.sum()
    np.testing.assert_allclose(tested.beliefs[0], last_pairs.sum(axis=0), atol=2e-3)
    assert reward[0] == pytest.approx((last_pairs * briefing.process_rewards).sum(), abs=5e-4)


@pytest.mark.parametrize("noise", [0, 0.2, 0.75, 1.5, 40])
def test_each_mission_finds_the_noise_level(noise):
    stay = np.eye(5).tolist()
    envs = gymnasium.make_vec(ENV, 64, noise=noise, filter=True, scenario={"transitions": {"a": stay, "b": stay}})
    envs.reset(seed=0)
    for _ in range(60):
        envs.step(np.zeros(64, int))
    assert np.median(envs.unwrapped._missions.filter.noise_estimates()) == pytest.approx(noise, rel=0.2, abs=0.04)


@pytest.mark.parametrize("scenario", [{}, {"noise_degrees_of_freedom": 3}, {"dropped_pulses": 0.2}])
def test_beliefs_beat_the_recogniser_and_are_about_as_sure_as_they_are_right(scenario):
    envs, rng = gymnasium.make_vec(ENV, 256, noise=1.5, filter=True, scenario=scenario), np.random.default_rng(0)
    envs.reset(seed=0)
    steps = [envs.step(rng.integers(5, size=256)) for _ in range(60)]
    beliefs, rewards = (np.concatenate([step[index] for step in steps]) for index in (0, 1))
    states, recognised, true = (
        np.concatenate([step[4][key] for step in steps]) for key in ("state", "recognised", "true_reward")
    )
    accuracy = (beliefs.argmax(axis=1) == states).mean()
    assert accuracy > (recognised == states).mean() + 0.08
    assert beliefs.max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)
    # The filter takes moves up and down as equally likely, and under random actions more go up.
    assert rewards.mean() == pytest.approx(true.mean(), abs=0.02)


def test_the_briefing_is_the_same_whatever_the_tables_the_start_and_the_noise():
    other = {"perturbation": 1, "start": "tracking", "noise_degrees_of_freedom": 3, "dropped_pulses": 0.5}
    plain, changed = briefing_of(), briefing_of(noise=3, scenario=other)
    np.testing.assert_equal(dataclasses.asdict(plain), dataclasses.asdict(changed))
    filters = [
        gymnasium.make(ENV, filter=True, **options).unwrapped._missions.filter
        for options in ({}, {"noise": 3, "scenario": other})
    ]
    assert pickle.dumps(filters[0]) == pickle.dumps(filters[1])


def test_the_filtered_environment_shows_only_what_follows_from_pulses_actions_and_endings():
    raw, filtered = (gymnasium.make(ENV, noise=1.5, filter=on, scenario={"horizon": 15}) for on in (False, True))
    briefing, rng = briefing_of(), np.random.default_rng(0)
    outside, endings = Filter(briefing, RadarModel.generic(briefing), 1), set()
    for seed in range(20):
        pulse, belief = (env.reset(seed=seed)[0] for env in (raw, filtered))
        outside.update(pulse[None], np.zeros(1, int), np.array([STARTED]))
        ended = False
        while not ended:
            np.testing.assert_array_equal(belief, outside.beliefs[0].astype(np.float32))
            action = rng.integers(5)
            (pulse, seen, ended, *_), (belief, reward, *_) = raw.step(action), filtered.step(action)
            ending = 10 * round(seen / 10)
            expected = outside.update(pulse[None], np.array([action]), np.array([FAILED if ending < 0 else SURVIVED]))
            assert reward == pytest.approx(expected[0] + ending)
            endings.add(ending)
    assert endings == {-10, 0, 10}


@given(value=st.floats(-(2.0**99), 2.0**99, width=32))
def test_a_wild_pulse_leaves_a_proper_belief(value):
    briefing = briefing_of()
    tested = Filter(briefing, RadarModel.generic(briefing), 1)
    for event in (STARTED, SURVIVED, FAILED, SURVIVED):
        tested.update(np.full((1, 5), value, np.float32), np.zeros(1, int), np.array([event]))
        assert (tested.beliefs.sum(), tested.noise_weights.sum()) == pytest.approx((1, 1))
