import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.sac import SACConfig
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


def test_priorities_that_change_under_even_draws_count_afterwards_and_in_a_copy(churned):
    buffer, priorities = churned
    buffer.priority_exponent = 0.0
    rows, _ = buffer.sample_rows(20, 0.4)
    buffer.take_td_errors(errors := np.random.default_rng(2).normal(0, 3, (2, 20)))
    priorities |= dict(zip(rows[:, 0].astype(int), np.abs(errors).mean(axis=0), strict=True))
    buffer.add_rows(numbered_rows(70, 1))
    priorities[70] = buffer.greatest_priority
    del priorities[40]
    (copy := ADPERBuffer(30)).set_state(buffer.get_state())
    for each in (buffer, copy):
        each.priority_exponent = 0.8
        assert frequency_p_value(each, priorities, 0.8) > 0.001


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


def episode(steps, first=0, **options):
    """Step t has the action [t / 8, 0.5] and the reward t, and leads to a matrix full of t + 1."""
    times = range(first, first + steps)
    return SingleAgentEpisode(
        observations=[{"image": np.full((2, 3), t, np.uint8)} for t in range(first, first + steps + 1)],
        actions=[np.array([t / 8, 0.5], np.float32) for t in times],
        rewards=[float(t) for t in times],
        infos=[{"time": t} for t in range(first, first + steps + 1)],
        extra_model_outputs={"logp": [-float(t) for t in times]},
        len_lookback_buffer=0,
        t_started=first,
        **options,
    )


def by_start(sample):
    return {
        each.t_started: (
            [(step["image"].dtype, step["image"].tolist()) for step in each.get_observations()],
            each.get_actions(0).tolist(),
            each.get_rewards(0),
            each.get_infos(),
            each.is_terminated,
            {name: each.get_extra_model_outputs(name, 0) for name in ("logp", "n_step", "weights")},
        )
        for each in sample
    }


@pytest.mark.parametrize("n_step", [1, 3])
def test_episodes_come_back_as_from_rllibs_own_buffer(n_step):
    samples = []
    for buffer in (ADPERBuffer(20, seed=0), PrioritizedEpisodeReplayBuffer(20)):
        buffer.rng = np.random.default_rng(0)
        buffer.add(episode(3, id_="a"))
        buffer.add([episode(4, first=3, id_="a", terminated=True)])
        extras = {"include_infos": True, "include_extra_model_outputs": True}
        samples.append(by_start(buffer.sample(200, n_step=n_step, gamma=0.5, beta=0.4, **extras)))
        assert (len(buffer), buffer.get_num_episodes(), buffer.get_sampled_timesteps()) == (7, 1, 200)
        metrics = buffer.get_metrics()
        assert [metrics[f"num_env_steps_{name}"].peek() for name in ("added", "sampled")] == [7, 200]
    ours, theirs = samples
    assert len(theirs) == 8 - n_step and {start: ours[start] for start in theirs} == theirs
    assert ours[6][2:5:2] == (6, True) and ours[6][-1]["n_step"] == 1  # RLlib never draws an episode's last steps


def test_a_weight_is_the_first_priority_and_old_episodes_go():
    buffer = ADPERBuffer(6, alpha=1, seed=0)
    buffer.add(episode(4, id_="old"))
    buffer.add(episode(3, id_="light"), weight=1)
    buffer.add(episode(3, first=10, id_="heavy"), weight=9)
    assert list(buffer.store.episodes) == ["light", "heavy"]
    copy = ADPERBuffer(6, alpha=1)
    copy.set_state(buffer.get_state())
    rewards = [[each.get_rewards(0) for each in source.sample(1000)] for source in (buffer, copy)]
    assert rewards[0] == rewards[1] and np.mean(np.array(rewards[0]) >= 10) == pytest.approx(0.9, abs=0.03)
    with pytest.raises(ValueError, match="NaN"):
        buffer.update_priorities(np.full(1000, np.nan))


@pytest.mark.parametrize(("config", "env"), [(DQNConfig, "CartPole-v1"), (SACConfig, "Pendulum-v1")])
def test_it_drops_into_rllibs_own_algorithms(config, env, ray_session):
    replay = {"type": ADPERBuffer, "capacity": 100, "alpha": {"start": 0.8, "updates": 20}, "beta": 0.4}
    config = config().environment(env).rl_module(model_config={"fcnet_hiddens": [8]})
    config.training(replay_buffer_config=replay, n_step=2, num_steps_sampled_before_learning_starts=10)
    config.training(train_batch_size_per_learner=8).env_runners(rollout_fragment_length=2)
    algorithm = config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=20).build_algo()
    result, buffer = algorithm.train(), algorithm.local_replay_buffer
    algorithm.stop()
    assert type(buffer) is ADPERBuffer and buffer.priority_updates == 6
    assert buffer.priority_exponent == pytest.approx(0.8 * (1 - 6 / 20))
    assert len(set(buffer.priorities.values[:20])) > 5
    assert 0.8 > result["replay_buffer"]["priority_exponent"] > buffer.priority_exponent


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
