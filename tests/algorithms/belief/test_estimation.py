import itertools
import pickle

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jamlab.algorithms.belief.estimator import Estimator
from jamlab.algorithms.belief.explorer import Explorer
from jamlab.algorithms.belief.posterior import Posterior
from jamlab.algorithms.belief.settings import BeliefSettings
from jamlab.algorithms.belief.smoothing import TIMED_OUT, smooth
from jamlab.envs.mode_decision.filter import FAILED, STARTED, SURVIVED

ENV = "jamlab/ModeDecision-v0"


@given(seed=st.integers(0, 10**6), ending=st.sampled_from([SURVIVED, FAILED, TIMED_OUT]))
def test_smoothing_matches_a_sum_over_all_paths(seed, ending):
    rng, events = np.random.default_rng(seed), np.array([STARTED, SURVIVED, SURVIVED, ending, STARTED, SURVIVED])
    transitions, start = rng.dirichlet(np.full(3, 2), (2, 3)), rng.dirichlet(np.full(3, 2))
    likelihoods, actions = rng.uniform(0.1, 1, (6, 3)), rng.integers(2, size=6)
    moves, starts, marginals, total = np.zeros((2, 3, 3)), np.zeros(3), np.zeros((6, 3)), 0.0
    for path in itertools.product(range(3), repeat=6):
        weight = likelihoods[range(6), path].prod() * start[path[0]] * start[path[4]]
        steps = [(step, (actions[step], path[step - 1], path[step])) for step in (1, 2, 3, 5)]
        for step, move in steps:
            weight *= transitions[move] * (
                events[step] == TIMED_OUT or (move[1:] == (2, 2)) == (events[step] == FAILED)
            )
        for _, move in steps:
            moves[move] += weight
        np.add.at(starts, [path[0], path[4]], weight)
        marginals[range(6), path] += weight
        total += weight
    context = marginals / likelihoods
    expected = moves / total, starts / total, context / context.sum(axis=1, keepdims=True)
    for found, value in zip(smooth(likelihoods, actions, events, transitions, start, 6), expected, strict=True):
        np.testing.assert_allclose(found, value, atol=1e-6)


def explore(steps, memory=10_000, **options):
    """Draws that ignore the data, so that every action is tried in every state."""
    env, rng = gymnasium.make(ENV, **options), np.random.default_rng(0)
    briefing = env.observation_space.briefing
    estimator, posterior = Estimator(briefing, BeliefSettings(memory=memory)), Posterior.blank(briefing, 0.5)
    explorer, starts = Explorer(briefing, 0), 0
    for _ in range(steps // 50):
        explorer.redraw(posterior, 0.0, rng)
        flown, _ = explorer.fly(env, 50)
        estimator.add(0, flown)
        posterior, starts = estimator.improve(posterior), starts + (flown.events == STARTED).sum()
    return posterior, estimator, starts


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "memory"), [(0, 10_000), (1.5, 10_000), (1.5, 2000)])
def test_tables_start_and_noise_are_recovered_from_noisy_missions(noise, memory):
    posterior, _, _ = explore(15_000, memory, noise=noise, scenario={"start": "track and search"})
    truth = gymnasium.make(ENV).unwrapped.options.scenario.transition_table()
    errors = abs(posterior.mean().transitions - truth).sum(axis=2) / 2
    assert np.average(errors, weights=posterior.moves.sum(axis=2)) < 0.05
    assert posterior.mean().start[2] > 0.9
    assert posterior.noise == pytest.approx(noise, rel=0.07)


@pytest.mark.parametrize("scale", ["state", "common"])
def test_the_kind_of_noise_is_found_without_being_told(scale):
    posterior, _, _ = explore(600, noise=1, scenario={"noise_scale": scale})
    assert (posterior.noise_scale, posterior.noise) == (scale, pytest.approx(1, rel=0.1))


def test_moves_past_the_neighbours_can_be_learned():
    cycle = np.roll(np.eye(5), 2, axis=1).tolist()
    posterior, _, _ = explore(1000, noise=0.5, scenario={"transitions": {"a": cycle, "b": cycle}})
    np.testing.assert_allclose(posterior.moves.sum(axis=0) / 200, cycle, atol=0.1)


def test_forgetting_counts_every_step_once_and_keeps_memory_flat():
    (_, early, _), (posterior, late, starts) = (explore(steps, 200, noise=1.5) for steps in (500, 4000))
    assert (posterior.moves.sum(), posterior.starts.sum()) == pytest.approx((4000, starts), rel=1e-6)
    assert len(pickle.dumps(late)) < 2 * len(pickle.dumps(early))


def test_draws_follow_the_dirichlet_law():
    moves = np.zeros((1, 3, 3))
    moves[0, 1] = 30, 10, 0
    posterior, rng = Posterior(moves, np.zeros(3), 1.0, 1.0), np.random.default_rng(0)
    rows = np.array([posterior.draw_transitions(0.5, rng)[0, 1] for _ in range(4000)])
    mean = np.array([16, 6, 1]) / 23
    np.testing.assert_allclose(rows.mean(axis=0), mean, atol=0.01)
    np.testing.assert_allclose(rows.var(axis=0), mean * (1 - mean) / 24, rtol=0.15)
