"""Late sight, the worst jammer and the game's value, against enumeration and against missions that are flown."""

import itertools
import pickle

import gymnasium
import numpy as np
import pytest
from scipy.optimize import linprog

from jamlab.envs import make_evaluator
from jamlab.envs.rollout import run_episodes
from jamlab.envs.uav_network.player import Player
from jamlab.envs.uav_network.scenario import Scenario
from jamlab.errors import InputError

ENV = "jamlab/UavNetwork-v0"
FIRST, SECOND, COST = (9.0, 9.7), (10.2, 10.9), 0.03


def evaluator_of(scenario):
    return make_evaluator(ENV, {"scenario": scenario})


def shipped(behaviour, first, second):
    pairs = (("jammer1", first), ("jammer2", second))
    return {name: {"behaviour": behaviour, "seen_after": late} for name, late in pairs}


def small(steps, late, second=SECOND, cells=(4, 6), motion="cost"):
    """The scenario, and each step's scores by pair of channels, read from scenarios with steady jammers."""
    scenario = {
        "target": {"cells_x": [4], "path_x": [4, 4.3, 3.8][:steps]},
        "relay": {"motion": motion, "cost": COST, "xi": [0.7, 1]},
        "grids": [{"relay_x": list(cells), "transmit": 2, "forward": len(second), "width": 1}],
    }
    scores = {}
    for pair in itertools.product(range(2), range(len(second))):
        steady = {
            "jammer1": {"script_ghz": [FIRST[pair[0]]] * steps},
            "jammer2": {"script_ghz": [second[pair[1]]] * steps},
        }
        scores[pair] = evaluator_of(scenario | steady).network.information.mean_score / steps
    for name, channels, after in zip(("jammer1", "jammer2"), (FIRST, second), late, strict=True):
        scenario[name] = {"behaviour": "hop", "channels_ghz": list(channels), "seen_after": after}
    return scenario, scores


def known(jammed, late):
    """Each jammer's channels that the radar has seen, when the last of `jammed` is the present pair."""
    return tuple(
        () if after == "never" else tuple(pair[which] for pair in jammed[: max(0, len(jammed) - after)])
        for which, after in enumerate(late)
    )


def plans(situations, choices):
    situations = list(dict.fromkeys(situations))
    return [dict(zip(situations, picks, strict=True)) for picks in itertools.product(choices, repeat=len(situations))]


