"""The example in examples/own_environment, and the contracts that users can hold their own code to."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from scipy import stats

from jamlab import experiments
from jamlab.algorithms.tabular.algorithms import QLearning
from jamlab.envs import Evaluator, evaluator_class, register_evaluator, with_good_settings
from jamlab.errors import InputError, RunError

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_environment"
LAKE = "gymnasium.envs.toy_text.frozen_lake:FrozenLakeEnv"


def assert_as_declared(result, declared):
    assert declared.__required_keys__ <= result.keys() <= declared.__required_keys__ | declared.__optional_keys__


def test_a_registered_evaluator_serves_every_command(ray_session, tmp_path, jamlab_command):
    experiment = shutil.copytree(EXAMPLE, tmp_path / "study") / "hopping.yaml"
    solved = experiments.solve(experiment, ["env.channels=2"])
    assert solved["optimal_return"] == pytest.approx(10 * stats.norm.cdf(10**0.5 / 2**0.5))
    assert solved["baselines"]["quietest"] == pytest.approx(solved["optimal_return"], abs=0.2)
    assert len(experiments.check_evaluator("hopping:Hopping-v0")) == 10

    swept = experiments.sweep(experiment, out=tmp_path / "runs", progress=False)
    assert 0.9 < swept["groups"][0]["share_of_optimum"] < 1.03
    checkpoint = Path(swept["trials"][0]["checkpoint"])
    assert json.loads((checkpoint / "config.json").read_text())["algorithm"]["gamma"] == 0

    # A new process, in a folder that does not hold the module
    done = jamlab_command("evaluate", checkpoint, "--robustness", "--json")
    conditions = json.loads(done.stdout)["conditions"]
    assert [each["value"] for each in conditions] == [0, 5, 10, 15]
    assert all(0.8 < each["return"] / each["optimal_return"] < 1.1 for each in conditions)

    records = experiments.trials("quietest", env_of=experiment, count=200, out=tmp_path, track=False)
    for level, won in zip(records["levels"], records["successes"], strict=True):
        chance = experiments.solve(experiment, {"env.sensing_db": level})["optimal_return"] / 10
        assert stats.binomtest(won, 200, stats.binom.sf(7, 10, chance)).pvalue > 1e-4
    assert experiments.trials(checkpoint, count=20, out=tmp_path, track=False)["successes"][-1] == 20

    assert_as_declared(solved, experiments.Solution)
    assert_as_declared(swept, experiments.SweepResult)
    assert_as_declared(swept["groups"][0], experiments.GroupResult)
    assert_as_declared(swept["trials"][0], experiments.TrialResult)
    assert_as_declared(json.loads(done.stdout), experiments.Evaluation)
    assert_as_declared(records, experiments.SuccessRecords)
    assert_as_declared(
        experiments.compare(checkpoint, "quietest", count=5, report=False, track=False), experiments.Comparison
    )


def test_a_scripts_evaluator_reaches_the_workers_and_is_missed_without_it(ray_session, tmp_path, jamlab_command):
    class Known(Evaluator):
        def optimal_return(self):
            return 0.75

    gymnasium.register("ScriptLake-v0", LAKE, max_episode_steps=20)
    register_evaluator("ScriptLake-v0", Known)
    experiment = {"env": "ScriptLake-v0", "algorithm": "q-learning", "steps": 64, "score_every": 64, "seeds": 1}
    [trial] = experiments.sweep(experiment, out=tmp_path, progress=False)["trials"]
    assert trial["optimal_return"] == experiments.evaluate(trial["checkpoint"], track=False)["optimal_return"] == 0.75
    refused = jamlab_command("evaluate", trial["checkpoint"])
    assert refused.returncode == 2 and "Known, which is not registered" in refused.stderr


def test_the_users_settings_go_over_the_evaluators_key_by_key():
    class Tuned(Evaluator):
        @classmethod
        def algorithm_settings(cls, algorithm_id, options):
            return {"batch_size": options["size"], "gamma": 0.5, "schedule": {"start": 1, "end": 0}}

    gymnasium.register("TunedLake-v1", LAKE)
    register_evaluator("TunedLake-v1", Tuned)
    assert evaluator_class("TunedLake") is Tuned
    found = with_good_settings("TunedLake-v1", {"size": 8}, "sac", {"Gamma": 1, "schedule": {"end": 0.5}})
    assert found == {"batch_size": 8, "Gamma": 1, "schedule": {"start": 1, "end": 0.5}}
    with pytest.raises(InputError, match="must be a subclass"):
        register_evaluator("TunedLake-v1", dict)


@pytest.mark.parametrize("env", ["jamlab/ModeDecision-v0", "jamlab/UavNetwork-v0", "FrozenLake-v1"])
@pytest.mark.slow
def test_the_shipped_evaluators_keep_the_contract(env):
    assert experiments.check_evaluator(env)


def test_a_wrong_evaluator_is_told_all_that_it_breaks():
    class Wrong(Evaluator):
        robustness = {"map_name": ["8x8"]}  # noqa: RUF012

        @classmethod
        def algorithm_settings(cls, algorithm_id, options):
            return {"gamme": 1}

        def optimal_return(self):
            return 0.1

        def score(self, policy, greedy=True, final=True):
            return {"return": 0.5 + np.random.default_rng().random(), "episode_length": 1}

    gymnasium.register("WrongLake-v0", LAKE, max_episode_steps=20)
    register_evaluator("WrongLake-v0", Wrong)
    with pytest.raises(RunError) as raised:
        experiments.check_evaluator("WrongLake-v0")
    for fault in ("random scored", "it scores", "the optimum is 0.1", "change the observations", "unknown key 'gamme'"):
        assert fault in str(raised.value)


class Forgetful(QLearning):
    """Counts its calls outside its snapshot, and lets the count change the table."""

    calls = 0

    def learn(self, steps):
        self.calls += 1
        self.module.values[0, 0] += self.calls
        return super().learn(steps)


def test_an_algorithm_that_cannot_resume_is_found_out(ray_session, monkeypatch):
    monkeypatch.setitem(sys.modules, "forgetful", sys.modules[__name__])
    experiment = {"env": {"id": "FrozenLake-v1", "is_slippery": False}, "algorithm": "q-learning", "steps": 4000}
    assert len(experiments.check_algorithm(experiment)) == 6
    with pytest.raises(RunError, match=r"contract:\n  A resumed run equals an unbroken one. But: [^\n]*$"):
        experiments.check_algorithm(experiment, {"algorithm.id": "forgetful:Forgetful"})
