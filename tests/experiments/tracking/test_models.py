"""Logged models give the policy's actions in a fresh process."""

import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from jamlab.algorithms import load_policy
from jamlab.algorithms.deep.policy import NetworkPolicy
from jamlab.algorithms.spaces.encoded_env import make_codec
from jamlab.errors import InputError
from jamlab.experiments import log_model, train
from jamlab.tracking import connection

NESTED = spaces.Dict(
    {"seen": spaces.Box(-1, 1, (2, 2)), "more": spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)])}
)
CHOICES = spaces.MultiDiscrete([3, 2])
PREDICT = """
import pickle, sys, jamlab, mlflow
uri, cases = pickle.load(sys.stdin.buffer)
mlflow.set_tracking_uri(uri)
answers = []
for model, needs_jamlab, calls in cases:
    predict = mlflow.pyfunc.load_model(model).predict
    assert needs_jamlab or "jamlab.algorithms" not in sys.modules
    answers.append([action for call in calls for action in predict(*call).tolist()])
pickle.dump(answers, sys.stdout.buffer)
"""


class Nested(gymnasium.Env):
    observation_space, action_space = NESTED, CHOICES


def test_each_kind_of_policy(ray_session, tmp_path):
    out, rng, cases, expected = tmp_path / "runs", np.random.default_rng(0), [], []

    def case(checkpoint, steps, *calls, needs_jamlab=False, **options):
        (policy := load_policy(checkpoint)).begin()
        expected.append([np.asarray(policy(*step)).tolist() for step in steps])
        assert len(set(map(str, expected[-1]))) > 1
        logged = log_model(checkpoint, out=out, **options)
        assert log_model(checkpoint, out=out, **options) == logged
        cases.append((logged["registered"] or logged["mlflow_model"], needs_jamlab, calls))

    def trained(env, algorithm, steps):
        experiment = {"env": env, "algorithm": algorithm, "steps": steps, "score_every": steps}
        return train(experiment, out=out, progress=False)["checkpoint"]

    def network(name, env_id, codec, outputs):
        layer = rng.normal(size=(outputs, codec.features)).astype("f"), np.zeros(outputs, "f")
        NetworkPolicy([layer], False, codec).save(tmp_path / name, {"env": {"id": env_id}})
        return tmp_path / name

    with gymnasium.make("Pendulum-v1") as env:
        continuous = network("torque.npz", "Pendulum-v1", make_codec(env.observation_space, env.action_space), 1)
    rows = rng.uniform(-0.3, 0.3, (20, 3)).astype("f")
    case(continuous, [[row] for row in rows], [rows], register="swing")

    gymnasium.register("Nested-v0", Nested, disable_env_checker=True)
    NESTED.seed(0)
    seen, masks = [NESTED.sample() for _ in range(20)], rng.integers(2, size=(20, 5), dtype=np.int8)
    columns = {"seen": np.array([each["seen"] for each in seen]), "action_mask": masks}
    columns |= {f"more.{index}": np.array([each["more"][index] for each in seen]) for index in (0, 1)}
    masked = network("masked.npz", "Nested-v0", make_codec(NESTED, CHOICES, 2, {"action_mask": masks[0]}), 5)
    case(masked, [(each, {"action_mask": mask}) for each, mask in zip(seen, masks, strict=True)], [columns])

    with gymnasium.make("jamlab/UavNetwork-v0") as env:
        env.observation_space.seed(0)
        seen = [env.observation_space.sample() for _ in range(20)]
    columns = {key: np.array([each[key] for each in seen]) for key in seen[0]}
    case(trained("jamlab/UavNetwork-v0", "dgql", 2000), [[each] for each in seen], [columns])

    with gymnasium.make("jamlab/ModeDecision-v0", noise=1.5) as env:
        pulses = np.array([env.reset(seed=0)[0], *(env.step(4)[0] for _ in range(7))])
    for adapt in (False, True):  # the second cannot be exported
        belief = trained({"id": "jamlab/ModeDecision-v0", "noise": 1.5}, {"id": "belief", "adapt": adapt}, 1000)
        case(belief, [[row] for row in pulses], [pulses[:3]], [pulses[3:], {"reset": False}], needs_jamlab=adapt)

    given = pickle.dumps((connection.tracking_uri(out), cases))
    done = subprocess.run([sys.executable, "-c", PREDICT], input=given, capture_output=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr.decode()
    assert pickle.loads(done.stdout) == expected and cases[0][0] == "models:/swing/1"


def test_a_name_that_no_uri_can_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="register: a name has"):
        log_model(tmp_path, register="a/b")
