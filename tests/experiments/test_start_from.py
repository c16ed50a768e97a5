"""Trials that start from a saved policy or change a setting on the way, and their live algorithms."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from ray.rllib.algorithms import Algorithm

from jamlab.algorithms import SACConfig, load_policy
from jamlab.errors import InputError
from jamlab.experiments import evaluate, load_algorithm, train
from jamlab.experiments.run.scores import score_point
from jamlab.experiments.spec.loading import load_experiment
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.store.trial_folder import TrialFolder
from jamlab.tracking import connection

pytestmark = [pytest.mark.usefixtures("ray_session"), pytest.mark.slow]
RADAR = {"id": "jamlab/ModeDecision-v0", "noise": 0.75}
SMALL = {"id": "sac", "batch_size": 16, "warmup": 50, "actor_learning_rate": 0.01}
CHILD = {"name": "child", "env": RADAR, "algorithm": SMALL, "steps": 100, "score_every": 50}


@pytest.fixture(scope="module")
def parent(ray_session, tmp_path_factory):
    changes = {"name": "parent", "algorithm.hidden": [8], "from_step": {70: {"algorithm.tau": 1}}}
    return train(CHILD, changes, out=tmp_path_factory.mktemp("runs"), progress=False)


def key_of(overrides):
    [spec] = Resolver(load_experiment(CHILD, overrides)).trials({}, [0])
    return spec.key


def test_until_it_updates_a_trial_scores_as_its_parent_and_their_runs_are_linked(parent):
    out = Path(parent["checkpoint"]).parents[2]
    child = train(CHILD, {"start_from": f"{out}/parent-*/trials/*", "algorithm.id": "sac-per"}, out=out, progress=False)
    folder = TrialFolder(Path(child["checkpoint"]))
    returns = [row["return"] for row in folder.record()["curve"]]
    frozen = score_point(folder.spec(), load_policy(parent["checkpoint"]), final=False)["return"]
    assert returns[0] == returns[1] == frozen != returns[2]
    tags = MlflowClient(connection.tracking_uri(out)).get_run(child["mlflow_run_id"]).data.tags
    assert tags["jamlab.start_from_run"] == parent["mlflow_run_id"]
    assert parent["mlflow_run_id"] in tags["mlflow.note.content"]


def test_a_parent_counts_by_its_content(parent, tmp_path):
    moved = shutil.copytree(parent["checkpoint"], tmp_path / "moved")
    longer = load_algorithm(moved)
    longer.train_until(110)
    starts = [parent["checkpoint"], moved, longer.save_to_path(tmp_path / "longer"), None]
    first, same, other, fresh = (key_of({"start_from": start, "algorithm.hidden": [8]}) for start in starts)
    assert first == same and len({first, other, fresh}) == 3


def test_a_trial_and_an_rllib_checkpoint_stand_for_each_other(parent, tmp_path):
    checkpoint = load_algorithm(parent["checkpoint"]).save(str(tmp_path / "checkpoint_000000")).checkpoint
    for path in (checkpoint, tmp_path):  # as Tune hands one out, and the folder of one of its trials
        np.testing.assert_equal(load_policy(path).arrays(), load_policy(parent["checkpoint"]).arrays())
    assert evaluate(checkpoint, out=tmp_path)["return"] == parent["return"]
    assert Algorithm.from_checkpoint(checkpoint).updates == parent["updates"]


def test_from_step_gives_the_state_to_an_algorithm_with_the_new_settings(parent):
    config = SACConfig().environment(RADAR["id"], env_config={"noise": 0.75}).debugging(seed=0)
    config.training(hidden=[8], **{key: value for key, value in SMALL.items() if key != "id"})
    first, second = config.copy().build_algo(), config.training(tau=1).build_algo()
    first.train_until(70)
    second.set_state(first.get_state())
    second.train_until(100)
    np.testing.assert_equal(load_algorithm(parent["checkpoint"]).get_weights(), second.get_weights())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"algorithm.hidden": [9]}, r"its algorithm.hidden is \[8\], which must stay"),
        ({"env": "CartPole-v1"}, "it observes Box"),
        ({"env.filter": True}, "its env.filter is False, which must stay"),
        ({"algorithm": {"id": "ddqn", "warmup": 50}}, "ddqn cannot take .* has no default_policy/actor"),
        ({"start_from": "nowhere"}, "start_from: nowhere: no such checkpoint"),
        ({"from_step.60.algorithm.warmup": 9}, "from_step.60: algorithm.warmup cannot change during a trial"),
        ({"from_step": {100: {"algorithm.tau": 1}}}, "100 is not before the trial's end"),
        ({"from_step": {60: {"env.noise": 1}}}, "cannot change 'env.noise' during a trial"),
        ({"from_step": {"soon": {}}}, "'soon' is no step"),
    ],
)
def test_what_cannot_be_honoured_is_refused(parent, overrides, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(CHILD, {"start_from": parent["checkpoint"]} | overrides, out=tmp_path, progress=False)
