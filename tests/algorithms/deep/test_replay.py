import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer
from scipy import stats

from jamlab.algorithms import ADPERBuffer
from jamlab.algorithms.deep.priorities import Priorities


def numbered_rows(first, count):
    return np.repeat(np.arange(first, first + count, dtype=np.float32)[:, None], 5, axis=1)


def frequency_p_value(buffer, priorities, exponent):
    """Chi-squared test of drawn transitions against priority ** exponent, by the number that each row holds."""
    rows, _ = buffer.sample_rows(200_000, 0.0)
    numbers = sorted(priorities)
    assert set(np.unique(rows[:, 0])) <= set(numbers)
    counts = [(rows[:, 0] == number).sum() for number in numbers]
    expected = np.array([priorities[number] for number in numbers]) ** exponent
    return stats.chisquare(counts, len(rows) * expected / expected.sum()).pvalue


@pytest.fixture
def churned():
    """A buffer whose entries got their priorities under different exponents, and that has evicted some."""
    buffer, rng, priorities, greatest = ADPERBuffer(30, alpha=1.0, seed=0), np.random.default_rng(1), {}, 1.0
    for first in range(0, 70, 7):
        buffer.add_rows(numbered_rows(first, 7))
        priorities |= dict.fromkeys(range(first, first + 7), greatest)
        buffer.priority_exponent -= 0.09
        rows, _ = buffer.sample_rows(12, 0.4)
        errors = np.exp(rng.uniform(-4, 2, 12))
        buffer.update_priorities(errors)
        priorities |= dict(zip(rows[:, 0].astype(int), errors, strict=True))
        greatest = max(greatest, errors.max())
    return buffer, {number: priorities[number] for number in range(40, 70)}


@pytest.mark.parametrize("exponent", [0.0, 0.25, 0.6, 1.0, 1.3])
def test_frequencies_follow_the_current_exponent_for_old_and_new_entries(churned, exponent):
    buffer, priorities = churned
    buffer.priority_exponent = exponent
    assert frequency_p_value(buffer, priorities, exponent) > 0.001
    assert frequency_p_value(buffer, priorities, exponent + 0.03) < 1e-6  # the test can tell


def test_weights_are_equation_18_of_the_probabilities_in_use(churned):
    buffer, priorities = churned
    buffer.priority_exponent = 0.7
    rows, weights = buffer.sample_rows(64, 0.5)
    chances = np.array([priorities[n] for n in rows[:, 0].astype(int)]) ** 0.7 / sum(
        p**0.7 for p in priorities.values()
    )
    expected = (1 / (30 * chances)) ** 0.5
    np.testing.assert_allclose(weights, expected / expected.max(), rtol=1e-4)


def test_state_restores_the_same_draws(churned):
    buffer, _ = churned
    copy = ADPERBuffer(30)
    copy.set_state(buffer.get_state())
    for each in (buffer, copy):
        each.add_rows(numbered_rows(70, 3))
    np.testing.assert_array_equal(buffer.sample_rows(50, 1)[0], copy.sample_rows(50, 1)[0])


def test_adding_more_than_the_capacity_keeps_the_newest():
    buffer = ADPERBuffer(8, seed=0)
    buffer.add_rows(numbered_rows(0, 21))
    assert set(buffer.sample_rows(500, 0)[0][:, 0]) == set(range(13, 21))


def test_speaks_rllibs_episodes():
    buffer = ADPERBuffer(10, seed=0)
    assert isinstance(buffer, PrioritizedEpisodeReplayBuffer)
    observations = list(np.arange(3, dtype=np.float32)[:, None])
    buffer.add(
        SingleAgentEpisode(
            observations=observations, actions=[1, 0], rewards=[5, 6], terminated=True, len_lookback_buffer=0
        )
    )
    steps = {
        (*np.ravel(each.get_observations()), *each.get_actions(), *each.get_rewards(), each.is_terminated)
        for each in buffer.sample(40)
    }
    assert steps == {(0, 1, 1, 5, False), (1, 2, 0, 6, True)}
    with pytest.raises(ValueError, match="NaN"):
        buffer.update_priorities(np.full(40, np.nan))


@given(st.lists(st.tuples(st.integers(0, 11), st.floats(0, 1e30)), min_size=1, max_size=80))
def test_members_stay_sorted_by_power_of_two(changes):
    priorities = Priorities(12)
    for slot, value in changes:
        priorities.set(np.array([min(slot, len(priorities))]), np.array([value]))
    members = priorities.members[: len(priorities)]
    assert sorted(members) == list(range(len(priorities)))
    assert (priorities.places[members] == np.arange(len(members))).all()
    powers = np.frexp(priorities.values[members])[1] + 29
    assert (np.repeat(np.arange(64), np.diff(priorities.starts)) == powers).all()
