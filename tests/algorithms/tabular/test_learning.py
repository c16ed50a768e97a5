"""The three algorithms through RLlib, against exact optima."""

import pickle
import runpy

import gymnasium
import numpy as np
import pytest

from jamlab.algorithms import DGQLConfig, FactoredQConfig, QLearningConfig, load_policy
from jamlab.envs import make_evaluator
from jamlab.errors import RunError

pytestmark = pytest.mark.usefixtures("ray_session")

UAV = "jamlab/UavNetwork-v0"
BUSY = {"scenario": {"fluctuation": "swerling1", "jammer1": {"behaviour": "follow"}, "jammer2": {"behaviour": "hop"}}}
TASKS_AND_LAWS = [(task, exponent) for task in ("ranging", "localisation") for exponent in (1, 0.25)]


def build(config, steps, options=None, seed=0, env=UAV, **settings):
    config = config().environment(env, env_config=options or {}).debugging(seed=seed)
    return config.training(steps_per_iteration=steps, **settings).build_algo()


def share_of_optimum(config, steps, options, seed=0, **settings):
    algorithm = build(config, steps, options, seed, **settings)
    algorithm.train()
    evaluator = make_evaluator(UAV, options)
    return evaluator.score(algorithm.export_policy())["return"] / evaluator.optimal_return()


@pytest.mark.parametrize(("task", "exponent"), TASKS_AND_LAWS)
def test_dgql_reaches_the_optimum_in_the_papers_budget(task, exponent):
    options = {"task": task, "scenario": {"gain_exponent": exponent}}
    assert all(0.99 < share_of_optimum(DGQLConfig, 250_000, options, seed) <= 1 + 1e-12 for seed in range(3))


@pytest.mark.parametrize(("task", "exponent"), TASKS_AND_LAWS)
@pytest.mark.parametrize("actions", [1125, 8575])
def test_factored_q_reaches_it_in_2500_steps(task, exponent, actions):
    options = {"task": task, "actions": actions, "scenario": {"gain_exponent": exponent}}
    assert share_of_optimum(FactoredQConfig, 2500, options) > 0.99


@pytest.mark.parametrize(("config", "steps"), [(DGQLConfig, 250_000), (FactoredQConfig, 2500)])
@pytest.mark.parametrize(
    "scenario", [{"relay": {"motion": "cost", "cost": 0.05}}, {"jammer1": {"behaviour": "follow"}}]
)
def test_both_learners_plan_ahead(config, steps, scenario):
    assert share_of_optimum(config, steps, {"scenario": scenario}) > 0.99


def test_default_learning_rate_copes_with_fluctuation_and_the_papers_does_not():
    options = {"scenario": {"fluctuation": "swerling1"}}
    assert share_of_optimum(DGQLConfig, 250_000, options) > 0.97
    assert share_of_optimum(DGQLConfig, 250_000, options, learning_rate=1) < 0.95


@pytest.mark.parametrize("enforced", [True, False])
def test_the_printed_algorithm_learns_whether_or_not_its_forbidden_moves_happen(enforced):
    options = {"scenario": {"relay": {"enforced": enforced}}}
    assert 0.98 < share_of_optimum(DGQLConfig, 250_000, options, variant="paper", learning_rate=1) < 1


def test_q_learning_solves_slippery_frozen_lake():
    algorithm = build(QLearningConfig, 200_000, env="FrozenLake-v1")
    algorithm.train()
    actions = algorithm.export_policy().act(np.arange(16))
    table = gymnasium.make("FrozenLake-v1").unwrapped.P

    def backup(values, state, action):
        return sum(chance * (reward + (not end) * values[after]) for chance, after, reward, end in table[state][action])

    best = learned = np.zeros(16)
    for _ in range(100):  # the environment's time limit
        best = [max(backup(best, state, action) for action in range(4)) for state in range(16)]
        learned = [backup(learned, state, actions[state]) for state in range(16)]
    assert best[0] == pytest.approx(0.744, abs=0.001)
    assert learned[0] > 0.97 * best[0]


CASES = [
    (DGQLConfig, UAV, BUSY, 3001),
    (FactoredQConfig, UAV, BUSY, 203),
    (QLearningConfig, UAV, {}, 1001),
    (QLearningConfig, "FrozenLake-v1", {}, 3001),
]


@pytest.mark.parametrize(("config", "env", "options", "steps"), CASES)
def test_a_restored_run_equals_an_unbroken_one(config, env, options, steps):
    unbroken, first = (build(config, length, options, 5, env) for length in (3 * steps, steps))
    unbroken.train()
    first.train()
    resumed = build(config, 2 * steps, options, 6, env)
    resumed.set_state(pickle.loads(pickle.dumps(first.get_state())))
    resumed.train()
    assert resumed.env_steps == resumed.table.visits.sum() == 3 * steps
    assert unbroken.module.values.any()
    np.testing.assert_array_equal(resumed.module.values, unbroken.module.values)


def test_rllibs_own_checkpoint_restores_everything(tmp_path):
    original = build(DGQLConfig, 3001, BUSY)
    original.train()
    restored = type(original).from_checkpoint(original.save_to_path(tmp_path))
    assert restored.train()["curves"] == original.train()["curves"]
    np.testing.assert_array_equal(restored.module.values, original.module.values)


@pytest.mark.parametrize(("config", "env", "options", "steps"), [*CASES, (QLearningConfig, "Blackjack-v1", {}, 1000)])
def test_saved_and_exported_policies_act_alike(config, env, options, steps, tmp_path):
    algorithm = build(config, steps, options, env=env)
    algorithm.train()
    policy = algorithm.export_policy()
    policy.save(tmp_path / "policy.npz")
    policy.export(tmp_path / "policy.py")
    loaded, exported = load_policy(tmp_path), runpy.run_path(tmp_path / "policy.py")["act"]
    game = gymnasium.make(env, **options)
    for seed in range(5):
        observation, ended = game.reset(seed=seed)[0], False
        while not ended:
            action = policy(observation)
            assert action == loaded(observation) == exported(observation)
            observation, _, terminated, truncated, info = game.step(action)
            assert not info.get("redirected")
            ended = terminated or truncated


def test_remote_runners_and_rllibs_evaluation():
    config = DGQLConfig().environment(UAV).debugging(seed=0).training(steps_per_iteration=250_000, env_runners=1)
    algorithm = config.evaluation(evaluation_interval=1, evaluation_duration=10).build_algo()
    try:
        result = algorithm.train()
        exact = make_evaluator(UAV, {}).score(algorithm.export_policy())["return"]
    finally:
        algorithm.stop()
    assert exact > 0.88
    assert result["evaluation"]["env_runners"]["episode_return_mean"] == pytest.approx(exact, abs=0.02)


def test_a_reward_that_is_not_a_number_stops_the_run():
    class Broken(gymnasium.wrappers.TransformReward):
        def __init__(self, config):
            super().__init__(gymnasium.make(UAV), lambda reward: np.nan)

    for config in (DGQLConfig, FactoredQConfig):
        with pytest.raises(RunError, match="not finite"):
            build(config, 100, env=Broken, parallel_envs=2).train()
