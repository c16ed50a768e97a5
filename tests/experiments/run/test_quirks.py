"""Whole trials on environments that share a simulator, mask actions, or give odd rewards and observations."""

import pickle
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from ray import cloudpickle

from jamlab.algorithms import PPOConfig, load_policy
from jamlab.errors import InputError, RunError
from jamlab.experiments.run.algorithm_factory import build_trainee
from jamlab.experiments.run.time_limit import TimeLimit
from jamlab.experiments.run.trial import Trial
from jamlab.experiments.spec.loading import load_experiment
from jamlab.experiments.spec.resolver import Resolver

pytestmark = pytest.mark.usefixtures("ray_session")

ALGORITHMS = {
    "ddqn": {"id": "ddqn", "warmup": 60, "hidden": [8], "gamma": 0, "learning_rate": 0.02},
    "ppo": {"id": "ppo", "rollout": 30, "epochs": 1, "hidden": [8]},
    "q-learning": {"id": "q-learning"},
}


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


def resolve(env, algorithm, steps=120, score_every=60, **options):
    env = {"id": env if "-v" in env else f"quirks:Quirk{env}-v0", **options}
    algorithm = ALGORITHMS[algorithm] if isinstance(algorithm, str) else algorithm
    experiment = {"env": env, "algorithm": algorithm, "steps": steps, "score_every": score_every}
    return Resolver(load_experiment(experiment)).trials({}, [0])[0]


def run(spec, state=None, states=None):
    """The trial's last update. `states` gets a checkpoint at every point."""

    def save(state):
        if states is not None:
            states.append(cloudpickle.dumps(state))

    trial = Trial(spec, {"curve": [], "scores": {}}, {}, save, TimeLimit(None), 0, None if states is None else 0)
    return list(trial.run(state))[-1]


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("ddqn", {}),
        ("ddqn", {"unseeded": True}),
        ("ddqn", {"fragile": True}),
        ("ppo", {"one_client": True}),
        ("q-learning", {"one_client": True, "wrappers": ["RecordEpisodeStatistics"]}),
    ],
)
def test_neither_training_nor_scoring_loses_an_episode_of_the_one_simulator(algorithm, options):
    record = run(resolve("Simulated", algorithm, score_every=15, **options)).record
    assert record["error"] is None
    curve = record["curve"]
    assert [row["step"] for row in curve] == list(range(0, 121, 30 if algorithm == "ppo" else 15))
    assert {(row["return"], row["episode_length"]) for row in curve} == {(20, 20)}
    assert {row["observed_return"] for row in curve if "observed_return" in row} == {20}


def test_a_point_that_waits_for_its_turn_outlives_a_restart():
    spec, states = resolve("Simulated", "ddqn", score_every=15, one_client=True), []
    run(spec, states=states)
    state = pickle.loads(states[3])
    assert [row["step"] for row in state["record"]["curve"]] == [0, 15, 30]
    curve = run(spec, state).record["curve"]
    assert [(row["step"], row["return"]) for row in curve] == [(step, 20) for step in range(0, 121, 15)]


@pytest.mark.parametrize(
    ("algorithm", "options", "cause"),
    [
        (
            {"id": "ray.rllib.algorithms.ppo:PPO", "num_envs_per_env_runner": 2},
            {},
            "num_envs_per_env_runner: must be 1",
        ),
        ("ddqn", {"mixture": {"fragile": [False, True]}}, "env.mixture: needs a copy"),
    ],
)
def test_what_needs_several_copies_of_the_one_simulator_is_refused(algorithm, options, cause):
    assert cause in run(resolve("Simulated", algorithm, **options)).record["error"]


@pytest.mark.parametrize(
    ("algorithm", "where"),
    [
        ("q-learning", "info"),
        ("q-learning", "method"),
        ("q-learning", "observation"),
        ("ddqn", "method"),
        ("ppo", "method"),
    ],
)
def test_masks_hold_in_training_in_scores_and_in_the_exported_file(algorithm, where, tmp_path):
    update = run(resolve("Masked", algorithm, where=where))
    curve = update.record["curve"]
    assert {row["return"] for row in curve} == {row["observed_return"] for row in curve[1:]} == {2}

    (tmp_path / "policy.npz").write_bytes(update.files["policy.npz"])
    policy = load_policy(tmp_path)
    policy.export(tmp_path / "policy.py")
    for act in (policy, runpy.run_path(tmp_path / "policy.py")["act"]):
        for action, mask in enumerate([[1, 0], [0, 1]]):
            shown = [{"place": 0, "action_mask": mask}] if where == "observation" else [0, {"action_mask": mask}]
            assert act(*shown) == action


