"""Following a radar whose tables may change: one model in use, and a challenger that has seen only recent missions.

Each mission is predicted by both before either learns from it. The log of the ratio of their likelihoods is summed.
Below 0 the challenger starts again, and above `ALARM` it takes over: the cumulative sum test of Page, "Continuous
Inspection Schemes" (1954). While the model in use is right, a challenger gets that far with a chance of `exp(-ALARM)`
at most.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.belief.posterior import Posterior
from jamlab.algorithms.belief.smoothing import log_evidence, smooth
from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.filter import RadarModel
from jamlab.envs.mode_decision.qmdp import qmdp_values

# These were chosen on perturbations of 0.5 of the paper's radar, with seeds from 100.
ALARM = 4.0
# A challenger's prior, in imagined moves per table row: those that follow the model, and those to any neighbour
KEPT_MOVES = 9.0
RANDOM_MOVES = 9.0
# Standard errors that are added to each action's value after a change, and the missions in which that halves
OPTIMISM = 2.5
HALVING_MISSIONS = 7
SWEEPS = 2  # rounds of expectation-maximisation after each mission
REFITTED_MISSIONS = 30  # older ones keep their counts, so that a mission's cost stops growing


class Mission(NamedTuple):
    """The first arguments of `smooth`."""

    likelihoods: NDArray[np.float64]
    actions: NDArray[np.int64]
    events: NDArray[np.int64]


class Model:
    """Dirichlet counts of moves and starts: those it was given, and those expected in the missions since."""

    def __init__(self, moves: NDArray[np.float64], starts: NDArray[np.float64]) -> None:
        self.moves = moves
        self.starts = starts
        self._settled = moves, starts  # the counts that are no longer refitted
        self._missions: deque[Mission] = deque()

    def mean(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The tables and the start."""
        return self.moves / self.moves.sum(axis=2, keepdims=True), self.starts / self.starts.sum()

    def learn(self, mission: Mission) -> None:
        """Add a mission, and refit the recent ones."""
        self._missions.append(mission)
        if len(self._missions) > REFITTED_MISSIONS:
            self._settled = self._counts_with(self._missions.popleft())
        columns = zip(*self._missions, strict=True)
        recent = Mission._make(np.concatenate(column) for column in columns)
        for _ in range(SWEEPS):
            self.moves, self.starts = self._counts_with(recent)

    def _counts_with(self, steps: Mission) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        moves, starts, _ = smooth(*steps, *self.mean(), len(steps.events))
        settled_moves, settled_starts = self._settled
        return settled_moves + moves, settled_starts + starts


class ChangeTracker:
    """Holds the `model` in use and its challenger. `changes` counts the changes that it has noticed."""

    def __init__(self, saved: Posterior) -> None:
        prior = saved.prior_moves()
        self._prior_starts = saved.prior_weight / len(saved.starts)
        self._random_moves = prior / prior.sum(axis=1, keepdims=True)
        self.model = Model(prior + saved.moves, self._prior_starts + saved.starts)
        self.changes = 0
        self._missions_since = 0  # the last change
        self._challenge()

    def learn(self, mission: Mission) -> None:
        """Test the challenger on a mission, and then let both models learn from it."""
        self._lead += log_evidence(*mission, *self._challenger.mean()) - log_evidence(*mission, *self.model.mean())
        if self._lead > ALARM:
            self.model = self._challenger
            self.changes += 1
            self._missions_since = 0
        else:
            self._missions_since += 1
        self.model.learn(mission)
        if 0 < self._lead <= ALARM:
            self._challenger.learn(mission)
        else:
            self._challenge()

    def action_values(self, briefing: Briefing) -> NDArray[np.float64]:
        """As `qmdp_values`. Training has explored the radar as it was; after a change, optimism explores it again."""
        tables, start = self.model.mean()
        values = qmdp_values(briefing, RadarModel(tables, start, (), np.zeros(0)))
        if not self.changes:
            return values
        outcomes = briefing.process_rewards + values.max(axis=0)  # by state and next state
        outcomes[-1, -1] = briefing.process_rewards[-1, -1] + briefing.failure_reward
        deviations = outcomes - (tables * outcomes).sum(axis=2, keepdims=True)
        variances = (tables * deviations**2).sum(axis=2)
        standard_errors = np.sqrt(variances / (self.model.moves.sum(axis=2) + 1))  # of a mean under a Dirichlet
        optimism = OPTIMISM * 0.5 ** (self._missions_since / HALVING_MISSIONS)
        return values + optimism * standard_errors

    def _challenge(self) -> None:
        """Start a new challenger: the model in use, held loosely."""
        tables, start = self.model.mean()
        moves = RANDOM_MOVES * self._random_moves + KEPT_MOVES * tables
        starts = self._prior_starts + KEPT_MOVES * start
        self._challenger = Model(moves, starts)
        self._lead = 0.0
