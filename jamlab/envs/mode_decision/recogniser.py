"""The paper's linear SVM (its section 3.2), with the class probabilities that the threshold of equation 7 needs.

Each pair of states gets a separating plane and a sigmoid (Platt, 1999); the pairs are then coupled by the second
method of Wu, Lin and Weng (2004). Calibrating one state against the rest instead makes the threshold useless.
"""

import itertools

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.envs.mode_decision.pulses import Pulses
from jamlab.stored_arrays import kept_on_disk

TRAINING_PULSES_PER_STATE = 700  # the training share of the paper's 1,000
DISCARDED = -1
_LEAST_PAIR_PROBABILITY = 1e-7


def fit_recogniser(pulses: Pulses) -> NDArray[np.float64]:
    """Log-odds planes, one row per pair of states, fitted on clean pulses from the briefed ranges, once per set."""
    return _fit(pulses.briefed_centres.tobytes(), pulses.half_widths.tobytes(), len(pulses.centres))


@kept_on_disk("scikit-learn", "scipy")
def _fit(centre_bytes: bytes, half_width_bytes: bytes, states: int) -> NDArray[np.float64]:
    """A row is a weight for each parameter, then an intercept. The arrays come as bytes, which the cache can hash."""
    from sklearn.svm import SVC

    centres = np.frombuffer(centre_bytes).reshape(states, 1, -1)
    half_widths = np.frombuffer(half_width_bytes).reshape(states, 1, -1)
    shape = (states, TRAINING_PULSES_PER_STATE, centres.shape[2])
    clean = centres + half_widths * np.random.default_rng(0).uniform(-1, 1, shape)
    labels = np.repeat([1, 0], TRAINING_PULSES_PER_STATE)
    planes = []
    for pair in itertools.combinations(clean, 2):
        pulses = np.concatenate(pair)
        svm = SVC(kernel="linear").fit(pulses, labels)
        normal = svm.coef_[0]
        intercept = svm.intercept_[0]
        slope, offset = _platt(pulses @ normal + intercept, labels)
        planes.append([*(slope * normal), slope * intercept + offset])
    return np.array(planes)


def _platt(margins: NDArray[np.float64], labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """The slope and offset of a sigmoid through softened labels, which keep it finite when the classes separate."""
    from scipy import optimize, special

    targets = (labels * TRAINING_PULSES_PER_STATE + 1) / (TRAINING_PULSES_PER_STATE + 2)
    design = np.column_stack([margins, np.ones_like(margins)])

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = design @ weights
        cross_entropy = (np.logaddexp(0, logits) - targets * logits).sum()
        gradient = design.T @ (special.expit(logits) - targets)
        return cross_entropy, gradient

    return optimize.minimize(loss, np.zeros(2), jac=True, method="L-BFGS-B").x


@numba.njit(cache=True)
def couple(planes: NDArray[np.float64], pulse: NDArray[np.float32], work: NDArray[np.float64]) -> NDArray[np.float64]:
    """State probabilities for one pulse. `work` is scratch space of shape (states + 1, states)."""
    states = work.shape[1]
    # The coupled p solves Q p = b·1 with sum(p) = 1. Adding 1 to every entry of Q changes only b,
    # and makes Q positive definite, so elimination needs no pivoting.
    # Q is symmetric. Its upper triangle is in the first rows of `work`, and the right-hand side in the last.
    work[:] = 1.0
    pair = 0
    for i in range(states):
        for j in range(i + 1, states):
            logit = planes[pair, -1]
            for parameter in range(len(pulse)):
                logit += planes[pair, parameter] * pulse[parameter]
            chance = 1 / (1 + np.exp(-logit))  # of state i, given that it is i or j
            chance = min(max(chance, _LEAST_PAIR_PROBABILITY), 1 - _LEAST_PAIR_PROBABILITY)
            work[i, i] += (1 - chance) ** 2
            work[j, j] += chance**2
            work[i, j] -= chance * (1 - chance)
            pair += 1

    # Gaussian elimination, then back substitution
    solution = work[states]
    for i in range(states):
        for j in range(i + 1, states):
            factor = work[i, j] / work[i, i]
            for k in range(j, states):
                work[j, k] -= factor * work[i, k]
            solution[j] -= factor * solution[i]
    for i in range(states - 1, -1, -1):
        for j in range(i + 1, states):
            solution[i] -= work[i, j] * solution[j]
        solution[i] /= work[i, i]
    solution /= solution.sum()
    return solution


@numba.njit(cache=True)
def recognise(
    planes: NDArray[np.float64], pulses: NDArray[np.float32], states: int, threshold: float
) -> NDArray[np.int64]:
    """The likeliest state of each pulse, or `DISCARDED` if its probability is below `threshold`."""
    recognised = np.full(len(pulses), DISCARDED)
    if threshold >= 1:
        return recognised  # without reading `planes`, which need not have been fitted
    work = np.empty((states + 1, states))
    for row in range(len(pulses)):
        probabilities = couple(planes, pulses[row], work)
        if probabilities.max() >= threshold:
            recognised[row] = probabilities.argmax()
    return recognised
