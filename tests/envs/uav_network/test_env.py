import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.error import InvalidAction, ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from jamlab.envs import make_evaluator
from jamlab.errors import InputError

ENV = "jamlab/UavNetwork-v0"
BUSY = {"fluctuation": "swerling1", "jammer1": {"behaviour": "follow"}, "jammer2": {"behaviour": "hop"}}


@pytest.mark.parametrize("options", [{}, {"task": "localisation", "scenario": BUSY}, {"reward": "sir"}])
def test_follows_the_gymnasium_contract(options):
    check_env(gymnasium.make(ENV, **options).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("actions", [1125, 1680, 2800, 4375, 6125, 8575])
def test_every_action_set_has_its_size(actions):
    assert gymnasium.make(ENV, actions=actions).action_space.n == actions


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_vector_environment_equals_gymnasiums_wrapping_of_the_single_one(mode):
    ours = gymnasium.make_vec(ENV, 1, scenario=BUSY, autoreset_mode=mode)
    wrapped = gymnasium.make_vec(ENV, 1, "sync", {"autoreset_mode": mode}, scenario=BUSY)
    np.testing.assert_equal(ours.reset(seed=3), wrapped.reset(seed=3))
    for action in np.random.default_rng(0).integers(1125, size=(35, 1)):
        *results, info = ours.step(action)
        *expected, expected_info = wrapped.step(action)
        np.testing.assert_equal(list(info.pop("final_obs", [])), list(expected_info.pop("final_obs", [])))
        np.testing.assert_equal((results, info), (expected, expected_info))
        assert results[0] in ours.observation_space


@given(st.integers(0, 1000), st.sampled_from([1125, 1680]))
def test_relay_moves_as_its_class_says_whatever_is_asked(seed, actions):
    envs = gymnasium.make_vec(ENV, 50, actions=actions)
    random, last = np.random.default_rng(seed), envs.network.rules.cost.shape[0] - 1
    before, _ = envs.reset(seed=seed)
    for _ in range(10):
        asked = random.integers(actions, size=50)
        after, *_, info = envs.step(asked)
        moved, room = abs(after["relay"] - before["relay"]), np.maximum(before["relay"], last - before["relay"])
        far = (before["move_class"] == 2) & (room > 2)
        assert np.where(before["move_class"] == 0, moved <= 1, np.where(far, moved > 2, moved == 2)).all()
        assert (info["redirected"] == (before["action_mask"][np.arange(50), asked] == 0)).all()
        before = after


def test_classes_are_drawn_with_the_thresholds():
    envs = gymnasium.make_vec(ENV, 20_000, scenario={"relay": {"xi": [0.2, 0.7]}}, observe_mask=False)
    observations, _ = envs.reset(seed=0)
    assert np.bincount(observations["move_class"]) / 20_000 == pytest.approx([0.2, 0.5, 0.3], abs=0.01)


def test_unenforced_motion_goes_where_it_is_asked():
    envs = gymnasium.make_vec(ENV, 100, scenario={"relay": {"enforced": False}})
    envs.reset(seed=0)
    assert (envs.step(np.zeros(100, int))[0]["relay"] == 0).all()


@given(st.integers(1, 3), st.integers(0, 1000))
def test_a_follower_uses_the_frequencies_it_heard(delay, seed):
    following = {"behaviour": "follow", "delay": delay}
    env = gymnasium.make(ENV, scenario={"jammer1": following, "jammer2": following | {"delay": 1}}).unwrapped
    observation, _ = env.reset(seed=seed)
    actions, jammed = np.random.default_rng(seed).integers(1125, size=10), []
    for action in actions:
        jammed.append(env.network.jammer_ghz(observation["situation"]))
        observation, *_ = env.step(action)
    sent, (first, second) = env.network.actions.decode(actions), np.transpose(jammed)
    assert first == pytest.approx([*[9.4, 9.0, 9.8][:delay], *sent["transmit_ghz"][:-delay]])
    assert second == pytest.approx([10.6, *sent["forward_ghz"][:-1]])


def test_bad_steps_are_refused():
    env = gymnasium.make(ENV, disable_env_checker=True)
    env.reset(seed=0)
    for action in (-1, 1125, 0.5):
        with pytest.raises(InvalidAction, match="0 to 1124"):
            env.step(action)
    assert [env.step(0)[2] for _ in range(10)] == [False] * 9 + [True]
    with pytest.raises(ResetNeeded):
        env.step(0)


def test_a_pickled_environment_is_small_and_carries_on_exactly():
    envs = gymnasium.make_vec(ENV, 4, scenario=BUSY)
    envs.reset(seed=0)
    envs.step(np.arange(4))
    stored = pickle.dumps(envs)
    assert len(stored) < 30_000
    np.testing.assert_equal(pickle.loads(stored).step(np.arange(4)), envs.step(np.arange(4)))


@pytest.mark.slow
def test_pictures(tmp_path):
    short = {"target": {"path_x": [2, 4]}, "jammer1": {"behaviour": "hop"}, "jammer2": {"behaviour": "sweep"}}
    evaluator = make_evaluator(ENV, {"scenario": short})
    evaluator.render(evaluator.optimal, tmp_path / "mission.png")
    evaluator.render(evaluator.baseline_policies()["default-scan"], tmp_path / "mission.gif")
    with Image.open(tmp_path / "mission.png") as picture, Image.open(tmp_path / "mission.gif") as animation:
        assert (picture.format, animation.n_frames) == ("PNG", 2)
    with pytest.raises(InputError, match=r"\.png"):
        evaluator.render(evaluator.optimal, tmp_path / "mission.mp4")

    env = gymnasium.make(ENV, scenario=short, render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step(0)
    after = env.render()
    assert (after.dtype, after.shape) == (np.uint8, before.shape)
    assert (after != before).any()
