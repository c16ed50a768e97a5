import numpy as np
import pytest

from jamlab.envs import make_evaluator
from jamlab.errors import InputError
from jamlab.experiments import evaluate
from jamlab.experiments.evaluation.missions import Course, MissionReturns, time_to_recover

RADAR = "jamlab/ModeDecision-v0"


@pytest.mark.parametrize(
    ("regrets", "change_at", "expected"),
    [
        ([1, 1, 9, 9, 9, 1, 1, 1, 1, 1], 3, 2),  # the first window with a mean of 3 or less holds one 9
        ([1, 1, 9, 9, 9, 9, 9, 9, 9, 9], 3, None),
        ([1, 1, 1, 1], 3, None),  # it never did well, so it has recovered nothing
        ([0, 0, 0, 0], 3, 0),
        ([8, 6, 4, 2, 0, 0, 0, 0], 1, 2),
    ],
)
def test_time_to_recover(regrets, change_at, expected):
    assert time_to_recover(np.array(regrets, float), change_at) == expected


@pytest.mark.slow
def test_an_environment_without_a_yardstick_has_returns_and_no_regret(tmp_path):
    result = evaluate("random", env_of={"id": "CartPole-v1"}, missions=3, runs=16, out=tmp_path, track=False)
    assert result["missions"] == pytest.approx([22] * 3, abs=10) and len(set(result["missions"])) > 1
    assert (result["regret"], result["time_to_recover"]) == (None, None)


@pytest.mark.slow
def test_a_fixed_policy_that_is_played_has_the_error_of_its_episodes(tmp_path):
    env = {"id": RADAR, "noise": 1.5, "scenario": {"horizon": 10}}
    played = evaluate("known-model", env_of=env, missions=4, runs=64, out=tmp_path, track=False)
    evaluator = make_evaluator(env.pop("id"), env)
    evaluator.use_budget(None, 4 * 64)
    score = evaluator.score(evaluator.baseline_policies()["known-model"])
    assert played["missions"] == pytest.approx([score["return"]] * 4)
    assert played["missions_standard_error"] == pytest.approx([score["return_standard_error"]] * 4, rel=0.3)


def test_a_shortfall_within_the_luck_of_a_played_yardstick_is_none():
    options = {"noise": 1.5, "scenario": {"horizon": 10}}
    evaluator = make_evaluator(RADAR, options)
    course = Course.of({"id": RADAR, **options}, evaluator, 3)
    error = evaluator.baselines()["known-model"]["return_standard_error"]
    for shortfall, expected in [(error, 0), (3 * error, None)]:
        assert course.summary(MissionReturns(course.returns - shortfall))["time_to_recover"] == expected


@pytest.mark.parametrize(("sizes", "message"), [({"missions": 0}, "from 1 to"), ({"runs": 4}, "only with --missions")])
def test_bad_sizes_are_refused(sizes, message):
    with pytest.raises(InputError, match=message):
        evaluate("random", **sizes, track=False)
