"""Missions against the radar, on arrays. The single and the vector environment both run this."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.filter import FAILED, STARTED, SURVIVED, Filter, RadarModel
from jamlab.envs.mode_decision.pulses import Pulses
from jamlab.envs.mode_decision.recogniser import DISCARDED, fit_recogniser, recognise
from jamlab.envs.mode_decision.scenario import ModeDecisionOptions

_STATE, _RECOGNISED, _STEP = range(3)
_ROWS_PER_DRAW = 256  # a call to the generator costs more than a step, so lone missions draw ahead


class Outcome(NamedTuple):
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
        self._options, self._count = options, count
        self._status = np.zeros((3, count), np.int64)
        self._rng: np.random.Generator | None = None
        self._draws = np.empty((0, count, 0))
        self._next_draw = 0

    @functools.cached_property
    def _model(self) -> tuple[Any, ...]:
        """Built at the first step: an environment made only for its spaces need not fit the recogniser."""
        scenario = self._options.scenario
        return (
            scenario.transition_table().cumsum(axis=2),
            scenario.start_distribution().cumsum(),
            scenario.process_rewards(),
            self.pulses.centres,
            self.pulses.half_widths,
            np.empty((0, 0)) if self._options.threshold == 1 else fit_recogniser(Pulses(scenario, 0.0)),
            self._options.threshold or 0.0,
            scenario.dropped_pulses,
            scenario.rewards.success,
            scenario.rewards.failure,
            scenario.horizon,
        )

    def advance(self, actions: NDArray[np.int64], restart: NDArray[np.bool_], rng: np.random.Generator) -> Outcome:
        """One step. Missions marked in `restart` ignore their action and begin anew, without reward."""
        if rng is not self._rng or self._next_draw == len(self._draws):
            steps = max(1, _ROWS_PER_DRAW // self._count)
            rows = steps * self._count
            draws = np.hstack([rng.random((rows, 2)), self.pulses.draw_offsets(rows, rng)])
            self._rng, self._draws, self._next_draw = rng, draws.reshape(steps, self._count, -1), 0
        self._next_draw += 1
        return Outcome(*_advance(self._status, actions, restart, self._draws[self._next_draw - 1], *self._model))


class FilteredMissions(Missions):
    """The same missions, seen through the filter: beliefs for pulses, and expected rewards."""

    def __init__(self, options: ModeDecisionOptions, count: int) -> None:
        super().__init__(options, count)
        self._briefing = Briefing.of(options.scenario)

    @functools.cached_property
    def filter(self) -> Filter:
        return Filter(self._briefing, RadarModel.generic(self._briefing, self._options.filter_noise_scale), self._count)

    def advance(self, actions: NDArray[np.int64], restart: NDArray[np.bool_], rng: np.random.Generator) -> Outcome:
        outcome = super().advance(actions, restart, rng)
        failed = outcome.ended & ~outcome.succeeded
        events = np.where(restart, STARTED, np.where(failed, FAILED, SURVIVED))
        rewards = self.filter.update(outcome.observations, actions, events)
        rewards += self._briefing.failure_reward * failed + self._briefing.success_reward * outcome.succeeded
        return outcome._replace(observations=self.filter.beliefs.astype(np.float32), rewards=rewards)


class ChangingMissions:
    """Each row counts its own missions, and flies those from `mission` on against the changed radar."""

    def __init__(self, before: Missions, after: Missions, mission: int, count: int) -> None:
        self._before, self._after, self._mission = before, after, mission
        self._numbers, self._rng = np.zeros(count, np.int64), np.random.default_rng(0)

    def advance(self, actions: NDArray[np.int64], restart: NDArray[np.bool_], rng: np.random.Generator) -> Outcome:
        if rng is not self._rng:  # seeded again
            self._numbers[:], self._rng = 0, rng
        self._numbers += restart
        late = self._numbers >= self._mission
        if late.all() or not late.any():
            return (self._after if late[0] else self._before).advance(actions, restart, rng)
        # A row changes sides only as it restarts, so what the other side did with it does not matter.
        outcome, changed = (each.advance(actions, restart, rng) for each in (self._before, self._after))
        pairs: Iterable[tuple[Any, Any]] = zip(outcome, changed, strict=True)
        for column, other in pairs:
            column[late] = other[late]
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
    count, last = status.shape[1], len(centres) - 1
    parameters = centres.shape[1]
    common_noise = draws.shape[1] > 2 + parameters
    if len(actions) != count:
        raise ValueError("give one action per environment")
    states = np.zeros(count, np.int64)
    observations = np.zeros((count, parameters), np.float32)
    for row in range(count):
        if restart[row]:
            cumulative = cumulative_start
        elif 0 <= actions[row] < len(cumulative_transitions):
            cumulative = cumulative_transitions[actions[row], status[_STATE, row]]
        else:
            raise ValueError("the action is outside the action space")
        state = 0
        while state < last and cumulative[state] <= draws[row, 0]:
            state += 1
        states[row] = state
        if draws[row, 1] >= dropped_share:
            for column in range(parameters):
                value = centres[state, column] + half_widths[state, column] * draws[row, 2 + column]
                observations[row, column] = value + draws[row, 2 + parameters + column] if common_noise else value

    recognised = recognise(planes, observations, last + 1, threshold)
    rewards, true_rewards = np.zeros(count), np.zeros(count)
    ended, succeeded = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    for row in range(count):
        if draws[row, 1] < dropped_share:
            recognised[row] = DISCARDED
        status[_STEP, row] = 0 if restart[row] else status[_STEP, row] + 1
        if not restart[row]:
            failed = status[_STATE, row] == last and states[row] == last
            succeeded[row] = not failed and status[_STEP, row] >= horizon
            ended[row] = failed or succeeded[row]
            rewards[row] = failed * failure_reward + succeeded[row] * success_reward
            true_rewards[row] = rewards[row] + process_rewards[status[_STATE, row], states[row]]
            if status[_RECOGNISED, row] != DISCARDED and recognised[row] != DISCARDED:
                rewards[row] += process_rewards[status[_RECOGNISED, row], recognised[row]]
        status[_STATE, row], status[_RECOGNISED, row] = states[row], recognised[row]
    return observations, rewards, true_rewards, ended, succeeded, states, recognised
