"""The sample-efficient learner: it predicts the rewards of untried actions, counts transitions, and plans on both.

A few rewards say something about every action, if a reward is nearly a sum of terms that each depend on few settings:

    reward = overall mean + one weight from each term + the action's own residual + noise

Weights, residuals and noise are Gaussian, so `AdditiveModel` is Bayesian linear regression, and its posterior is exact.
Its scale comes from the rewards seen. `FactoredTable` plans backwards over the rows after each episode: with optimism
about what is in doubt while it trains, and with caution for the table that it publishes.
"""

import copy
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from jamlab.algorithms.tabular.acting import Actor, Floats, Indices, Transitions
from jamlab.algorithms.tabular.q_table import corrected_rules
from jamlab.algorithms.tabular.settings import FactoredQSettings
from jamlab.envs.uav_network.network import Network
from jamlab.errors import InputError

# Prior variances, as multiples of the variance of the rewards of all actions tried.
WEIGHT_VARIANCE = 1.0
RESIDUAL_VARIANCE = 0.01


class RewardScale(NamedTuple):
    """The size of the rewards seen so far, which sets that of the prior."""

    mean: float
    variance: float  # between actions
    noise: float  # variance between repeats of one action


class AdditiveModel:
    """Rewards as a sum of one weight from each term. Each of `terms` gives, by action, the number of its weight."""

    def __init__(self, terms: list[Indices]) -> None:
        sizes = [int(term.max()) + 1 for term in terms]
        self.size = sum(sizes)
        first_weights = np.cumsum([0, *sizes[:-1]])
        # [term, action]: the place of the action's weight among all weights
        self._weights = np.array(terms) + first_weights[:, None]
        # [pair of terms, action]: the place of the action's two weights in a flattened matrix of all weights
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
    """For each of `size` places, the sum of the amounts of the actions (columns of `places`) that touch it."""
    return np.bincount(places.ravel(), np.tile(amounts, len(places)), size).astype(float)


def _inverse(symmetric: Floats) -> Floats:
    """By Cholesky's factor, so the matrix must be positive definite."""
    factor, _ = lapack.dpotrf(symmetric)
    upper, _ = lapack.dpotri(factor)
    return upper + np.triu(upper, 1).T


# The settings that act together: the beam on the echo, the carrier on jammer 1, the relay and its band on jammer 2.
TERMS = (("aim_x", "width_deg"), ("transmit_ghz",), ("relay_x", "forward_ghz"))
CAUTION = 1.0  # standard deviations of doubt that the published table takes off a reward


