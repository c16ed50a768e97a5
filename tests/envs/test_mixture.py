from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from jamlab.envs import Evaluator, FixedPolicy, Policy, make_evaluator
from jamlab.envs.factory import make_env
from jamlab.errors import InputError
from jamlab.experiments.spec.conditions import changed_env, resolve_section
from jamlab.experiments.spec.sections import split_id

RADAR, UAV = "jamlab/ModeDecision-v0", "jamlab/UavNetwork-v0"


def mixed(env_id, mixture, **options):
    return split_id(resolve_section({"id": env_id, "Mixture": mixture, **options}, Path()), "env")


def test_keys_give_every_combination_and_a_spelled_out_mixture_stays_as_it_is():
    env_id, options = mixed(RADAR, {"noise": {"low": 0, "high": 2, "count": 3}, "scenario": {"horizon": [5, 100]}})
    cases = [(each.settings.noise, each.scenario.horizon) for each in make_evaluator(env_id, options).cases]
    assert cases == [(noise, horizon) for noise in (0, 1, 2) for horizon in (5, 100)]
    stored = {"id": env_id, **options}
    assert resolve_section(stored, Path()) == changed_env(stored, None) == stored
    assert "mixture" not in changed_env(stored, ["env.noise=3"])


def test_each_episode_draws_a_case_and_the_space_holds_them_all():
    env = make_env(*mixed(RADAR, [{"noise": 0}, {"env.noise": 1000}], threshold=1))
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    loud = [abs(env.reset()[0]).max() > 1 for _ in range(400)]
    assert np.mean(loud) == pytest.approx(0.5, abs=0.08)
    assert env.observation_space.high[0] > 1000 and hasattr(env.observation_space, "briefing")


def test_radars_with_other_pulses_share_no_briefing():
    radars = {"scenario.generate": [{"seed": seed, "states": 4} for seed in (0, 1)]}
    assert not hasattr(make_env(*mixed(RADAR, radars)).observation_space, "briefing")


class BySituation(Policy):
    def probabilities(self, observations, greedy=True):
        return np.eye(1125)[observations["situation"] * 37 % 1125]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "policy"),
    [
        ((RADAR, {"scenario.perturbation": [0, 1]}, {"threshold": 1}), FixedPolicy(np.eye(5)[2])),
        (
            (
                UAV,
                {"scenario.jammer1.behaviour": ["script", "sweep", "follow"]},
                {"scenario": {"jammer1": {"behaviour": "hop"}}},
            ),
            BySituation(),
        ),
    ],
)
def test_the_exact_score_of_a_mixture_agrees_with_played_episodes(env, policy):
    env_id, options = mixed(*env[:2], **env[2])
    played = Evaluator(env_id, options).score(policy)
    exact = make_evaluator(env_id, options).score(policy)["return"]
    assert exact == pytest.approx(played["return"], abs=3 * played["return_standard_error"])


@pytest.mark.parametrize(
    ("mixture", "message"),
    [
        ({"noise": 1}, "noise: should be a list of values"),
        ([], "should be keys with their values"),
        ({"nois": [1]}, "case 1: env: unknown key 'nois'"),
        ({"filter": [False, True]}, "case 2: filter must be the same"),
        ({"noise": list(range(20)), "scenario.horizon": list(range(1, 20))}, "380 cases; the limit is 256"),
        ({"scenario.change": [{"mission": 2, "noise": 1}]}, "changes at a given mission"),
        ({"scenario.generate": [{"seed": 0, "actions": 3}]}, "case 1: changes the observations or the actions"),
    ],
)
def test_a_bad_mixture_is_refused(mixture, message):
    with pytest.raises(InputError, match=message):
        make_env(*mixed(RADAR, mixture))
