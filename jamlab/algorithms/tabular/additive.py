"""What a few rewards say about every action, if a reward is nearly a sum of terms that each depend on few settings.

    reward = overall mean + one weight from each term + the action's own residual + noise

Weights, residuals and noise are Gaussian, so the posterior is exact. Its scale comes from the rewards seen.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jamlab.algorithms.tabular.acting import Floats, Indices

# Prior variances, as multiples of the variance of the rewards of all actions tried.
WEIGHT_VARIANCE, RESIDUAL_VARIANCE = 1.0, 0.01


class RewardScale(NamedTuple):
    mean: float
    variance: float  # between actions
    noise: float  # variance between repeats of one action


class AdditiveModel:
    def __init__(self, terms: list[Indices]) -> None:
        """Each term gives, by action, the number of its weight."""
        sizes = [int(term.max()) + 1 for term in terms]
        self.size = sum(sizes)
        self._weights = np.array(terms) + np.cumsum([0, *sizes[:-1]])[:, None]
        self._pairs = (self._weights[:, None] * self.size + self._weights).reshape(len(terms) ** 2, -1)

    def estimate(self, visits: Indices, mean_rewards: Floats, scale: RewardScale) -> tuple[Floats, Floats]:
        """The posterior mean and standard deviation of each action's mean reward, in one situation."""
        (tried,) = visits.nonzero()
        # Variances below are in units of `scale.variance`.
        precision = 1 / (RESIDUAL_VARIANCE + scale.noise / scale.variance / visits[tried])
        excess = mean_rewards[tried] - scale.mean
        gram = _sum_by(self._pairs[:, tried], precision, self.size**2).reshape(self.size, self.size)
        covariance = _inverse(gram + np.eye(self.size) / WEIGHT_VARIANCE)
        weights = covariance @ _sum_by(self._weights[:, tried], precision * excess, self.size)
        means = weights.take(self._weights).sum(axis=0)
        variances = covariance.take(self._pairs).sum(axis=0) + RESIDUAL_VARIANCE

        trust = RESIDUAL_VARIANCE * precision  # in an action's own rewards: 1 without noise
        means[tried] += trust * (excess - means[tried])
        variances[tried] = (1 - trust) ** 2 * variances[tried] + trust * (1 - trust) * RESIDUAL_VARIANCE
        return scale.mean + means, np.sqrt(np.maximum(variances, 0) * scale.variance)


def _sum_by(places: Indices, amounts: Floats, size: int) -> Floats:
    return np.bincount(places.ravel(), np.tile(amounts, len(places)), size).astype(float)


def _inverse(symmetric: Floats) -> Floats:
    upper, _ = lapack.dpotri(lapack.dpotrf(symmetric)[0])
    return upper + np.triu(upper, 1).T