class FactoredTable:
    """Of the network it uses the numbering of actions and the relay's rules; never a reward or a jammer's table."""

    def __init__(self, values: Floats, env: Any, settings: FactoredQSettings) -> None:
        network = getattr(env, "network", None)
        if not isinstance(network, Network):
            raise InputError("factored-q needs the action structure of jamlab/UavNetwork-v0; try q-learning")
        self.values = values
        self.settings = settings
        self.rules = corrected_rules(network.rules)
        self._moves = network.rules
        self._cue = network.cue
        self._block_size = network.per_cell
        cells = len(network.rules.cost)

        levels = network.actions.levels(np.arange(network.actions.size))
        terms = []
        for names in TERMS:
            combinations = np.column_stack([levels[name] for name in names])
            _, numbers = np.unique(combinations, axis=0, return_inverse=True)
            terms.append(numbers)
        self._model = AdditiveModel(terms)
        self._outcomes = self._cue * cells + levels["relay_x"]  # each action's place in what `_future` returns

        self.visits = np.zeros(values.shape, np.int64)
        self.mean_rewards = np.zeros(values.shape)
        self._followers: dict[int, Counter[tuple[int, int]]] = {}  # by row: counts of (cue, next row)
        self._first_rewards = np.zeros(3)  # of each entry's first reward: their count, sum and sum of squares
        self._repeats = np.zeros(2)  # of later rewards: their count, and the sum of squares about their entry's mean
        self._unplanned: set[int] = set()  # the rows visited since the last episode ended

        first_of_each_block = np.arange(0, values.shape[1], self._block_size)
        self.actor = Actor(
            best_values=np.zeros((len(values), cells)),
            best_actions=np.tile(first_of_each_block, (len(values), 1)),
            penalty=self.rules.penalty,
            explorable=self.rules.explorable,
            block_size=self._block_size,
            exploit_probability=settings.exploit_probability,
        )

    def update(self, batch: Transitions) -> float:
        """Learn from a batch. Returns the sum of how far each reward was from the earlier mean of its action."""
        total_error = 0.0
        columns = batch.rows, batch.contexts, batch.actions, batch.rewards, batch.next_rows, batch.terminated
        transitions = zip(*(column.tolist() for column in columns), strict=True)
        for row, context, action, reward, next_row, terminated in transitions:
            move_cost = self.rules.move_costs[context, action // self._block_size]
            total_error += self._record(row, action, reward + move_cost)
            self._unplanned.add(row)
            if terminated:
                self._plan_visited()
            else:
                followers = self._followers.setdefault(row, Counter())
                followers[int(self._cue[action]), next_row] += 1
        return total_error

    def _plan_visited(self) -> None:
        """Later steps have higher rows, so one backward pass carries what an episode taught to its start."""
        for row in sorted(self._unplanned, reverse=True):
            blocks = self._plan(row, self.actor.best_values, self.settings.optimism)
            self.actor.best_values[row] = blocks.max(axis=1)
            self.actor.best_actions[row] = blocks.argmax(axis=1) + np.arange(len(blocks)) * self._block_size
        self._unplanned.clear()

    def publish(self) -> None:
        """Plan again into `values`, now wary of what is in doubt."""
        best_values = np.zeros_like(self.actor.best_values)
        for row in np.flatnonzero(self.visits.any(axis=1))[::-1]:
            blocks = self._plan(int(row), best_values, -CAUTION)
            self.values[row] = blocks.ravel()
            best_values[row] = blocks.max(axis=1)

    def get_state(self) -> dict[str, Any]:
        """All but `values`, which the module holds."""
        kept = ("visits", "mean_rewards", "_followers", "_first_rewards", "_repeats", "_unplanned")
        state = {name: getattr(self, name) for name in kept}
        state["best"] = self.actor.best_values, self.actor.best_actions
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        """Put back what `get_state` returned."""
        state = copy.deepcopy(state)
        self.actor.best_values[:], self.actor.best_actions[:] = state.pop("best")
        vars(self).update(state)

    def _record(self, row: int, action: int, reward: float) -> float:
        """Welford's running mean and sum of squares. Returns the reward's distance from the earlier mean."""
        self.visits[row, action] += 1
        count = self.visits[row, action]
        surprise = reward - self.mean_rewards[row, action]
        self.mean_rewards[row, action] += surprise / count
        if count == 1:
            self._first_rewards += (1, reward, reward**2)
        else:
            self._repeats += (1, surprise**2 * (count - 1) / count)
        return abs(surprise)

    def _scale(self) -> RewardScale:
        count, total, total_square = self._first_rewards
        mean = total / count
        mean_square = total_square / count
        # While all rewards are equal any variance will do: doubt alone then ranks the actions.
        variance = float(max(mean_square - mean**2, 1e-12 * mean_square))
        if variance == 0:
            variance = 1.0
        repeats, squares = self._repeats
        return RewardScale(mean, variance, noise=squares / max(repeats, 1))

    def _plan(self, row: int, best_values: Floats, optimism: float) -> Floats:
        """The row's action values, by block."""
        rewards, doubt = self._model.estimate(self.visits[row], self.mean_rewards[row], self._scale())
        values = rewards + optimism * doubt
        if row in self._followers:
            future = self._future(row, best_values, hopeful=optimism > 0)
            values += self.settings.gamma * future.take(self._outcomes)
        return values.reshape(-1, self._block_size)

    def _future(self, row: int, best_values: Floats, hopeful: bool) -> Floats:
        """The value of what follows, by cue and relay cell. An untried cue gets the best or worst of the rest."""
        cues, next_rows = np.array(list(self._followers[row])).T
        counts = np.array(list(self._followers[row].values()), float)
        # [follower, cell, move class, next cell]
        after_move = best_values[next_rows, None, None, :] - self._moves.penalty
        next_values = after_move.max(axis=-1) @ self._moves.class_probabilities
        totals = np.bincount(cues, counts, self._cue.max() + 1)
        future = np.zeros((len(totals), next_values.shape[1]))
        np.add.at(future, cues, next_values * (counts / totals[cues])[:, None])
        known = future[totals > 0]
        future[totals == 0] = known.max(axis=0) if hopeful else known.min(axis=0)
        return future
