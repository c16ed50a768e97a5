"""Missions against the radar, on arrays. The single and the vector environment both run this.

In one step the radar moves by the table of the chosen action and emits a pulse, the recogniser reads that pulse, and
the move is rewarded. All random numbers are drawn in NumPy, and a compiled loop does the rest. `FilteredMissions`
and `ChangingMissions` build on the plain `Missions`.

Checkpoints hold these objects as pickles, so their attributes keep their names and layouts.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.filter import FAILED, STARTED, SURVIVED, Filter, RadarModel
from jamlab.envs.mode_decision.pulses import Pulses
from jamlab.envs.mode_decision.recogniser import DISCARDED, fit_recogniser, recognise
from jamlab.envs.mode_decision.scenario import ModeDecisionOptions

_STATE, _RECOGNISED, _STEP = range(3)  # the rows of `Missions._status`, which has a column for each mission
# The columns of a mission's draws for one step: two uniform numbers, then those of `Pulses.draw_offsets`
_MOVE_DRAW, _DROP_DRAW, _FIRST_OFFSET = range(3)
_ROWS_PER_DRAW = 256  # a call to the generator costs more than a step, so lone missions draw ahead


class Outcome(NamedTuple):
    """What one step brought, with an entry for each mission."""

    observations: NDArray[np.float32]
    rewards: NDArray[np.float64]  # from recognised states, or expected under the belief
    true_rewards: NDArray[np.float64]
    ended: NDArray[np.bool_]
    succeeded: NDArray[np.bool_]
    states: NDArray[np.int64]
    recognised: NDArray[np.int64]


class Missions:
    """`count` missions side by side."""

    def __init__(self, options: ModeDecisionOptions, count: int) -> None:
        self.pulses = Pulses(options.scenario, options.noise)
        self._options = options
        self._count = count
        self._status = np.zeros((3, count), np.int64)
        self._rng: np.random.Generator | None = None
        self._draws = np.empty((0, count, 0))
        self._next_draw = 0

    @functools.cached_property
    def _model(self) -> tuple[Any, ...]:
        """The last arguments of `_advance`.

        They are built at the first step: an environment made only for its spaces need not fit the recogniser.
        """
        scenario = self._options.scenario
        discards_all = self._options.threshold == 1
        planes = np.empty((0, 0)) if discards_all else fit_recogniser(Pulses(scenario, 0.0))
        return (
            scenario.transition_table().cumsum(axis=2),
            scenario.start_distribution().cumsum(),
            scenario.process_rewards(),
            self.pulses.centres,
            self.pulses.half_widths,
            planes,
            self._options.threshold or 0.0,
            scenario.dropped_pulses,
            scenario.rewards.success,
            scenario.rewards.failure,
            scenario.horizon,
        )

    def advance(self, actions: NDArray[np.int64], restart: NDArray[np.bool_], rng: np.random.Generator) -> Outcome:
        """One step. Missions marked in `restart` ignore their action and begin anew, without reward."""
        seeded_again = rng is not self._rng
        if seeded_again or self._next_draw == len(self._draws):
            self._draw_ahead(rng)
        draws = self._draws[self._next_draw]
        self._next_draw += 1
        return Outcome(*_advance(self._status, actions, restart, draws, *self._model))

    def _draw_ahead(self, rng: np.random.Generator) -> None:
        steps = max(1, _ROWS_PER_DRAW // self._count)
        rows = steps * self._count
        uniforms = rng.random((rows, _FIRST_OFFSET))
        offsets = self.pulses.draw_offsets(rows, rng)
        self._draws = np.hstack([uniforms, offsets]).reshape(steps, self._count, -1)
        self._next_draw = 0
        self._rng = rng


class FilteredMissions(Missions):
    """The same missions, seen through the filter: beliefs for pulses, and expected rewards."""

    def __init__(self, options: ModeDecisionOptions, count: int) -> None:
        super().__init__(options, count)
        self._briefing = Briefing.of(options.scenario)

    @functools.cached_property
    def filter(self) -> Filter:
        """A filter that is told nothing of the true tables or the noise level."""
        model = RadarModel.generic(self._briefing, self._options.filter_noise_scale)
        return Filter(self._briefing, model, self._count)

    def advance(self, actions: NDArray[np.int64], restart: NDArray[np.bool_], rng: np.random.Generator) -> Outcome:
        """One step, with the belief as its observation."""
        outcome = super().advance(actions, restart, rng)
        failed = outcome.ended & ~outcome.succeeded
        events = np.where(failed, FAILED, SURVIVED)
        events[restart] = STARTED
        rewards = self.filter.update(outcome.observations, actions, events)
        # Equation 4. How a mission ends is no secret, so this part is not an expectation.
        rewards[failed] += self._briefing.failure_reward
        rewards[outcome.succeeded] += self._briefing.success_reward
        return outcome._replace(observations=self.filter.beliefs.astype(np.float32), rewards=rewards)


class ChangingMissions:
    """Each row counts its own missions, and flies those from `mission` on against the changed radar."""

    def __init__(self, before: Missions, after: Missions, mission: int, count: int) -> None:
        self._before = before
        self._after = after
        self._mission = mission
        self._numbers = np.zeros(count, np.int64)  # of each row's present mission, from 1
        self._rng = np.random.default_rng(0)  # never drawn from: the first generator given differs from it

    def advance(self, actions: NDArray[np.int64], restart: NDArray[np.bool_], rng: np.random.Generator) -> Outcome:
        """One step, each row against the radar that its mission meets."""
        if rng is not self._rng:  # seeded again
            self._numbers[:] = 0
            self._rng = rng
        self._numbers += restart
        changed = self._numbers >= self._mission
        if changed.all():
            return self._after.advance(actions, restart, rng)
        if not changed.any():
            return self._before.advance(actions, restart, rng)
        # A row changes sides only as it restarts, so what the other side did with it does not matter.
        outcome = self._before.advance(actions, restart, rng)
        changed_outcome = self._after.advance(actions, restart, rng)
        for name in Outcome._fields:
            getattr(outcome, name)[changed] = getattr(changed_outcome, name)[changed]
        return outcome


@numba.njit(cache=True)
def _advance(
    status: NDArray[np.int64],
    actions: NDArray[np.int64],
    restart: NDArray[np.bool_],
    draws: NDArray[np.float64],
    cumulative_transitions: NDArray[np.float64],
    cumulative_start: NDArray[np.float64],
    process_rewards: NDArray[np.float64],
    centres: NDArray[np.float64],
    half_widths: NDArray[np.float64],
    planes: NDArray[np.float64],
    threshold: float,
    dropped_share: float,
    success_reward: float,
    failure_reward: float,
    horizon: int,
) -> tuple[Any, ...]:
    """Move every mission on by a step, in `status`, and return the fields of an `Outcome`."""
    count = status.shape[1]
    state_count, parameters = centres.shape
    last_state = state_count - 1
    first_common_noise = _FIRST_OFFSET + parameters
    has_common_noise = draws.shape[1] > first_common_noise
    if len(actions) != count:
        raise ValueError("give one action per environment")

    states = np.zeros(count, np.int64)
    observations = np.zeros((count, parameters), np.float32)
    for row in range(count):
        # The radar moves by Tables 1 to 5.
        if restart[row]:
            cumulative = cumulative_start
        elif 0 <= actions[row] < len(cumulative_transitions):
            cumulative = cumulative_transitions[actions[row], status[_STATE, row]]
        else:
            raise ValueError("the action is outside the action space")
        state = 0
        while state < last_state and cumulative[state] <= draws[row, _MOVE_DRAW]:
            state += 1
        states[row] = state

        if draws[row, _DROP_DRAW] < dropped_share:
            continue  # a dropped pulse is all zeros
        # Equations 2 and 3: the noisy offset is mapped to the state's range, which is normalised already.
        for column in range(parameters):
            value = centres[state, column] + half_widths[state, column] * draws[row, _FIRST_OFFSET + column]
            if has_common_noise:
                value += draws[row, first_common_noise + column]
            observations[row, column] = value

    recognised = recognise(planes, observations, state_count, threshold)
    rewards = np.zeros(count)
    true_rewards = np.zeros(count)
    ended = np.zeros(count, np.bool_)
    succeeded = np.zeros(count, np.bool_)
    for row in range(count):
        if draws[row, _DROP_DRAW] < dropped_share:
            recognised[row] = DISCARDED
        state_before = status[_STATE, row]
        recognised_before = status[_RECOGNISED, row]
        status[_STATE, row] = states[row]
        status[_RECOGNISED, row] = recognised[row]
        if restart[row]:
            status[_STEP, row] = 0
            continue
        status[_STEP, row] += 1

        # Equation 4: the reward for the result
        result_reward = 0.0
        if state_before == last_state and states[row] == last_state:
            ended[row] = True
            result_reward = failure_reward
        elif status[_STEP, row] >= horizon:
            ended[row] = True
            succeeded[row] = True
            result_reward = success_reward

        # Equations 5 and 6: the process reward of the true move
        true_rewards[row] = result_reward + process_rewards[state_before, states[row]]
        # Equations 7 and 8: that of the recognised move, or none if either recognition was discarded
        rewards[row] = result_reward
        if recognised_before != DISCARDED and recognised[row] != DISCARDED:
            rewards[row] += process_rewards[recognised_before, recognised[row]]
    return observations, rewards, true_rewards, ended, succeeded, states, recognised
