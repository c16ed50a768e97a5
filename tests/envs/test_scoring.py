"""Scores of environments that jamlab knows nothing about, and of known ones under wrappers."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from jamlab.envs import FixedPolicy, Policy, make_evaluator
from jamlab.envs.playing import UNLIMITED_STEPS
from jamlab.errors import InputError, RunError
from jamlab.experiments import solve

RADAR = "jamlab/ModeDecision-v0"


class Walk(gymnasium.Env):
    """Pays 1 a step, or what NumPy's global generator says, and shows a mask in `info`."""

    observation_space = spaces.Discrete(1)

    def __init__(self, length=5, lucky=False, broken=False, branches=None):
        self.length, self.lucky, self.broken = length, lucky, broken
        self.action_space = spaces.MultiDiscrete(branches) if branches else spaces.Discrete(4, start=-1)
        self.mask = np.int8([0, 1, 1, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        np.random.seed(seed)  # noqa: NPY002
        random.seed(seed)
        self.steps = 0
        return 0, {"action_mask": self.mask}

    def step(self, action):
        assert np.ravel(action).tolist() in ([0], [1], [1, 0])
        self.steps += 1
        reward = np.random.normal() if self.lucky else 1.0  # noqa: NPY002
        reward = np.nan if self.broken and self.np_random.random() < 0.01 else reward
        return 0, reward, self.steps == self.length, False, {"action_mask": self.mask, "step": self.steps, "name": "x"}


class Bonus(gymnasium.Wrapper):
    def __init__(self, env, own_task=False):
        super().__init__(env)
        self.own_task = own_task

    def step(self, action):
        observation, reward, *ends, info = self.env.step(action)
        return observation, reward + 2, *ends, info | ({"true_reward": reward + 2} if self.own_task else {})


class Twice(gymnasium.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        return result if result[2] else self.env.step(action)


gymnasium.register("Walk-v0", Walk)
gymnasium.register("ScaledWalk-v0", lambda: wrappers.NormalizeReward(Walk()))


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    for each in (Bonus, Twice):
        monkeypatch.setattr(wrappers, each.__name__, each, raising=False)


def wrapper(name, **arguments):
    return {"id": f"gymnasium.wrappers:{name}", **arguments}


def random_score(env_id="Walk-v0", seed=0, final=True, **options):
    evaluator = make_evaluator(env_id, options)
    evaluator.use_seed(seed)
    return evaluator.score(evaluator.baseline_policies()["random"], final=final)


@pytest.mark.parametrize("branches", [None, [2, 2]])
def test_random_play_obeys_masks_and_numbers_in_info_are_averaged(branches):
    assert random_score(branches=branches) == {
        "return": 5,
        "return_standard_error": 0,
        "episode_length": 5,
        "info_step": 3,
    }


def test_returns_are_in_the_tasks_own_rewards():
    assert random_score("ScaledWalk-v0")["return"] == 5
    for entry, expected in ((wrapper("Bonus"), 5), (wrapper("Twice"), 5), (wrapper("Bonus", own_task=True), 15)):
        policy = FixedPolicy(np.array([0, 1.0, 0, 0]))
        assert make_evaluator("Walk-v0", {"wrappers": [entry]}).score(policy)["return"] == expected


def test_scoring_leaves_the_global_generators_alone_and_repeats():
    before = np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002
    scores = [random_score(lucky=True, seed=seed, final=False)["return"] for seed in (0, 0, 1)]
    assert (np.random.get_state()[1].tolist(), random.getstate()) == before  # noqa: NPY002
    assert scores[0] == scores[1] != scores[2]


def test_the_luck_of_scoring_episodes_shows_between_seeds():
    class StickAt17(Policy):
        def probabilities(self, observations, greedy=True):
            return np.eye(2)[(observations[0] < 17).astype(int)]

    evaluator, scores = make_evaluator("Blackjack-v1"), []
    for seed in range(30):
        evaluator.use_seed(seed)
        scores.append(evaluator.score(StickAt17(), final=False)["return"])
    final = evaluator.score(StickAt17())
    truth = -0.076  # of a player who copies the dealer, with cards drawn with replacement
    assert abs(np.mean(scores) - truth) < 3 * np.std(scores) / 30**0.5
    assert abs(final["return"] - truth) < 3 * final["return_standard_error"] < 0.04


def test_endless_episodes_are_cut_and_counted():
    endless = random_score(length=0, final=False)
    assert (endless["return"], endless["episodes_cut"]) == (UNLIMITED_STEPS, 1)
    assert "episodes_cut" not in random_score(length=0, max_episode_steps=7)


def test_a_reward_that_is_no_number_fails_the_score():
    with pytest.raises(RunError, match="not finite"):
        random_score(broken=True)


@pytest.mark.parametrize(
    ("entry", "kept", "bound"),
    [
        (wrapper("NormalizeReward"), True, False),
        (wrapper("Bonus"), True, False),
        (wrapper("FrameStackObservation", stack_size=2), True, False),
        (wrapper("DelayObservation", delay=1), True, True),
        (wrapper("TimeLimit", max_episode_steps=1000), False, False),
        (wrapper("StickyAction", repeat_action_probability=0.01), False, False),
        (wrapper("Twice"), False, False),
    ],
)
def test_wrappers_that_leave_the_task_alone_keep_the_optimum_and_baselines(entry, kept, bound):
    plain, wrapped = make_evaluator(RADAR), make_evaluator(RADAR, {"wrappers": [entry]})
    assert wrapped.optimal_return() == (plain.optimal_return() if kept else None)
    assert wrapped.optimum_is_upper_bound == bound
    assert list(wrapped.baseline_policies()) == (list(plain.baseline_policies()) if kept else ["random"])
    if kept:
        best = [each.score(each.baseline_policies()["trust-recogniser"]) for each in (plain, wrapped)]
        assert best[0] == best[1]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("normaliseobservation", "did you mean 'NormalizeObservation'"),
        ([{"size": 3}], "item 1: should be like"),
        (["nowhere:Nothing"], "item 1: nowhere:Nothing: ModuleNotFoundError"),
        (["ClipAction", {"id": "TimeLimit"}], "item 1: gymnasium.wrappers:ClipAction: AssertionError"),
        (["builtins:str"], "gave str, not an environment"),
    ],
)
def test_bad_wrappers_are_named(given, cause):
    with pytest.raises(InputError, match=cause):
        solve({"env": {"id": RADAR, "Wrappers": given}, "algorithm": "sac", "steps": 2000})
