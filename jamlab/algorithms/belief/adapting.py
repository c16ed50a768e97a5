"""`adapt: true`: a saved policy that goes on learning from the pulses, actions and endings of its missions."""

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
        self._lengths, self._running = np.zeros(episodes, np.int64), np.ones(episodes, bool)
        self._failed = np.zeros(episodes, bool)

    def act(self, observations: Any, rng: np.random.Generator | None = None, greedy: bool = True) -> NDArray[np.int64]:
        events = np.full(len(self._running), SURVIVED if self._pulses else STARTED)
        pulses, own = np.array(observations, np.float32, order="C"), self.filter
        if len(pulses) != len(events):
            raise ValueError("give one pulse description per mission")
        models = (self._tables, self._starts, self._noise_priors, own.constants[3:])
        _update_each(self._running, own.beliefs, own.noise_weights, pulses, self._taken[-1], events, *models)
        self._lengths += self._running
        self._pulses.append(pulses)
        self._taken.append(np.einsum("ras,rs->ra", self._values, own.beliefs).argmax(axis=1))
        return self._taken[-1].copy()

    def ended(self, terminated: Any, truncated: Any = False) -> None:
        self._failed |= self._running & terminated & (self._lengths < self.briefing.horizon)
        self._running &= ~np.logical_or(terminated, truncated)

    def changes_noticed(self) -> list[int]:
        """For each run, how often it has taken the radar's tables to have changed."""
        return [tracker.changes for tracker in self._trackers or ()]

    def source(self) -> str:
        raise InputError("a policy with `adapt` cannot be exported, since the file would not go on learning")

    def _start_runs(self, runs: int) -> None:
        self._trackers = [ChangeTracker(self.posterior) for _ in range(runs)]
        self.filter = Filter(self.briefing, self.model, runs)
        self._tables, self._starts, self._noise_priors, self._values = (
            np.repeat(each[None], runs, axis=0) for each in (*self.filter.constants[:3], self.action_values)
        )

    def _learn(self, run: int) -> None:
        assert self._trackers
        model, tracker, length = self.model, self._trackers[run], self._lengths[run]
        weights = self.filter.noise_weights[run]
        self._noise_priors[run] = NOISE_TRUST * weights + (1 - NOISE_TRUST) / len(weights)
        level = int(weights.argmax())
        noise = (model.noise_levels + model.common_levels)[level]
        # A failure shows the last state, so the pulse that came with it is not needed.
        seen = np.array([*(each[run] for each in self._pulses[:length]), np.zeros_like(self._pulses[0][run])])
        scale = "state" if level < len(model.noise_levels) else "common"
        actions = np.array([each[run] for each in self._taken[: length + 1]])
        events = np.array([STARTED, *[SURVIVED] * (length - 1), FAILED])
        columns = state_likelihoods(self.briefing, seen, noise, scale), actions, events
        tracker.learn(Mission._make(each[: length + self._failed[run]] for each in columns))
        self._tables[run], self._starts[run] = tracker.model.mean()
        self._values[run] = tracker.action_values(self.briefing)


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
        update_beliefs(*(seen + (tables[row], starts[row], noise_priors[row]) + shared))  # noqa: RUF005
