import itertools

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jamlab.envs import make_evaluator
from jamlab.envs.policy import FixedPolicy
from jamlab.envs.rollout import run_episodes
from jamlab.envs.uav_network import baselines
from jamlab.envs.uav_network.player import Player
from jamlab.errors import InputError

ENV = "jamlab/UavNetwork-v0"
BEHAVIOURS = ("script", "hop", "sweep", "follow")


def evaluator_of(task="ranging", actions=None, **scenario):
    return make_evaluator(ENV, {"task": task, "actions": actions, "scenario": scenario})


@pytest.mark.parametrize(
    ("task", "optimum", "with_cost", "shares", "width", "gain_at_8575"),
    [
        ("ranging", 0.969, 0.982, {"random": 0.52, "default-scan": 0.44, "sir-only": 1.0}, 20.4, 0.016),
        ("localisation", 0.977, 0.980, {"random": 0.54, "default-scan": 0.37, "sir-only": 0.85}, 4.9, 0.007),
    ],
)
def test_reference_values_under_the_calibrated_gain_law(task, optimum, with_cost, shares, width, gain_at_8575):
    evaluator = evaluator_of(task, gain_exponent=0.25)
    best = evaluator.optimal_return()
    assert best == pytest.approx(optimum, abs=5e-4)
    assert evaluator.optimal.choose.value == pytest.approx(best)  # backward induction and forward propagation agree
    policies = evaluator.baseline_policies()
    assert {name: policies[name].expected_return / best for name in shares} == pytest.approx(shares, abs=0.005)
    assert evaluator.facts()["optimal_usual_width_deg"] == pytest.approx(width, abs=0.05)
    costly = evaluator_of(task, gain_exponent=0.25, relay={"motion": "cost"})
    assert costly.optimal_return() == pytest.approx(with_cost, abs=5e-4)
    assert evaluator_of(task, 8575, gain_exponent=0.25).optimal_return() / best - 1 == pytest.approx(
        gain_at_8575, abs=5e-4
    )


def short_scenario(behaviour, delay, motion, xi):
    return {
        "target": {"cells_x": [4], "path_x": [4, 5, 4]},
        "jammer1": {"behaviour": behaviour, "delay": delay, "script_ghz": [9, 9.8, 9], "channels_ghz": [9, 9.8]},
        "jammer2": {"script_ghz": [10.6, 10.6, 10.6]},
        "relay": {"motion": motion, "xi": sorted(xi), "limit": 1, "cost": 0.1},
        "grids": [{"relay_x": [2, 4, 6, 10], "transmit": 2, "forward": 1, "width": 1}],
    }


def best_by_search(scenario, score_against):
    """Expectimax over whole histories, with the rules written out again: no states, tables of moves or machines."""
    jammer, relay = scenario["jammer1"], scenario["relay"]

    def frequencies(sent, jammed):
        step = len(sent)
        if jammer["behaviour"] == "hop" or (jammer["behaviour"] == "sweep" and step == 0):
            return [9, 9.8]
        if jammer["behaviour"] == "sweep":
            return [9.8 if jammed[-1] == 9 else 9]
        heard = jammer["behaviour"] == "follow" and step >= jammer["delay"]
        return [sent[step - jammer["delay"]] if heard else jammer["script_ghz"][step]]

    def moves(cell):
        near, two, far = ([x for x in range(4) if abs(x - cell) in gaps] for gaps in ((0, 1), (2,), (3,)))
        low, high = relay["xi"]
        return [(1, near)] if relay["motion"] == "cost" else [(low, near), (high - low, two), (1 - high, far or two)]

    def value(cell, sent, jammed):
        if len(sent) == 3:
            return 0
        price = relay["cost"] if relay["motion"] == "cost" else 0
        total, possible = 0, frequencies(sent, jammed)
        for frequency, (chance, cells) in itertools.product(possible, moves(cell)):
            total += (chance / len(possible)) * max(
                (score_against[frequency][len(sent), 2 * x + level] - price * abs(x - cell)) / 3
                + value(x, (*sent, carrier), (*jammed, frequency))
                for x in cells
                for level, carrier in enumerate((9, 9.8))
            )
        return total

    return value(2, (), ())


@given(
    st.sampled_from(BEHAVIOURS),
    st.integers(1, 2),
    st.sampled_from(["classes", "cost"]),
    st.tuples(st.floats(0, 1), st.floats(0, 1)),
    st.sampled_from(["ranging", "localisation"]),
)
def test_optimum_matches_brute_force_on_a_short_horizon(behaviour, delay, motion, xi, task):
    scenario = short_scenario(behaviour, delay, motion, xi)
    steady = {ghz: evaluator_of(task, **scenario | {"jammer1": {"script_ghz": [ghz] * 3}}) for ghz in (9, 9.8)}
    expected = best_by_search(
        scenario, {ghz: evaluator.network.information.mean_score for ghz, evaluator in steady.items()}
    )
    assert evaluator_of(task, **scenario).optimal_return() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("task", ["ranging", "localisation"])
