"""The compiled updates, against plain references."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jamlab.algorithms.tabular.acting import Transitions
from jamlab.algorithms.tabular.factored import RESIDUAL_VARIANCE, WEIGHT_VARIANCE, AdditiveModel, RewardScale
from jamlab.algorithms.tabular.indexing import TableShape
from jamlab.algorithms.tabular.q_table import QTable, corrected_rules, paper_rules, plain_rules
from jamlab.algorithms.tabular.settings import DGQLSettings, FactoredQSettings, QLearningSettings
from jamlab.errors import InputError, RunError

RULES = {"corrected": corrected_rules, "paper": paper_rules, "plain": plain_rules}


def small_table(kind, per_cell=3, motion="classes", **settings):
    grid = {"relay_x": [2, 4, 6, 8, 10], "transmit": per_cell, "forward": 1, "width": 1}
    scenario = {"grids": [grid], "target": {"cells_x": [6]}, "relay": {"motion": motion}}
    env = gymnasium.make("jamlab/UavNetwork-v0", scenario=scenario).unwrapped
    shape = TableShape.of(env.observation_space, env.action_space, share_rows=True)
    moves = env.network.rules
    return QTable(np.zeros((shape.rows, shape.actions)), shape, RULES[kind](moves), DGQLSettings(**settings)), moves


@given(st.sampled_from(list(RULES)), st.integers(1, 9), st.sampled_from(["classes", "cost"]), st.integers(0, 1000))
def test_update_equals_a_plain_loop(kind, per_cell, motion, seed):
    table, moves = small_table(kind, per_cell, motion, learning_rate=0.5, gamma=0.8)
    rng, count, classes = np.random.default_rng(seed), 300, len(moves.class_probabilities)
    rows, next_rows = rng.integers(3, size=(2, count))
    cells, drawn, next_drawn = rng.integers(5, size=count), *rng.integers(classes, size=(2, count))
    actions, rewards, ended = rng.integers(5 * per_cell, size=count), rng.normal(size=count), rng.random(count) < 0.2
    reached = actions // per_cell
    batch = Transitions(
        rows, cells * classes + drawn, actions, rewards, next_rows, reached * classes + next_drawn, ended
    )
    table.update(batch)

    q = np.zeros_like(table.values)
    for i in range(count):
        following, cell = q[next_rows[i]], reached[i]
        open_actions = moves.allowed[cell].repeat(per_cell, axis=1)
        after_cost = following - moves.cost[cell].repeat(per_cell)
        future = {
            "paper": following.max(),
            "plain": following[open_actions[next_drawn[i]]].max(),
            "corrected": moves.class_probabilities @ [after_cost[mask].max() for mask in open_actions],
        }[kind]
        reward = rewards[i] + (0 if kind == "plain" else moves.cost[cells[i], cell])
        q[rows[i], actions[i]] += 0.5 * (reward + (0 if ended[i] else 0.8 * future) - q[rows[i], actions[i]])
    assert table.values == pytest.approx(q)
    assert table.actor.best_values == pytest.approx(q.reshape(10, 5, -1).max(axis=2))
    assert np.take_along_axis(q, table.actor.best_actions, axis=1) == pytest.approx(table.actor.best_values)


def test_default_learning_rate_averages_noisy_rewards():
    table, _ = small_table("corrected")
    rewards, zeros = np.random.default_rng(0).normal(1, 1, 500), np.zeros(500, np.int64)
    table.update(Transitions(zeros, zeros, zeros, rewards, zeros, zeros, zeros == 0))
    assert table.values[0, 0] == pytest.approx(rewards.mean())


@pytest.mark.parametrize(("kind", "cells"), [("corrected", [0, 4]), ("paper", [0, 1, 2, 3, 4])])
def test_exploration_is_uniform_and_only_the_corrected_form_keeps_to_the_class(kind, cells):
    table, _ = small_table(kind, exploit_probability=0.75)
    two_cells_from_the_middle = np.full(40_000, 2 * 3 + 1)
    actions = table.actor.act(np.zeros(40_000, np.int64), two_cells_from_the_middle, np.random.default_rng(0))
    expected = np.isin(np.arange(15) // 3, cells) * 0.25 / (3 * len(cells))
    expected[table.actor.best_actions[0, 0]] += 0.75
    counts = np.bincount(actions, minlength=15)
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], 40_000 * expected[expected > 0]).pvalue > 0.001


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.01, 2.0]))
def test_additive_model_equals_a_dense_gaussian_process(seed, noise):
    rng = np.random.default_rng(seed)
    terms = list(np.indices((3, 2, 4)).reshape(3, -1))
    visits, rewards, scale = rng.integers(3, size=24), rng.normal(size=24), RewardScale(0.3, 1.7, noise)
    means, doubts = AdditiveModel(terms).estimate(visits, rewards, scale)

    prior = 1.7 * (WEIGHT_VARIANCE * sum(np.equal.outer(t, t) for t in terms) + RESIDUAL_VARIANCE * np.eye(24))
    tried = visits > 0
    gain = prior[:, tried] @ np.linalg.inv(prior[np.ix_(tried, tried)] + np.diag(noise / visits[tried]))
    assert means == pytest.approx(0.3 + gain @ (rewards[tried] - 0.3), abs=1e-8)
    assert doubts**2 == pytest.approx(np.diag(prior - gain @ prior[tried]), abs=1e-8)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(5, start=-2),
        spaces.MultiDiscrete([2, 3], start=[1, -1]),
        spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2, start=7)]),
        spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(4)),
    ],
)
def test_each_observation_has_its_own_row(space):
    shape = TableShape.of(space, spaces.Discrete(2), share_rows=True)
    rows, contexts = shape.indexer.locate(gymnasium.vector.utils.batch_space(space, 500).sample())
    assert set(rows) == set(range(shape.rows))
    assert not contexts.any()


@pytest.mark.parametrize("observation", [-1, 5])
def test_an_observation_outside_its_space_never_reaches_the_table(observation):
    shape = TableShape.of(spaces.Discrete(5), spaces.Discrete(2), share_rows=True)
    with pytest.raises(RunError, match="outside the observation space"):
        shape.indexer.locate(np.array([0, observation]))


@pytest.mark.parametrize(
    ("settings", "observations", "actions", "message"),
    [
        (DGQLSettings(), spaces.Box(0, 1), spaces.Discrete(2), "observations made of whole numbers"),
        (QLearningSettings(), spaces.Discrete(2), spaces.Box(0, 1), "discrete actions"),
        (FactoredQSettings(), spaces.Discrete(2), spaces.Discrete(2), "action structure"),
        (QLearningSettings(), spaces.MultiDiscrete([1000] * 3), spaces.Discrete(4), "1,000,000,000 rows .* 256,000 MB"),
    ],
)
def test_unfit_spaces_are_refused(settings, observations, actions, message):
    with pytest.raises(InputError, match=message):
        settings.check_spaces(observations, actions)
