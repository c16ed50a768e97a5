"""What the agent has learned about the radar: a Dirichlet distribution per table row, and a noise level."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.filter import JUMP_WEIGHT, RadarModel
from jamlab.envs.mode_decision.likelihood import NOISE_LEVELS
from jamlab.envs.mode_decision.scenario import neighbours

NOISE_TRUST = 0.9  # the prior share of the learned noise level; the rest lets a mission find another


@dataclass(frozen=True, eq=False)
class Posterior:
    moves: NDArray[np.float64]  # expected counts by action, state and next state
    starts: NDArray[np.float64]
    noise: float
    prior_weight: float

    @classmethod
    def blank(cls, briefing: Briefing, prior_weight: float) -> Self:
        states = len(briefing.states)
        return cls(np.zeros((len(briefing.actions), states, states)), np.zeros(states), 1.0, prior_weight)

    def mean(self) -> RadarModel:
        starts = self.starts + self.prior_weight / len(self.starts)
        noise_prior = np.append(np.full(len(NOISE_LEVELS), (1 - NOISE_TRUST) / len(NOISE_LEVELS)), NOISE_TRUST)
        return RadarModel(_rows(self._weights(1.0)), _rows(starts), (*NOISE_LEVELS, self.noise), noise_prior)

    def draw_transitions(self, posterior_weight: float, rng: np.random.Generator) -> NDArray[np.float64]:
        """Moves are inferred, not seen, so their counts overstate what is known. A weight below 1 allows for that."""
        return _rows(rng.gamma(self._weights(posterior_weight)) + np.finfo(float).tiny)

    def _weights(self, posterior_weight: float) -> NDArray[np.float64]:
        prior = self.prior_weight * np.where(neighbours(len(self.starts)), 1.0, JUMP_WEIGHT)
        return prior + posterior_weight * self.moves


def _rows(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    return weights / weights.sum(axis=-1, keepdims=True)
