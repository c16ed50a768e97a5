"""Which moves the radar made, in expectation, given all of a mission's pulses: the forward-backward pass.

See Rabiner, "A Tutorial on Hidden Markov Models" (1989). His α is `filtered` and his β is `future`, both rescaled at
each step. A step's event is evidence too: a mission fails exactly when the radar stays in its last state.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.filter import FAILED, LEAST_CHANCE, STARTED, SURVIVED

# A mission that ends on its last step may have failed or not, and an agent need not be able to tell.
TIMED_OUT = 3


@numba.njit(cache=True, fastmath=True)
def smooth(
    likelihoods: NDArray[np.float64],
    actions: NDArray[np.int64],
    events: NDArray[np.int64],
    transitions: NDArray[np.float64],
    start: NDArray[np.float64],
    counted: int,
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Rows are consecutive pulses, each with the action and the event that led to it.

    Returns the expected moves (by action, state and next state) and starts in the first `counted` rows, and for
    every row the state's probabilities given all pulses but its own. A first row in mid-mission could be any state.
    """
    steps, states = likelihoods.shape
    allowed, context, filtered = _forward(likelihoods, actions, events, transitions, start)
    moves = np.zeros_like(transitions)
    starts = np.zeros(states)
    future = np.ones(states)  # by state: the likelihood of the later pulses
    ahead = np.empty(states)  # the same, with this step's pulse
    for step in range(steps - 1, -1, -1):
        action = actions[step]
        event = events[step]
        total = 0.0
        for state in range(states):
            ahead[state] = future[state] * likelihoods[step, state]
            total += context[step, state] * ahead[state]
            context[step, state] *= future[state]
        _normalise(context[step])
        share = 1.0 if step < counted else 0.0
        weight = share / total
        if event == STARTED:
            starts += weight * start * ahead
        if event == STARTED or step == 0:
            future[:] = 1.0
            continue
        for state in range(states):
            future[state] = 0.0
            for next_state in range(states):
                onward = transitions[action, state, next_state] * allowed[event, state, next_state] * ahead[next_state]
                future[state] += onward
                moves[action, state, next_state] += weight * filtered[step - 1, state] * onward
        _normalise(future)
    return moves, starts, context


def log_evidence(
    likelihoods: NDArray[np.float64],
    actions: NDArray[np.int64],
    events: NDArray[np.int64],
    transitions: NDArray[np.float64],
    start: NDArray[np.float64],
) -> float:
    """The log likelihood of the rows that `smooth` takes, up to a constant that no table or start changes."""
    _, predicted, _ = _forward(likelihoods, actions, events, transitions, start)
    return float(np.log(np.einsum("ps,ps->p", predicted, likelihoods)).sum())


@numba.njit(cache=True, fastmath=True)
def _forward(
    likelihoods: NDArray[np.float64],
    actions: NDArray[np.int64],
    events: NDArray[np.int64],
    transitions: NDArray[np.float64],
    start: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """The moves that each event allows, and each row's state before and after its pulse is weighed."""
    steps, states = likelihoods.shape
    allowed = np.ones((TIMED_OUT + 1, states, states))
    allowed[SURVIVED, -1, -1] = 0.0
    allowed[FAILED] = 1 - allowed[SURVIVED]

    predicted = np.full((steps, states), LEAST_CHANCE)
    filtered = np.empty((steps, states))
    for step in range(steps):
        action = actions[step]
        event = events[step]
        if event == STARTED:
            predicted[step] += start
        elif step > 0:
            for state in range(states):
                for next_state in range(states):
                    chance = transitions[action, state, next_state] * allowed[event, state, next_state]
                    predicted[step, next_state] += filtered[step - 1, state] * chance
        for state in range(states):
            filtered[step, state] = predicted[step, state] * likelihoods[step, state]
        _normalise(filtered[step])
    return allowed, predicted, filtered


@numba.njit(cache=True, fastmath=True, inline="always")
def _normalise(values: NDArray[np.float64]) -> None:
    scale = 1 / values.sum()
    for index in range(len(values)):
        values[index] *= scale
