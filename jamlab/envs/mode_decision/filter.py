"""A Bayes filter over the radar's state, which works out the level and the kind of the noise as a mission goes."""

from dataclasses import dataclass
from typing import Any, Self

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.briefing import Briefing
from jamlab.envs.mode_decision.likelihood import NOISE_LEVELS, levels_of, pulse_model, weigh_pulse
from jamlab.envs.mode_decision.scenario import neighbours

# What came with a pulse. SURVIVED rules out two steps in a row in the last state, and FAILED rules out all else.
STARTED, SURVIVED, FAILED = range(3)

JUMP_WEIGHT = 1e-3  # of a move past the neighbours, beside 1 for each of the others
NOISE_DOUBT = 1e-4  # the share of the noise prior mixed in at each step, so that no level is ever ruled out
LEAST_CHANCE = 1e-12  # of any state before its pulse is weighed


@dataclass(frozen=True, eq=False)
class RadarModel:
    """What a filter takes the radar to be."""

    transitions: NDArray[np.float64]  # by action, state and next state
    start: NDArray[np.float64]
    noise_levels: tuple[float, ...]
    noise_prior: NDArray[np.float64]  # over `noise_levels`, then `common_levels`
    noise_freedom: float | None = None
    common_levels: tuple[float, ...] = ()  # of noise that has one size in all states

    @classmethod
    def generic(cls, briefing: Briefing, noise_scale: str = "either") -> Self:
        """Any start, any noise, and a move to a neighbour or none, whatever the action."""
        states = len(briefing.states)
        moves = np.where(neighbours(states), 1.0, JUMP_WEIGHT)
        transitions = np.tile(moves / moves.sum(axis=1, keepdims=True), (len(briefing.actions), 1, 1))
        own, common = levels_of(noise_scale, NOISE_LEVELS)
        return cls(transitions, np.full(states, 1 / states), own, np.ones(len(own + common)), None, common)


class Filter:
    """Beliefs for `count` missions side by side. A mission learns from its own pulses alone.

    The state and the noise level each have their own distribution, and each is updated with the other averaged
    out. With one noise level that is the exact filter.
    """

    def __init__(self, briefing: Briefing, model: RadarModel, count: int) -> None:
        self._briefing = briefing
        self.beliefs = np.tile(model.start, (count, 1))
        self.noise_weights = np.tile(model.noise_prior / model.noise_prior.sum(), (count, 1))
        self.use(model)

    def use(self, model: RadarModel) -> None:
        """Go on under another model with as many noise levels."""
        self._noise_levels = model.noise_levels + model.common_levels
        self.constants = (
            model.transitions,
            model.start,
            model.noise_prior / model.noise_prior.sum(),
            self._briefing.process_rewards,
            *pulse_model(self._briefing, model.noise_levels, model.noise_freedom, model.common_levels),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_model" in state:  # release 0.1.0, which knew no common noise
            self.constants = (*vars(self).pop("_model"), pulse_model(self._briefing, self._noise_levels)[-1])

    def update(
        self, pulses: NDArray[np.float32], actions: NDArray[np.int64], events: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Take in the pulses that followed `actions`. Returns each step's expected process reward."""
        return update_beliefs(self.beliefs, self.noise_weights, pulses, actions, events, *self.constants)

    def noise_estimates(self) -> NDArray[np.float64]:
        return self.noise_weights @ self._noise_levels


@numba.njit(cache=True, fastmath=True)
def update_beliefs(
    beliefs: NDArray[np.float64],
    noise_weights: NDArray[np.float64],
    pulses: NDArray[np.float32],
    actions: NDArray[np.int64],
    events: NDArray[np.int64],
    transitions: NDArray[np.float64],
    start: NDArray[np.float64],
    noise_prior: NDArray[np.float64],
    process_rewards: NDArray[np.float64],
    centres: NDArray[np.float64],
    half_widths: NDArray[np.float64],
    log_volumes: NDArray[np.float64],
    table: NDArray[np.float64],
    common_columns: NDArray[np.uint32],
) -> NDArray[np.float64]:
    (count, states), levels = beliefs.shape, len(noise_prior)
    if pulses.shape != (count, centres.shape[1]):
        raise ValueError("give one pulse description per mission")
    rewards = np.zeros(count)
    predicted, earned = np.empty(states), np.empty(states)  # by next state: its chance, and chance times reward
    likelihoods, evidence = np.empty((states, levels)), np.empty(levels)
    for row in range(count):
        belief, weights = beliefs[row], noise_weights[row]
        predicted[:], earned[:] = LEAST_CHANCE, 0.0
        if events[row] == STARTED:
            predicted += start
            weights[:] = noise_prior
        elif events[row] == FAILED:
            predicted[:-1], predicted[-1], earned[-1] = 0.0, 1.0, process_rewards[-1, -1]
        else:
            for state in range(states):
                for next_state in range(states - (state == states - 1)):
                    chance = belief[state] * transitions[actions[row], state, next_state]
                    predicted[next_state] += chance
                    earned[next_state] += chance * process_rewards[state, next_state]

        weigh_pulse(likelihoods, pulses[row], centres, half_widths, log_volumes, table, common_columns)
        evidence[:] = 0.0
        for state in range(states):
            likelihood = 0.0
            for level in range(levels):
                likelihood += weights[level] * likelihoods[state, level]
                evidence[level] += predicted[state] * likelihoods[state, level]
            belief[state] = predicted[state] * likelihood
            rewards[row] += earned[state] * likelihood
        total = belief.sum()
        belief /= total
        rewards[row] /= total
        for level in range(levels):
            weights[level] *= (1 - NOISE_DOUBT) * evidence[level] / total
            weights[level] += NOISE_DOUBT * noise_prior[level]
    return rewards
