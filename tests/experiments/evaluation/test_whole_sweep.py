"""A user's environment, trained on a mixture and scored where it never was."""

import csv
import html
import json
import math
import re
from pathlib import Path

import pytest
import yaml
from mlflow import MlflowClient
from typer.testing import CliRunner

from jamlab import experiments
from jamlab.cli.app import app
from jamlab.errors import InputError
from jamlab.experiments.spec.resolver import Resolver

MODULE = """
import gymnasium
from jamlab.envs import Evaluator, register_evaluator

class Lever(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(1)

    def __init__(self, good=1, pay=1.0, levers=2):
        self.good, self.pay, self.action_space = good, pay, gymnasium.spaces.Discrete(levers)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.pay * (action == self.good), True, False, {}

class Known(Evaluator):
    def optimal_return(self):
        return float(self.options.get("pay", 1))

gymnasium.register("Lever-v0", Lever)
register_evaluator("Lever-v0", Known)
"""
EXPERIMENT = {
    "env": {"id": "levers:Lever-v0", "mixture": {"pay": [2, 4]}},
    "algorithm": {"id": "q-learning"},
    "steps": 400,
    "score_every": 400,
    "seeds": 2,
    "evaluate_on": {"rich": {"env.pay": 10}, "turned round": {"env": {"good": 0}}},
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levers")
    (folder / "levers.py").write_text(MODULE)
    (folder / "levers.yaml").write_text(yaml.safe_dump(EXPERIMENT))
    return folder / "levers.yaml"


def test_each_condition_is_a_column_everywhere_and_a_whole_sweep_can_be_evaluated(file, tmp_path, ray_session):
    result = experiments.sweep(file, out=tmp_path, progress=False)
    [group], folder = result["groups"], Path(result["folder"])
    assert (group["iqm"], group["optimal_return"]) == (3, 3)
    found = {name: (each["low"], each["high"], each["yardstick_return"]) for name, each in group["evaluations"].items()}
    assert found == {"rich": (10, 10, 10), "turned round": (0, 0, 1)}
    assert result["trials"][0]["evaluations"]["rich"]["return"] == 10
    conditions = experiments.load_results(folder).tables["conditions"].cells
    assert conditions[0] == ["q-learning", "10.00 (10.00 to 10.00)", "0.000 (0.000 to 0.000)"]
    assert conditions[-1] == ["optimum (yardstick)", "10.00", "1.000"]
    assert conditions[1][0] == "random (baseline)" and float(conditions[1][1].split()[0]) == pytest.approx(5, abs=1.5)
    assert {float(row["rich.return"]) for row in csv.DictReader((folder / "trials.csv").read_text().splitlines())} == {
        10
    }
    metrics = (
        MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}").get_run(result["trials"][0]["mlflow_run_id"]).data.metrics
    )
    assert (metrics["turned round.return"], metrics["turned round.yardstick_return"]) == (0, 1)

    def scores(*overrides, **arguments):
        [row] = experiments.evaluate_sweep(folder, overrides, out=tmp_path, **arguments, track=False)["groups"]
        return row["evaluations"]

    assert {name: each["iqm"] for name, each in scores().items()} == {"as trained": 3, "rich": 10, "turned round": 0}
    [pooled] = scores("env.pay=6", over=["env.good=0,1"], pool=True, missions=4, runs=2).values()
    assert (pooled["missions"], pooled["regret"], pooled["yardstick_return"]) == ([3] * 4, 12, 6)

    # However few runs are asked for, and however the mixture shares them out, random play is not taken for exact.
    flown = experiments.evaluate_sweep(folder, missions=4, runs=1, out=tmp_path, track=False)
    for contest in flown["contests"]:
        [random] = (row for row in contest["rows"] if row["name"] == "random")
        assert random["low"] is not None and random["low"] < random["iqm"] < random["high"]


def test_the_terminal_the_page_mlflow_and_evaluate_give_one_finding(file, tmp_path, ray_session):
    def command(*arguments):
        done = CliRunner().invoke(app, [*map(str, arguments), "--out", str(tmp_path), "--json"])
        assert done.exit_code == 0, done.output
        result = json.loads(done.stdout)
        run = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}").get_run(result["mlflow_run_id"]).data
        for shown in (done.stderr, Path(result["report"]).read_text(), run.tags["mlflow.note.content"]):
            assert words(result["finding"]) in words(shown)
        return result, run.metrics

    def words(text):
        return " ".join(re.findall(r"-?\d+\.\d+|\w+", html.unescape(re.sub("<[^>]+>", " ", text))))

    training = "sweep.training=[{name: mixed}, {name: other lever, env.mixture: null, env.good: 0}]"
    swept, metrics = command("sweep", file, "--set", training)
    leaders = [(each["condition"], each["environment"], each["leader"]) for each in swept["contests"]]
    assert leaders[2:] == [
        ("rich", "mixed", "q-learning"),
        ("rich", "other lever", "q-learning"),
        ("turned round", None, "other lever"),
    ]
    assert (metrics["mixed.best_iqm"], metrics["other lever.best_iqm"], metrics["mixed.best_low"]) == (3, 1, 3)
    evaluated, _ = command("evaluate", swept["folder"])
    assert (evaluated["finding"], evaluated["contests"]) == (swept["finding"], swept["contests"])

    # One seed has no interval, and that of the earlier command must not stand in for it.
    _, metrics = command("sweep", file, "--set", training, "--set", "seeds=1")
    assert metrics["mixed.best_iqm"] == 3 and math.isnan(metrics["mixed.best_low"])


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"a": {"pay": 3}}, "evaluate_on.a: pay: only the environment can change"),
        ({"a": {"env.levers": 3}}, "evaluate_on.a: changes the observations or the actions"),
        ({"a": {"env.pai": 3}}, "evaluate_on.a: env: cannot make"),
        ({"a/b": {"env.pay": 3}}, "the name 'a/b' should be"),
    ],
)
def test_a_bad_condition_is_refused_before_training(file, conditions, message):
    with pytest.raises(InputError, match=message):
        Resolver(experiments.load_experiment(file, {"evaluate_on": conditions})).grid_trials()