def test_calibrated_optimum_matches_brute_force_over_three_steps(task):
    evaluator = evaluator_of(
        task,
        gain_exponent=0.25,
        target={"path_x": [2, 4, 6]},
        jammer1={"script_ghz": [9.4, 9.0, 9.8]},
        jammer2={"script_ghz": [10.6, 11.0, 10.2]},
    )
    best = evaluator.network.information.mean_score.reshape(3, 5, -1).max(axis=2) / 3

    def value(step, cell):
        if step == 3:
            return 0
        near, two, far = ([x for x in range(5) if abs(x - cell) in gaps] for gaps in ((0, 1), (2,), (3, 4)))
        classes = ((0.6, near), (0.35, two), (0.05, far or two))
        return sum(chance * max(best[step, x] + value(step + 1, x) for x in cells) for chance, cells in classes)

    assert evaluator.optimal_return() == pytest.approx(value(0, 2), abs=1e-12)


@pytest.mark.parametrize(
    "scenario",
    [
        {},
        {"relay": {"motion": "cost"}, "jammer1": {"behaviour": "hop"}, "jammer2": {"behaviour": "follow"}},
        {"fluctuation": "swerling1", "jammer1": {"behaviour": "follow", "delay": 2}},
        {"fluctuation": "swerling3", "jammer1": {"behaviour": "sweep"}, "jammer2": {"behaviour": "hop"}},
    ],
)
def test_exact_scores_match_simulation(scenario):
    evaluator = evaluator_of("localisation", **scenario)
    envs = gymnasium.make_vec(ENV, 1500, task="localisation", scenario=scenario, observe_mask=False)
    for policy in (evaluator.optimal, FixedPolicy(np.random.default_rng(0).dirichlet(np.full(1125, 0.05)))):
        simulated = run_episodes(envs, policy, seed=1).summary()
        assert evaluator.score(policy, final=False)["return"] == pytest.approx(
            simulated["return"], abs=4 * simulated["return_standard_error"]
        )


@given(st.integers(0, 1000), st.sampled_from(BEHAVIOURS))
def test_no_change_to_the_optimal_policy_beats_it(seed, behaviour):
    evaluator = evaluator_of(jammer1={"behaviour": behaviour})
    random, actions = np.random.default_rng(seed), evaluator.optimal.choose.actions
    cells = random.integers(5, size=actions.shape)  # forbidden cells among them
    changed = np.where(random.random(actions.shape) < 0.1, cells * 225 + actions % 225, actions)
    assert Player(evaluator.network, lambda state: changed[state]).expected_return <= evaluator.optimal_return() + 1e-12


def test_jammers_cost_the_optimum_a_fifth_although_it_dodges_them():
    silent = evaluator_of(jammer1={"power_db": -150}, jammer2={"power_db": -150})
    assert (evaluator_of().optimal_return(), silent.optimal_return()) == pytest.approx((0.890, 1.109), abs=5e-4)


def test_move_shares_come_from_the_draw():
    optimal = evaluator_of().optimal
    assert optimal.move_shares == pytest.approx([0.6, 0.36, 0.04], abs=0.01)
    assert baselines.default_scan(optimal.network).move_shares == pytest.approx([1, 0, 0])


@pytest.mark.parametrize("task", ["ranging", "localisation"])
def test_trials_match_missions_flown_at_that_level(task):
    evaluator, threshold, level = evaluator_of(task), 40.0, -15
    scenario = {"fluctuation": "swerling1", "radar": {"echo_db": 25 + level}}
    envs = gymnasium.make_vec(ENV, 2000, task=task, scenario=scenario, observe_mask=False)
    observations, _ = envs.reset(seed=0)
    successes = []
    for _ in range(10):
        observations, *_, info = envs.step(evaluator.optimal.act(observations))
        successes.append(info["information"] > threshold)
    low, middle, high = evaluator.trials(evaluator.optimal, [-80, level, 60], 100_000, seed=0, threshold=threshold)
    assert 0.01 < np.mean(successes) < 0.99
    assert middle / 100_000 == pytest.approx(np.mean(successes), abs=0.012)
    assert (low, high) == (0, 100_000)
    with pytest.raises(InputError, match="threshold"):
        evaluator.trials(evaluator.optimal, [0], 10, seed=0, threshold=0)


def test_a_policy_can_face_other_jammers():
    scripted, hopping = evaluator_of(), evaluator_of(jammer1={"behaviour": "hop"})
    blind = hopping.score(hopping.adapt(scripted.optimal, scripted.options))["return"]
    assert blind < 0.9 * hopping.optimal_return()
    # Every scripted frequency is among the hopper's channels, so a policy that watches the hopper loses nothing.
    watchful = scripted.score(scripted.adapt(hopping.optimal, hopping.options))["return"]
    assert watchful == pytest.approx(scripted.optimal_return(), abs=1e-3)
    with pytest.raises(InputError, match="action set"):
        evaluator_of(actions=1680).adapt(scripted.optimal, scripted.options)


def test_description_gives_each_step_its_likeliest_action():
    evaluator = evaluator_of()
    rows = evaluator.describe(evaluator.optimal)
    assert [row["aim_x"] for row in rows] == [2, 4, 6, 8, 10, 8, 6, 6, 4, 2]
    assert np.mean([row["score"] for row in rows]) == pytest.approx(evaluator.optimal_return())
