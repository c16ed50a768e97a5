"""`adapt: true`: a saved policy that goes on learning from the pulses, actions and endings of its missions.

Each run has a `ChangeTracker`, and with it tables and action values of its own. They stay fixed during a mission, whose
steps are only noted. The next `begin()` hands those steps to the tracker.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.belief.changes import ChangeTracker, Mission
from jamlab.algorithms.belief.estimator import state_likelihoods
from jamlab.algorithms.belief.policy import BeliefPolicy
from jamlab.algorithms.belief.posterior import NOISE_TRUST
from jamlab.envs.mode_decision.filter import FAILED, STARTED, SURVIVED, Filter, update_beliefs
from jamlab.errors import InputError

_LEARNED_CONSTANTS = 3  # a filter's first constants are its tables, its start and its prior of the noise


class AdaptingPolicy(BeliefPolicy):
    """Each `begin()` learns from the mission before. The first mission of a run is flown as `BeliefPolicy` flies it.

    Missions side by side belong to separate runs, which learn nothing from each other.
    """

    kind = "adapting-belief"
    learns = True
    _trackers: list[ChangeTracker] | None = None
    _lengths: NDArray[np.int64]  # of each run's last mission

    def begin_run(self, seed: int = 0) -> None:
        self._trackers = None

    def frozen(self) -> BeliefPolicy:
        return BeliefPolicy(self.briefing, self.posterior)

    def begin(self, episodes: int = 1) -> None:
        if self._trackers is None or len(self._trackers) != episodes:
            self._start_runs(episodes)
        else:
            for run in np.flatnonzero(self._lengths).tolist():
                self._learn(run)
        self._pulses: list[NDArray[np.float32]] = []
        self._taken = [np.zeros(episodes, np.int64)]  # the action that led to each pulse
        self._lengths = np.zeros(episodes, np.int64)
        self._running = np.ones(episodes, bool)
        self._failed = np.zeros(episodes, bool)

    def act(self, observations: Any, rng: np.random.Generator | None = None, greedy: bool = True) -> NDArray[np.int64]:
        events = np.full(len(self._running), SURVIVED if self._pulses else STARTED)
        pulses = np.array(observations, np.float32, order="C")
        if len(pulses) != len(events):
            raise ValueError("give one pulse description per mission")
        _update_each(
            self._running,
            self.filter.beliefs,
            self.filter.noise_weights,
            pulses,
            self._taken[-1],
            events,
            self._tables,
            self._starts,
            self._noise_priors,
            self.filter.constants[_LEARNED_CONSTANTS:],
        )
        self._lengths += self._running
        self._pulses.append(pulses)
        # By run, action and state
        actions = np.einsum("ras,rs->ra", self._values, self.filter.beliefs).argmax(axis=1)
        self._taken.append(actions)
        return actions.copy()

    def ended(self, terminated: Any, truncated: Any = False) -> None:
        self._failed |= self._running & terminated & (self._lengths < self.briefing.horizon)
        self._running &= ~np.logical_or(terminated, truncated)

    def changes_noticed(self) -> list[int]:
        """For each run, how often it has taken the radar's tables to have changed."""
        return [tracker.changes for tracker in self._trackers or ()]

    def source(self) -> str:
        raise InputError("a policy with `adapt` cannot be exported, since the file would not go on learning")

    def _start_runs(self, runs: int) -> None:
        def for_each_run(array: NDArray[np.float64]) -> NDArray[np.float64]:
            return np.repeat(array[None], runs, axis=0)

        self._trackers = [ChangeTracker(self.posterior) for _ in range(runs)]
        self.filter = Filter(self.briefing, self.model, runs)
        tables, start, noise_prior = self.filter.constants[:_LEARNED_CONSTANTS]
        self._tables = for_each_run(tables)
        self._starts = for_each_run(start)
        self._noise_priors = for_each_run(noise_prior)
        self._values = for_each_run(self.action_values)

    def _learn(self, run: int) -> None:
        assert self._trackers
        weights = self.filter.noise_weights[run]
        self._noise_priors[run] = NOISE_TRUST * weights + (1 - NOISE_TRUST) / len(weights)
        tracker = self._trackers[run]
        tracker.learn(self._last_mission(run, noise_level=int(weights.argmax())))
        self._tables[run], self._starts[run] = tracker.model.mean()
        self._values[run] = tracker.action_values(self.briefing)

    def _last_mission(self, run: int, noise_level: int) -> Mission:
        length = self._lengths[run]
        pulses = [step[run] for step in self._pulses[:length]]
        # The row of a failure. That shows the last state, so the pulse that came with it is not needed.
        pulses.append(np.zeros_like(pulses[0]))
        actions = np.array([step[run] for step in self._taken[: length + 1]])
        events = np.full(length + 1, SURVIVED)
        events[0] = STARTED
        events[-1] = FAILED

        noise = (self.model.noise_levels + self.model.common_levels)[noise_level]
        scale = "state" if noise_level < len(self.model.noise_levels) else "common"
        likelihoods = state_likelihoods(self.briefing, np.array(pulses), noise, scale)
        rows = length + 1 if self._failed[run] else length
        return Mission(likelihoods[:rows], actions[:rows], events[:rows])


@numba.njit(cache=True)
def _update_each(
    running: NDArray[np.bool_],
    beliefs: NDArray[np.float64],
    noise_weights: NDArray[np.float64],
    pulses: NDArray[np.float32],
    actions: NDArray[np.int64],
    events: NDArray[np.int64],
    tables: NDArray[np.float64],
    starts: NDArray[np.float64],
    noise_priors: NDArray[np.float64],
    shared: tuple[Any, ...],
) -> None:
    """`update_beliefs` with a model for each row."""
    for row in np.flatnonzero(running):
        one = slice(row, row + 1)
        seen = beliefs[one], noise_weights[one], pulses[one], actions[one], events[one]
        model = tables[row], starts[row], noise_priors[row]
        update_beliefs(*(seen + model + shared))  # numba takes one starred argument only
