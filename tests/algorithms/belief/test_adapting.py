import itertools

import gymnasium
import numpy as np
import pytest

from jamlab.algorithms import BeliefConfig, load_policy
from jamlab.algorithms.belief.smoothing import log_evidence
from jamlab.envs import make_evaluator
from jamlab.envs.mode_decision.filter import FAILED, STARTED, SURVIVED
from jamlab.errors import InputError
from jamlab.experiments import evaluate

pytestmark = pytest.mark.ray
ENV = "jamlab/ModeDecision-v0"
PERTURBED = {"perturbation": 0.5, "perturbation_seed": 100}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    config = BeliefConfig().environment(ENV, env_config={"noise": 1.5}).training(adapt=True, steps_per_iteration=3000)
    algorithm = config.debugging(seed=0).build_algo()
    algorithm.train()
    algorithm.export_policy().save(path := tmp_path_factory.mktemp("adapt") / "policy.npz")
    algorithm.stop()
    return path


def test_the_evidence_is_a_sum_over_all_paths():
    rng = np.random.default_rng(0)
    tables, start = rng.dirichlet(np.ones(3), (2, 3)), rng.dirichlet(np.ones(3))
    likelihoods, actions, total = rng.uniform(0.1, 1, (4, 3)), rng.integers(2, size=4), 0.0
    for path in itertools.product(range(3), repeat=4):
        if [pair == (2, 2) for pair in itertools.pairwise(path)] == [False, False, True]:
            moves = tables[actions[1:], path[:-1], path[1:]]
            total += start[path[0]] * moves.prod() * likelihoods[range(4), path].prod()
    events = np.array([STARTED, SURVIVED, SURVIVED, FAILED])
    assert log_evidence(likelihoods, actions, events, tables, start) == pytest.approx(np.log(total))


def test_it_recovers_from_a_change_and_the_frozen_policy_does_not(saved, tmp_path):
    result = evaluate(
        saved, {"env.scenario.change": PERTURBED | {"mission": 4}}, missions=33, runs=8, out=tmp_path, track=False
    )
    frozen, known = result["mission_baselines"]["frozen"], result["yardstick_missions"]
    assert (result["change_at"], result["yardstick"], len(result["missions"])) == (4, "known-model", 33)
    assert known[2] > 16 > 14 > known[3] and np.mean(result["missions"][:3]) > 15
    assert result["last_missions"] > (frozen["last_missions"] + known[-1]) / 2
    assert result["regret"] == pytest.approx(sum(known) - sum(result["missions"]))
    assert result["regret"] < frozen["regret"] < result["mission_baselines"]["thompson"]["regret"]
    assert frozen["time_to_recover"] is None
    assert len((next(tmp_path.rglob("missions.csv"))).read_text().splitlines()) == 1 + 3 * 33


def test_other_noise_is_not_taken_for_other_tables_and_a_score_forgets_earlier_missions(saved):
    policy = load_policy(saved)
    evaluator = make_evaluator(ENV, {"noise": 1.5, "scenario": {"change": {"mission": 3, "noise": 0.75}}})
    assert evaluator.missions(policy, 10, 8)[:, 3:].mean() > 16.7
    assert sum(policy.changes_noticed()) <= 1
    evaluator.quick_episodes = 8
    assert evaluator.score(policy, final=False) == evaluator.score(policy.frozen(), final=False)


def test_it_learns_in_a_users_own_loop_from_pulses_and_endings_alone(saved, tmp_path):
    policy, env = load_policy(saved), gymnasium.make(ENV, noise=1.5, threshold=1, scenario=PERTURBED)
    for seed in range(12):
        observation, ended = env.reset(seed=seed)[0], False
        policy.begin()
        while not ended:
            observation, _, ended, *_ = env.step(policy(observation))
        policy.ended(True)
    assert policy.changes_noticed() == [1]
    with pytest.raises(InputError, match="would not go on learning"):
        policy.export(tmp_path / "policy.py")
