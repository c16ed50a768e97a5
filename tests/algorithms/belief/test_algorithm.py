import csv
import io
import json
import pickle
import runpy

import gymnasium
import numpy as np
import pytest

from jamlab.algorithms import BeliefConfig, SACADPERConfig, load_policy
from jamlab.envs import make_evaluator, with_good_settings
from jamlab.errors import InputError

ENV = "jamlab/ModeDecision-v0"
NOISY = {"noise": 1.5}

pytestmark = pytest.mark.usefixtures("ray_session")


def build(env=ENV, options=NOISY, seed=0, config=BeliefConfig, **settings):
    return config().environment(env, env_config=options).training(**settings).debugging(seed=seed).build_algo()


def trained(steps, **arguments):
    algorithm = build(steps_per_iteration=steps, **arguments)
    algorithm.train()
    policy = algorithm.export_policy()
    algorithm.stop()
    return policy


@pytest.fixture(scope="module")
def policy():
    return trained(5000)


@pytest.mark.parametrize(("noise", "target"), [(0, 17.0), (0.75, 17.0), (1.5, 16.0)])
def test_it_nears_the_optimum_within_5000_steps(noise, target):
    evaluator = make_evaluator(ENV, {"noise": noise})
    evaluator.final_episodes = 512
    returns = [evaluator.score(trained(5000, options={"noise": noise}, seed=seed))["return"] for seed in range(3)]
    assert np.median(returns) >= target


def test_it_closes_the_gap_on_a_generated_radar():
    options = NOISY | {"scenario": {"generate": {"seed": 0, "states": 8}}}
    evaluator = make_evaluator(ENV, options)
    evaluator.final_episodes = 512
    worst, best = (evaluator.baselines()[name]["return"] for name in ("random", "known-model"))
    assert evaluator.score(trained(5000, options=options))["return"] > worst + 0.9 * (best - worst)


class Sealed(gymnasium.Env):
    """Passes on spaces, observations, rewards and endings, and nothing else. `info` is scrambled."""

    def __init__(self, config):
        inner, rng = gymnasium.make(ENV, noise=1.5, filter=config["beliefs"]), np.random.default_rng(1)
        self.observation_space, self.action_space = inner.observation_space, inner.action_space

        def scrambled(result):
            return *result[:-1], {key: type(value)(rng.integers(5)) for key, value in result[-1].items()}

        self.reset = lambda **arguments: scrambled(inner.reset(**arguments))
        self.step = lambda action: scrambled(inner.step(action))


@pytest.mark.parametrize(("config", "beliefs"), [(BeliefConfig, False), (SACADPERConfig, True)])
def test_scrambling_info_and_hiding_the_scenario_change_nothing_that_is_learned(config, beliefs):
    given = {"warmup": 200}  # the sealed environment has no evaluator to recommend the rest
    settings = {"config": config, **(with_good_settings(ENV, {"filter": True}, "sac-adper", given) if beliefs else {})}
    plain = trained(400, options=NOISY | {"filter": beliefs}, **settings).arrays()
    np.testing.assert_equal(trained(400, env=Sealed, options={"beliefs": beliefs}, **settings).arrays(), plain)
    with pytest.raises(AssertionError):  # the control: these arrays do depend on what was observed
        np.testing.assert_equal(trained(400, options={"noise": 1.4, "filter": beliefs}, **settings).arrays(), plain)


def test_the_environments_filter_and_the_iteration_size_change_nothing():
    algorithm = build(options=NOISY | {"filter": True}, steps_per_iteration=30)
    for _ in range(10):
        result = algorithm.train()
    np.testing.assert_equal(algorithm.export_policy().arrays(), trained(300).arrays())
    assert result["updates"] == 12
    assert result["curves"]["estimated_noise"] == pytest.approx(1.5, rel=0.15)


def test_a_resumed_run_equals_an_unbroken_one():
    unbroken = build(steps_per_iteration=333, memory=200)
    unbroken.train()
    resumed = build(steps_per_iteration=333, memory=200, seed=99)
    resumed.set_state(pickle.loads(pickle.dumps(unbroken.get_state())))
    assert resumed.train()["curves"] == unbroken.train()["curves"]
    np.testing.assert_equal(resumed.export_policy().arrays(), unbroken.export_policy().arrays())


def test_remote_runners_each_add_their_own_missions(ray_session):
    policy = trained(3000, env_runners=2, update_interval=101)
    assert policy.posterior.moves.sum() == pytest.approx(3000 // 101 * 101)
    assert make_evaluator(ENV, NOISY).score(policy, final=False)["return"] > 14


def test_a_time_limit_is_not_taken_for_failure():
    policy = trained(1000, options={"max_episode_steps": 2})
    assert policy.posterior.starts[0] == pytest.approx(500, abs=1)
    assert policy.posterior.moves[:, :, -1].sum() < 0.5  # the last state is four steps from the start


def test_other_environments_are_refused():
    with pytest.raises(InputError, match="pulse ranges"):
        build("CartPole-v1", {})


def test_the_saved_and_the_exported_policy_act_like_the_trained_one(policy, tmp_path):
    policy.save(tmp_path / "policy.npz")
    policy.export(tmp_path / "standalone.py")
    loaded, standalone = load_policy(tmp_path), runpy.run_path(tmp_path / "standalone.py")
    assert loaded.attachments() == policy.attachments()
    env, agreed = gymnasium.make(ENV, noise=2.5, scenario={"dropped_pulses": 0.1}), []
    for seed in range(5):
        observation, ended = env.reset(seed=seed)[0], False
        policy.begin(), loaded.begin(), standalone["reset"]()
        while not ended:
            action = policy(observation)
            assert loaded(observation) == action
            agreed.append(standalone["act"](observation) == action)
            observation, _, ended, *_ = env.step(action)
    assert np.mean(agreed) > 0.98


def test_the_learned_model_can_be_read(policy):
    attachments = policy.attachments()
    rows = list(csv.DictReader(io.StringIO(attachments["learned-model.csv"])))
    usual = next(row for row in rows if row["best"] == "yes")
    assert (len(rows), usual["state"], usual["action"]) == (25, "search", "RF noise")
    assert float(usual["to search"]) == pytest.approx(0.9, abs=0.03)
    model = json.loads(attachments["learned-model.json"])
    assert model["noise"] == pytest.approx(1.5, rel=0.1)
    assert model["transitions"]["RF noise"][0][0] == pytest.approx(0.9, abs=0.03)
