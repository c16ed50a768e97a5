"""What the agent has learned about the radar: a Dirichlet distribution per table row, and a noise level."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.filter import JUMP_WEIGHT, RadarModel
from jamlab.envs.mode_decision.likelihood import NOISE_LEVELS, levels_of
from jamlab.envs.mode_decision.scenario import neighbours

NOISE_TRUST = 0.9  # the prior share of the learned noise level; the rest lets a mission find another


@dataclass(frozen=True, eq=False)
class Posterior:
    moves: NDArray[np.float64]  # expected counts by action, state and next state
    starts: NDArray[np.float64]
    noise: float
    prior_weight: float
    noise_scale: str = "state"  # the kind of `noise`
    assumed_scale: str = "state"  # the kinds that are thought possible

    @classmethod
    def blank(cls, briefing: Briefing, prior_weight: float, assumed_scale: str = "either") -> Self:
        states = len(briefing.states)
        moves, scale = np.zeros((len(briefing.actions), states, states)), assumed_scale.replace("either", "state")
        return cls(moves, np.zeros(states), 1.0, prior_weight, scale, assumed_scale)

    def mean(self) -> RadarModel:
        starts = self.starts + self.prior_weight / len(self.starts)
        own, common = levels_of(self.assumed_scale, NOISE_LEVELS)
        others = np.full(len(own + common), (1 - NOISE_TRUST) / len(own + common))
        noise_prior = np.insert(others, len(own), NOISE_TRUST)  # the learned level stands between the two kinds
        own, common = ((*own, self.noise), common) if self.noise_scale == "state" else (own, (self.noise, *common))
        return RadarModel(_rows(self._weights(1.0)), _rows(starts), own, noise_prior, None, common)

    def draw_transitions(self, posterior_weight: float, rng: np.random.Generator) -> NDArray[np.float64]:
        """Moves are inferred, not seen, so their counts overstate what is known. A weight below 1 allows for that."""
        return _rows(rng.gamma(self._weights(posterior_weight)) + np.finfo(float).tiny)

    def prior_moves(self) -> NDArray[np.float64]:
        """Imagined moves, by state and next state."""
        return self.prior_weight * np.where(neighbours(len(self.starts)), 1.0, JUMP_WEIGHT)

    def _weights(self, posterior_weight: float) -> NDArray[np.float64]:
        return self.prior_moves() + posterior_weight * self.moves


def _rows(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    return weights / weights.sum(axis=-1, keepdims=True)