def test_a_table_backs_up_allowed_actions_alone_and_rllib_evaluates_it_under_the_mask():
    algorithm = build_trainee(
        resolve("Masked", {"id": "q-learning", "gamma": 1, "learning_rate": 1}, where="method"), 0
    )
    try:
        algorithm.module.values[:] = [[100, 0], [0, 100]]
        algorithm.train_until(200)
        assert algorithm.module.values.tolist() == [[100, 2], [1, 100]]
        assert algorithm.evaluate()["env_runners"]["episode_return_mean"] == 2
    finally:
        algorithm.stop()


@pytest.mark.parametrize("algorithm", ["ddqn", {"id": "q-learning", "parallel_envs": 1}])
def test_a_mask_that_comes_late_is_not_passed_over(algorithm):
    assert "must give it from `reset` on" in run(resolve("LateMask", algorithm)).record["error"]


@pytest.mark.parametrize(
    ("algorithm", "options", "expected"),
    [
        ("ddqn", {}, 1),
        ("q-learning", {"wrappers": ["NormalizeReward"]}, 1),
        ("q-learning", {"size": 2, "wrappers": ["quirks:Weighted", "NormalizeReward"]}, 3),
    ],
)
def test_rewards_in_arrays(algorithm, options, expected):
    assert run(resolve("Paid", algorithm, steps=200, **options)).record["scores"]["return"] == expected


def test_a_vector_reward_needs_a_wrapper():
    assert "a vector of 2 numbers" in run(resolve("Paid", "q-learning", size=2)).record["error"]


def test_the_largest_float_is_no_bound():
    with pytest.raises(InputError, match="needs both bounds"):
        resolve("Unbounded", {"id": "sac", "warmup": 60})
    assert run(resolve("Unbounded", "ppo")).record["scores"]["return"] > -5


@pytest.mark.parametrize("algorithm", ["ppo", "ddqn"])
def test_a_nan_observation_fails_the_trial(algorithm):
    spec = resolve("CartPole-v1", algorithm, 300, 300, max_episode_steps=5, wrappers=["quirks:Dropouts"])
    record = run(spec).record
    assert record["status"] == "failed" and "observation with NaN" in record["error"]
    assert len(record["curve"]) == 1


def test_a_wrapper_that_gathers_statistics_must_hand_them_over():
    records = [
        run(resolve("CartPole-v1", "ddqn", max_episode_steps=3, wrappers=[f"quirks:{name}"])).record
        for name in ("Centred", "Noisy")
    ]
    assert "Centred shows depends on earlier episodes. Give it get_statistics()" in records[0]["error"]
    assert records[1]["status"] == "finished"


def test_a_restart_keeps_the_statistics_of_an_environment_that_cannot_be_copied():
    spec = resolve("Simulated", "ddqn", one_client=True, wrappers=["FlattenObservation", "NormalizeObservation"])
    states = []
    run(spec, states=states)
    last = run(spec, pickle.loads(states[-1]))
    assert last.files["policy.npz"] == run(spec).files["policy.npz"]


def test_a_nan_observation_in_a_remote_runner_is_not_taken_for_a_broken_runner():
    class Blank(gymnasium.ObservationWrapper):
        def __init__(self, config):
            super().__init__(gymnasium.make("CartPole-v1"))
            self.shown = 0

        def observation(self, observation):
            self.shown += 1
            return observation * np.nan if self.shown == 20 else observation

    algorithm = PPOConfig().environment(Blank).env_runners(num_env_runners=1).build_algo()
    try:
        with pytest.raises(RunError, match="observation with NaN"):
            algorithm.train_until(100)
    finally:
        algorithm.stop()
