import itertools

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.svm import SVC

from jamlab.envs import make_evaluator
from jamlab.envs.mode_decision import recogniser

ENV = "jamlab/ModeDecision-v0"


@pytest.mark.parametrize(("noise", "published"), [(0, 0.998), (0.75, 0.895), (1.5, 0.721)])
def test_recognition_matches_the_papers_table_7(noise, published):
    assert make_evaluator(ENV, {"noise": noise}).facts()["recognition_accuracy"] == pytest.approx(published, abs=0.02)


def test_the_threshold_trades_recognitions_for_accuracy():
    facts = make_evaluator(ENV, {"noise": 1.5, "threshold": 0.98}).facts()
    assert 0.5 < facts["recognitions_kept"] < 0.75
    assert facts["kept_accuracy"] > facts["recognition_accuracy"] + 0.07
    assert "kept_accuracy" not in make_evaluator(ENV, {"threshold": 1}).facts()


@given(states=st.integers(2, 9), seed=st.integers(0, 10**6), steepness=st.floats(0.1, 4))
def test_coupling_solves_the_constrained_least_squares_problem(states, seed, steepness):
    rng = np.random.default_rng(seed)
    pairs = list(itertools.combinations(range(states), 2))
    planes, pulse = steepness * rng.uniform(-1, 1, (len(pairs), 4)), rng.uniform(-1, 1, 3).astype(np.float32)
    # Minimise the sum over pairs of (r_ji p_i - r_ij p_j)², with the p summing to 1.
    residuals = np.zeros((len(pairs), states))
    for row, ((i, j), plane) in enumerate(zip(pairs, planes, strict=True)):
        wins = special.expit(plane[:-1] @ pulse + plane[-1])
        residuals[row, [i, j]] = 1 - wins, -wins
    system = np.block([[residuals.T @ residuals, np.ones((states, 1))], [np.ones(states), 0]])
    expected = np.linalg.solve(system, np.eye(states + 1)[-1])[:-1]
    np.testing.assert_allclose(recogniser.couple(planes, pulse, np.empty((states + 1, states))), expected, atol=1e-6)


def test_it_agrees_with_scikit_learns_own_five_class_machine():
    clean, noisy = (make_evaluator(ENV, {"noise": noise}).pulses for noise in (0, 0.75))
    machine = SVC(kernel="linear").fit(clean.quasi_random(512).reshape(-1, 5), np.repeat(range(5), 512))
    pulses = noisy.quasi_random(1024).reshape(-1, 5)
    assert (
        recogniser.recognise(recogniser.fit_recogniser(clean), pulses, 5, 0.0) == machine.predict(pulses)
    ).mean() > 0.95


def test_it_is_fitted_once_per_scenario_and_only_when_needed():
    scenario, before = {"generate": {"seed": 987, "states": 3}}, recogniser._fit.cache_info().misses
    envs = [gymnasium.make(ENV, scenario=scenario, noise=noise) for noise in (0, 1)]
    envs.append(gymnasium.make_vec(ENV, 8, scenario=scenario, threshold=0.5))
    assert recogniser._fit.cache_info().misses == before
    for env in envs:
        env.reset(seed=0)
    assert recogniser._fit.cache_info().misses == before + 1
