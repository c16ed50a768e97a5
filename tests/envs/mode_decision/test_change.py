import gymnasium
import numpy as np
import pytest

from jamlab.envs import make_evaluator
from jamlab.errors import InputError
from jamlab.experiments import evaluate, trials

ENV = "jamlab/ModeDecision-v0"
STAY, CLIMB = np.eye(5).tolist(), np.eye(5)[[1, 2, 3, 4, 4]].tolist()
# Action `a` holds the radar in search until mission 3, and then drives it to the last state.
TURNING = {"transitions": {"a": STAY, "b": CLIMB}, "horizon": 8, "change": {"mission": 3, "transitions": {"A": CLIMB}}}


@pytest.mark.parametrize("filtered", [False, True])
def test_each_environment_counts_its_own_missions_until_it_is_seeded_again(filtered):
    envs = gymnasium.make_vec(ENV, 2, threshold=1, filter=filtered, scenario=TURNING)
    for _ in range(2):
        envs.reset(seed=0)
        outcomes = [[], []]
        for step in range(40):
            *_, ended, _, info = envs.step(np.array([0, step < 5], int))  # the second loses a mission early
            for row in np.flatnonzero(ended):
                outcomes[row].append(info["is_success"][row])
        assert [each[:4] for each in outcomes] == [[True, True, False, False], [False, True, False, False]]


def test_the_noise_changes_unannounced():
    env = gymnasium.make(ENV, threshold=1, scenario={"change": {"mission": 2, "noise": 100}})
    first, second = env.reset(seed=0)[0], env.reset()[0]
    assert abs(first).max() <= 1 < abs(second).max() and second in env.observation_space


def test_a_policy_that_does_not_learn_scores_as_it_plays_through_the_environment():
    bare = make_evaluator(ENV, {"scenario": TURNING})
    wrappers = [{"id": "gymnasium.wrappers:FlattenObservation"}]
    wrapped = make_evaluator(ENV, {"scenario": TURNING, "threshold": 1, "wrappers": wrappers})
    policy = bare.baseline_policies()["best-constant"]
    np.testing.assert_allclose(bare.missions(policy, 4, 2), [[10.8, 10.8, -10.6, -10.6]])
    np.testing.assert_allclose(wrapped.missions(policy, 4, 2), [[10.8, 10.8, -10.6, -10.6]] * 2)


def test_the_bandit_learns_from_mission_to_mission():
    evaluator = make_evaluator(ENV)
    returns = evaluator.missions(evaluator.learning_baselines()["thompson"], 15, 16).mean(axis=0)
    assert returns[0] < 0 < 8 < returns[-5:].mean()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mission": 3}, "changes nothing"),
        ({"noise": 1}, "mission: is required"),
        ({"mission": 3, "perturbation_seed": 1}, "no effect without a perturbation"),
        ({"mission": 3, "transitions": {"deceptiv": STAY}}, "did you mean 'deceptive'"),
        ({"mission": 3, "transitions": {"deceptive": STAY[:4]}}, "change: transitions.deceptive: has 4 rows"),
    ],
)
def test_a_bad_change_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        make_evaluator(ENV, {"scenario": {"change": change}})


def test_no_command_passes_over_a_change(tmp_path, capsys):
    """Before the change `a` survives and `b` fails. After it both fail."""
    changing, quiet = {"env.scenario": TURNING}, {"out": tmp_path, "track": False}
    after = evaluate(
        "best-constant", {"env.scenario": {"transitions": {"a": CLIMB, "b": CLIMB}, "horizon": 8}}, **quiet
    )
    result = evaluate("best-constant", changing, missions=2, runs=1, **quiet)
    for key in ("return", "optimal_return"):
        assert result[f"{key}_from_mission_3"] == pytest.approx(after[key])
    assert after["return"] < 0 < result["return"]
    assert "ends before the environment changes, at mission 3" in capsys.readouterr().err
    with pytest.raises(InputError, match="changes at mission 3"):
        trials("best-constant", changing, **quiet)
