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
    """The counts leave out the prior, which `prior_weight` gives. A kind of noise is `state` or `common`."""

    moves: NDArray[np.float64]  # expected counts by action, state and next state
    starts: NDArray[np.float64]
    noise: float
    prior_weight: float
    noise_scale: str = "state"  # the kind of `noise`
    assumed_scale: str = "state"  # the kinds that are thought possible

    @classmethod
    def blank(cls, briefing: Briefing, prior_weight: float, assumed_scale: str = "either") -> Self:
        """The posterior before any step."""
        states = len(briefing.states)
        return cls(
            moves=np.zeros((len(briefing.actions), states, states)),
            starts=np.zeros(states),
            noise=1.0,
            prior_weight=prior_weight,
            noise_scale="state" if assumed_scale == "either" else assumed_scale,
            assumed_scale=assumed_scale,
        )

    def mean(self) -> RadarModel:
        """The expected tables and start, and noise levels among which the learned one has most of the prior."""
        starts = self.starts + self.prior_weight / len(self.starts)
        state_levels, common_levels = levels_of(self.assumed_scale, NOISE_LEVELS)
        count = len(state_levels) + len(common_levels)
        others = np.full(count, (1 - NOISE_TRUST) / count)
        # The learned level stands between the two kinds, so its place is the same for either.
        noise_prior = np.insert(others, len(state_levels), NOISE_TRUST)
        if self.noise_scale == "state":
            state_levels = (*state_levels, self.noise)
        else:
            common_levels = (self.noise, *common_levels)
        tables = _normalised(self._weights(1.0))
        return RadarModel(tables, _normalised(starts), state_levels, noise_prior, None, common_levels)

    def draw_transitions(self, posterior_weight: float, rng: np.random.Generator) -> NDArray[np.float64]:
        """Moves are inferred, not seen, so their counts overstate what is known. A weight below 1 allows for that."""
        draws = rng.gamma(self._weights(posterior_weight))  # normalised gamma draws are a Dirichlet draw
        return _normalised(draws + np.finfo(float).tiny)

    def prior_moves(self) -> NDArray[np.float64]:
        """Imagined moves, by state and next state."""
        return self.prior_weight * np.where(neighbours(len(self.starts)), 1.0, JUMP_WEIGHT)

    def _weights(self, posterior_weight: float) -> NDArray[np.float64]:
        return self.prior_moves() + posterior_weight * self.moves


def _normalised(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    return weights / weights.sum(axis=-1, keepdims=True)
