"""A Bayes filter over the radar's state, which works out the level and the kind of the noise as a mission goes.

It is the forward pass of a hidden Markov model (Rabiner, 1989): predict the next state by the transition table, weigh
each state by the likelihood of the pulse, and normalise. The noise is one of a grid of levels, whose weights are
updated from the same likelihoods.

An exported belief policy carries the source of `update_beliefs` and of what that calls. So those functions use
nothing but NumPy, each other, and constants that are plain numbers.
"""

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
    noise_levels: tuple[float, ...]  # of noise in half ranges of the present state
    noise_prior: NDArray[np.float64]  # over `noise_levels`, then `common_levels`
    noise_freedom: float | None = None  # the degrees of Student's t; None: Gaussian
    common_levels: tuple[float, ...] = ()  # of noise that has one size in all states

    @classmethod
    def generic(cls, briefing: Briefing, noise_scale: str = "either") -> Self:
        """Any start, any noise, and a move to a neighbour or none, whatever the action."""
        states = len(briefing.states)
        weights = np.where(neighbours(states), 1.0, JUMP_WEIGHT)
        table = weights / weights.sum(axis=1, keepdims=True)
        state_levels, common_levels = levels_of(noise_scale, NOISE_LEVELS)
        return cls(
            transitions=np.tile(table, (len(briefing.actions), 1, 1)),
            start=np.full(states, 1 / states),
            noise_levels=state_levels,
            noise_prior=np.ones(len(state_levels) + len(common_levels)),
            common_levels=common_levels,
        )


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
        # The last arguments of `update_beliefs`, in its order. Checkpoints hold this tuple.
        self.constants: tuple[NDArray[Any], ...] = (
            model.transitions,
            model.start,
            model.noise_prior / model.noise_prior.sum(),
            self._briefing.process_rewards,
            *pulse_model(self._briefing, model.noise_levels, model.noise_freedom, model.common_levels),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_model" in state:  # release 0.1.0, which knew no common noise
            *_, common_columns = pulse_model(self._briefing, self._noise_levels)
            self.constants = (*vars(self).pop("_model"), common_columns)

    def update(
        self, pulses: NDArray[np.float32], actions: NDArray[np.int64], events: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Take in the pulses that followed `actions`. Returns each step's expected process reward."""
        return update_beliefs(self.beliefs, self.noise_weights, pulses, actions, events, *self.constants)

    def noise_estimates(self) -> NDArray[np.float64]:
        """Each mission's posterior mean of the noise level."""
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
    """Update `beliefs` and `noise_weights` in place, a row for each mission. Returns the expected process rewards."""
    count, states = beliefs.shape
    levels = len(noise_prior)
    last_state = states - 1
    if pulses.shape != (count, centres.shape[1]):
        raise ValueError("give one pulse description per mission")
    rewards = np.zeros(count)
    predicted = np.empty(states)  # by next state: its chance before the pulse is weighed
    earned = np.empty(states)  # by next state: the chance of each move into it, times that move's reward
    likelihoods = np.empty((states, levels))
    evidence = np.empty(levels)  # the likelihood of each noise level, with the state averaged out
    for row in range(count):
        belief = beliefs[row]
        weights = noise_weights[row]

        # Predict the next state.
        predicted[:] = LEAST_CHANCE
        earned[:] = 0.0
        if events[row] == STARTED:
            predicted += start
            weights[:] = noise_prior
        elif events[row] == FAILED:
            predicted[:] = 0.0
            predicted[last_state] = 1.0
            earned[last_state] = process_rewards[last_state, last_state]
        else:
            for state in range(states):
                # Staying in the last state would have ended the mission.
                reachable = last_state if state == last_state else states
                for next_state in range(reachable):
                    chance = belief[state] * transitions[actions[row], state, next_state]
                    predicted[next_state] += chance
                    earned[next_state] += chance * process_rewards[state, next_state]

        # Weigh the states by the pulse, with the noise level averaged out.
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

        # Weigh the noise levels.
        for level in range(levels):
            weights[level] *= (1 - NOISE_DOUBT) * evidence[level] / total
            weights[level] += NOISE_DOUBT * noise_prior[level]
    return rewards
