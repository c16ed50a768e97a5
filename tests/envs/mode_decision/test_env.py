import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from jamlab.envs import make_evaluator
from jamlab.envs.policy import Policy

ENV = "jamlab/ModeDecision-v0"
HARSH = {"noise_degrees_of_freedom": 3, "dropped_pulses": 0.2, "start": "uniform"}
VARIANTS = [{}, {"noise": 1.5, "threshold": 0.9, "scenario": HARSH}, {"noise": 1.5, "filter": True}]


def fly(steps=300, count=64, seed=0, **options):
    """Columns of observations, rewards, endings and infos under random actions; row 0 is the reset."""
    envs, rng = gymnasium.make_vec(ENV, count, **options), np.random.default_rng(seed)
    observations, info = envs.reset(seed=seed)
    rows = [{"observation": observations, "reward": np.zeros(count), "ended": np.zeros(count, bool), **info}]
    rows[0]["action"] = np.zeros(count, int)
    for _ in range(steps):
        actions = rng.integers(envs.single_action_space.n, size=count)
        observations, rewards, ended, truncated, info = envs.step(actions)
        assert not truncated.any()
        rows.append({"observation": observations, "reward": rewards, "ended": ended, "action": actions, **info})
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def equation_5(before, after):
    return np.select([after < before, after > before], [0.1, -0.15], 0.1 - 0.025 * before)


@pytest.mark.parametrize("options", VARIANTS)
def test_follows_the_gymnasium_contract(options):
    check_env(gymnasium.make(ENV, **options).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("options", VARIANTS)
def test_the_vector_environment_equals_the_single_one(options):
    flown, env = fly(count=1, seed=5, **options), gymnasium.make(ENV, **options)
    assert flown["ended"].sum() > 3
    for step in range(len(flown["action"])):
        if step == 0 or flown["ended"][step - 1, 0]:
            (observation, info), reward, ended = env.reset(seed=None if step else 5), 0.0, False
        else:
            observation, reward, ended, _, info = env.step(flown["action"][step, 0])
        for key, value in {"observation": observation, "reward": reward, "ended": ended, **info}.items():
            np.testing.assert_array_equal(flown[key][step, 0], value)


@pytest.mark.parametrize("options", VARIANTS)
def test_a_pickled_environment_carries_on_alike(options):
    env = gymnasium.make(ENV, **options).unwrapped
    env.reset(seed=1)
    env.step(0)
    twin = pickle.loads(pickle.dumps(env))
    for _ in range(300):
        np.testing.assert_equal(env.step(0), twin.step(0))


def test_moves_follow_the_tables():
    flown = fly(steps=1500, scenario={"start": "uniform"})
    moved, counts = ~flown["ended"][:-1], np.zeros((5, 5, 5))
    np.add.at(counts, (flown["action"][1:][moved], flown["state"][:-1][moved], flown["state"][1:][moved]), 1)
    table = gymnasium.make(ENV).unwrapped.options.scenario.transition_table()
    np.testing.assert_allclose(counts / counts.sum(axis=2, keepdims=True), table, atol=0.035)
    assert not counts[table == 0].any()


@pytest.mark.parametrize(("threshold", "kept"), [(None, (1, 1)), (0, (1, 1)), (0.9, (0.5, 0.9)), (1, (0, 0))])
def test_rewards_come_from_kept_recognitions_and_endings_from_true_states(threshold, kept):
    flown = fly(noise=1.5, threshold=threshold, scenario={"horizon": 12})
    moved = ~flown["ended"][:-1]
    state, seen = ([flown[key][:-1][moved], flown[key][1:][moved]] for key in ("state", "recognised"))
    after = {key: column[1:][moved] for key, column in flown.items()}
    failed = (state[0] == 4) & (state[1] == 4)
    ending = 10.0 * after["is_success"] - 10.0 * failed
    assert failed.any() and after["is_success"].any()
    np.testing.assert_array_equal(after["ended"], failed | after["is_success"])
    np.testing.assert_allclose(after["true_reward"], ending + equation_5(*state), atol=1e-12)
    np.testing.assert_allclose(after["reward"], ending + equation_5(*seen) * (np.minimum(*seen) >= 0), atol=1e-12)
    assert kept[0] <= (flown["recognised"] >= 0).mean() <= kept[1]


def test_success_comes_exactly_at_the_horizon():
    stay = np.eye(5).tolist()
    env = gymnasium.make(ENV, scenario={"transitions": {"a": stay, "b": stay}, "horizon": 7})
    env.reset(seed=0)
    assert [env.step(0)[2] for _ in range(7)] == [False] * 6 + [True]


@pytest.mark.parametrize(("freedom", "far_share"), [(None, (0, 1e-4)), (5, (0.002, 0.005))])
def test_noise_has_the_stated_deviation_and_tails(freedom, far_share):
    flown = fly(steps=600, noise=2, scenario={"noise_degrees_of_freedom": freedom})
    briefing = gymnasium.make(ENV).observation_space.briefing
    offsets = (flown["observation"] - briefing.centres[flown["state"]]) / briefing.half_widths[flown["state"]]
    assert offsets.var() == pytest.approx(1 / 3 + 2**2, rel=0.03)
    assert far_share[0] <= (abs(offsets) > 8.3).mean() <= far_share[1]


def test_dropped_pulses_are_zeros_and_never_recognised():
    flown = fly(scenario={"dropped_pulses": 0.3})
    dropped = ~flown["observation"].any(axis=2)
    assert dropped.mean() == pytest.approx(0.3, abs=0.015)
    np.testing.assert_array_equal(dropped, flown["recognised"] == -1)


@given(radar=st.integers(0, 3), noise=st.sampled_from([0, 0.01, 1, 1000]), filtered=st.booleans(), seed=st.integers(0))
def test_observations_stay_in_their_space_and_states_move_to_neighbours(radar, noise, filtered, seed):
    options = {"noise": noise, "filter": filtered, "scenario": {"generate": {"seed": radar, "states": 3 + radar}}}
    flown, space = fly(30, 4, seed, **options), gymnasium.make(ENV, **options).observation_space
    assert all(row in space for row in flown["observation"].reshape(-1, *space.shape))
    assert np.isfinite(flown["reward"]).all()
    assert abs(np.diff(flown["state"], axis=0))[~flown["ended"][:-1]].max() <= 1
    if filtered:
        np.testing.assert_allclose(flown["observation"].sum(axis=2), 1, rtol=1e-5)


@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize("action", [-1, 5])
def test_an_action_outside_the_space_is_refused(action, filtered):
    env = gymnasium.make(ENV, filter=filtered).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="outside the action space"):
        env.step(action)


def test_making_an_environment_loads_no_learning_library():
    script = (
        f"import sys, gymnasium, jamlab.envs; gymnasium.make('{ENV}', filter=True);"
        "print({'sklearn', 'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip() == "set()"


@pytest.mark.slow
def test_stable_baselines_ppo_trains_on_it_unchanged():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", gymnasium.make(ENV), 3e-3, n_steps=500, batch_size=250, gamma=0.9, seed=0, device="cpu")

    class Greedy(Policy):
        def probabilities(self, observations, greedy=True):
            return np.eye(5)[model.predict(observations, deterministic=True)[0]]

    model.learn(5000)
    evaluator = make_evaluator(ENV, {})
    assert evaluator.score(Greedy(), final=False)["return"] > evaluator.baselines()["random"]["return"] + 5