@pytest.mark.parametrize(
    ("steps", "late", "second"),
    [(2, (late, 0), SECOND[:1]) for late in (0, 1, "never")]
    + [(1, late, SECOND) for late in ((0, 1), ("never", 0), (1, "never"))],
)
def test_value_and_optimum_match_the_matrix_of_all_pure_strategies(steps, late, second):
    scenario, scores = small(steps, late, second)
    actions, per_cell = range(4 * len(second)), 2 * len(second)
    runs = [run for length in range(1, steps + 1) for run in itertools.product(scores, repeat=length)]
    heard = [run for length in range(steps) for run in itertools.product(actions, repeat=length)]

    def payoff(radar, jammer):
        total, cell, sent, jammed = 0, 1, (), ()
        for step in range(steps):
            jammed += (jammer[sent],)
            sent += (radar[step, known(jammed, late)],)
            total += scores[jammed[-1]][step, sent[-1]] - COST / steps * abs(sent[-1] // per_cell - cell)
            cell = sent[-1] // per_cell
        return total

    radars, jammers = plans([(len(run) - 1, known(run, late)) for run in runs], actions), plans(heard, list(scores))
    matrix = np.array([[payoff(radar, jammer) for jammer in jammers] for radar in radars])
    # The jammers' programme: their mixture, and the least ceiling on every strategy of the radar.
    ones, rows = np.ones(len(jammers)), np.column_stack([matrix, -np.ones(len(radars))])
    value = linprog([*0 * ones, 1], rows, np.zeros(len(radars)), [[*ones, 0]], [1]).fun
    evaluator = evaluator_of(scenario)
    assert evaluator.game_value == pytest.approx(value, abs=1e-8)
    assert evaluator.baselines()["minimax"]["worst_case_return"] == pytest.approx(value, abs=1e-8)
    assert (value > matrix.min(axis=1).max() + 0.01) == (late != (0, 0))  # mixing pays just when something is hidden
    # Hopping is the even mixture of the jammers' strategies.
    assert evaluator.optimal_return() == pytest.approx(matrix.mean(axis=1).max(), abs=1e-12)


@pytest.mark.parametrize("motion", ["classes", "cost"])
@pytest.mark.parametrize("late", [(0, 0), (1, 1), (2, 0), ("never", 1)])
def test_worst_jammer_matches_a_search_over_whole_histories(late, motion):
    scenario, scores = small(3, late, cells=(2, 4, 6), motion=motion)
    evaluator, counts = evaluator_of(scenario), [1 if after == "never" else 2 for after in late]
    table = np.random.default_rng(0).dirichlet(np.full(12, 0.2), (3, *counts, 3, 3))  # with forbidden moves
    classes = [(0.7, (0, 1)), (0.3, (2,))] if motion == "classes" else [(1, (0, 1, 2))]
    price, memo = COST / 3 * (motion == "cost"), {}

    def value(cell, jammed, choose):
        if len(jammed) == 3:
            return 0
        if (key := (cell, jammed, choose)) not in memo:
            memo[key] = sum(
                chance * choose([reply(cell, (*jammed, pair), index, gaps, choose) for pair in scores])
                for index, (chance, gaps) in enumerate(classes)
            )
        return memo[key]

    def reply(cell, jammed, move_class, gaps, choose):
        step, sightings = len(jammed) - 1, [seen[-1] if seen else 0 for seen in known(jammed, late)]
        allowed, total = [x for x in range(3) if abs(x - cell) in gaps] or [0, 1, 2], 0
        for action, chance in enumerate(table[step, *sightings, cell, move_class]):
            _, to = min((abs(x - action // 4), x) for x in allowed)
            reward = scores[jammed[-1]][step, 4 * to + action % 4] - price * abs(to - cell)
            total += chance * (reward + value(to, jammed, choose))
        return total

    score = evaluator.score(Player(evaluator.network, lambda seen: table.reshape(-1, 3, 3, 12)[seen]))
    assert score["worst_case_return"] == pytest.approx(value(2, (), min), abs=1e-12)
    assert score["return"] == pytest.approx(value(2, (), np.mean), abs=1e-12)
    assert score["exploitability"] == pytest.approx(evaluator.game_value - score["worst_case_return"])


def test_shipped_game_matches_missions_that_are_flown():
    evaluator = evaluator_of(shipped("hop", 1, 1))
    minimax = evaluator.baseline_policies()["minimax"]
    assert minimax.worst_jammer.value == pytest.approx(evaluator.game_value, abs=1e-9)
    assert evaluator.optimal.worst_jammer.value < 0.5 * evaluator.game_value
    for player in (minimax, evaluator.optimal):
        returns = player.play_worst_jammer(600, seed=0)
        assert returns.mean() == pytest.approx(player.worst_jammer.value, abs=4 * returns.std() / 600**0.5)
    # A fixed choice of frequencies is met head on.
    for row in evaluator.describe(evaluator.optimal):
        assert abs(float(row["worst jammer, GHz"].split()[0]) - row["transmit_ghz"]) < 0.21


@pytest.mark.parametrize(
    ("behaviour", "late", "bound"),
    [("hop", 2, False), ("sweep", 1, False), ("sweep", 2, True), ("follow", 1, True), ("sweep", "never", True)],
)
def test_the_radar_sees_the_frequency_that_late(behaviour, late, bound):
    scenario = {"jammer1": {"behaviour": behaviour, "seen_after": late, "delay": 2}}
    evaluator = evaluator_of(scenario)
    envs = gymnasium.make_vec(ENV, 500, scenario=scenario, observe_mask=False)
    network, random, (observations, _) = evaluator.network, np.random.default_rng(0), envs.reset(seed=0)
    used = []
    for step in range(10):
        assert envs.observation_space.contains(observations)
        used.append(network.jammer_ghz(envs._state.situation)[0])
        sighting = observations["situation"] - step * network.sightings
        if late == "never" or step < late:
            assert not sighting.any()
        else:
            assert np.array_equal(network.sighted_ghz[0][step, sighting], used[step - late])
        observations, *_ = envs.step(random.integers(1125, size=500))

    table = random.integers(1125, size=(10 * network.sightings, 5, 3))
    player = Player(network, lambda seen: table[seen])
    assert evaluator.optimum_is_upper_bound == bound
    for tested in [player] if bound else [player, evaluator.optimal]:
        played = run_episodes(envs, tested, seed=1).summary()
        assert tested.expected_return == pytest.approx(played["return"], abs=4 * played["return_standard_error"])


def test_a_moved_policy_keeps_its_eyes_against_the_worst_jammer():
    scripted, hopping = evaluator_of({}), evaluator_of(shipped("hop", 0, 0))
    watchful = scripted.score(scripted.adapt(hopping.optimal, hopping.options))
    assert watchful["exploitability"] == pytest.approx(0, abs=1e-3)
    assert scripted.score(scripted.optimal)["exploitability"] > 0.5  # it knows only the step


def test_a_game_over_the_limit_is_left_out_with_its_reason(capsys):
    evaluator = evaluator_of({"jammer1": {"seen_after": 8}})
    assert "worst_case_return" not in evaluator.score(evaluator.optimal)
    assert "minimax" not in evaluator.baseline_policies()
    assert "the limit is 200,000" in capsys.readouterr().err
    with pytest.raises(InputError, match="seen_after"):
        evaluator_of(shipped("hop", 3, 3))


@pytest.mark.parametrize("given", [-1, 9, 1.5, None, True, "late"])
def test_a_bad_lateness_is_refused(given):
    with pytest.raises(InputError, match=r"jammer1\.seen_after"):
        evaluator_of({"jammer1": {"seen_after": given}})


def test_scenarios_from_before_the_key_are_unchanged():
    scenario = Scenario.parse({"jammer2": {"seen_after": " Never"}})
    dumped = scenario.model_dump()
    assert ("seen_after" in dumped["jammer1"], dumped["jammer2"]["seen_after"]) == (False, "never")
    del vars(scenario.jammer1)["seen_after"]
    assert pickle.loads(pickle.dumps(scenario)).jammer1.seen_after == 0
