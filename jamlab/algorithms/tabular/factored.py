"""The sample-efficient learner: it predicts the rewards of untried actions, counts transitions, and plans on both.

What a few rewards say about every action, if a reward is nearly a sum of terms that each depend on few settings.

    reward = overall mean + one weight from each term + the action's own residual + noise

Weights, residuals and noise are Gaussian, so the posterior is exact. Its scale comes from the rewards seen.
"""

import copy
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from jamlab.algorithms.tabular.acting import Actor, Floats, Indices, Transitions
from jamlab.algorithms.tabular.q_table import corrected_rules
from jamlab.envs.uav_network.network import Network
from jamlab.errors import InputError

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


# The settings that act together: the beam on the echo, the carrier on jammer 1, the relay and its band on jammer 2.
TERMS = (("aim_x", "width_deg"), ("transmit_ghz",), ("relay_x", "forward_ghz"))
CAUTION = 1.0  # standard deviations of doubt that the published table takes off a reward


class FactoredTable:
    """Of the network it uses the numbering of actions and the relay's rules; never a reward or a jammer's table."""

    def __init__(self, values: Floats, env: Any, settings: Any) -> None:
        if not isinstance(network := getattr(env, "network", None), Network):
            raise InputError("factored-q needs the action structure of jamlab/UavNetwork-v0; try q-learning")
        self.values, self.settings, self.rules = values, settings, corrected_rules(network.rules)
        self._moves, self._cue, self._block_size = network.rules, network.cue, network.per_cell
        levels = network.actions.levels(np.arange(network.actions.size))
        combinations = (np.column_stack([levels[name] for name in term]) for term in TERMS)
        self._model = AdditiveModel([np.unique(rows, axis=0, return_inverse=True)[1] for rows in combinations])
        self._outcomes = self._cue * len(network.rules.cost) + levels["relay_x"]

        self.visits, self.mean_rewards = np.zeros(values.shape, np.int64), np.zeros(values.shape)
        self._followers: dict[int, Counter[tuple[int, int]]] = {}  # by row: counts of (cue, next row)
        self._first_rewards, self._repeats = np.zeros(3), np.zeros(2)  # running sums for `RewardScale`
        self._unplanned: set[int] = set()
        best_values = np.zeros((len(values), len(network.rules.cost)))
        best_actions = np.tile(np.arange(0, values.shape[1], self._block_size), (len(values), 1))
        self.actor = Actor(best_values, best_actions, *self.rules[:2], self._block_size, settings.exploit_probability)

    def update(self, batch: Transitions) -> float:
        """Returns the sum of how far each reward was from the earlier mean of its action."""
        total_error = 0.0
        columns = batch.rows, batch.contexts, batch.actions, batch.rewards, batch.next_rows, batch.terminated
        for row, context, action, reward, next_row, ended in zip(*(part.tolist() for part in columns), strict=True):
            total_error += self._record(
                row, action, reward + self.rules.move_costs[context, action // self._block_size]
            )
            self._unplanned.add(row)
            if not ended:
                self._followers.setdefault(row, Counter())[int(self._cue[action]), next_row] += 1
                continue
            # Later steps have higher rows, so one backward pass carries what an episode taught to its start.
            for visited in sorted(self._unplanned, reverse=True):
                blocks = self._plan(visited, self.actor.best_values, self.settings.optimism)
                self.actor.best_values[visited] = blocks.max(axis=1)
                self.actor.best_actions[visited] = blocks.argmax(axis=1) + np.arange(len(blocks)) * self._block_size
            self._unplanned.clear()
        return total_error

    def publish(self) -> None:
        """Plan again into `values`, now wary of what is in doubt."""
        best_values = np.zeros_like(self.actor.best_values)
        for row in np.flatnonzero(self.visits.any(axis=1))[::-1]:
            blocks = self._plan(int(row), best_values, -CAUTION)
            self.values[row], best_values[row] = blocks.ravel(), blocks.max(axis=1)

    def get_state(self) -> dict[str, Any]:
        kept = ("visits", "mean_rewards", "_followers", "_first_rewards", "_repeats", "_unplanned")
        return {name: getattr(self, name) for name in kept} | {"best": self.actor[:2]}

    def set_state(self, state: dict[str, Any]) -> None:
        state = copy.deepcopy(state)
        self.actor.best_values[:], self.actor.best_actions[:] = state.pop("best")
        vars(self).update(state)

    def _record(self, row: int, action: int, reward: float) -> float:
        count = self.visits[row, action] = self.visits[row, action] + 1
        surprise = reward - self.mean_rewards[row, action]
        self.mean_rewards[row, action] += surprise / count
        if count == 1:
            self._first_rewards += (1, reward, reward**2)
        else:
            self._repeats += (1, surprise**2 * (count - 1) / count)
        return abs(surprise)

    def _scale(self) -> RewardScale:
        _, mean, square = self._first_rewards / self._first_rewards[0]
        # While all rewards are equal any variance will do: doubt alone then ranks the actions.
        variance = max(square - mean**2, 1e-12 * square) or 1.0
        return RewardScale(mean, variance, self._repeats[1] / max(self._repeats[0], 1))

    def _plan(self, row: int, best_values: Floats, optimism: float) -> Floats:
        """The row's action values, by block."""
        rewards, doubt = self._model.estimate(self.visits[row], self.mean_rewards[row], self._scale())
        values = rewards + optimism * doubt
        if row in self._followers:
            values += self.settings.gamma * self._future(row, best_values, optimism > 0).take(self._outcomes)
        return values.reshape(-1, self._block_size)

    def _future(self, row: int, best_values: Floats, hopeful: bool) -> Floats:
        """The value of what follows, by cue and relay cell. An untried cue gets the best or worst of the rest."""
        cues, next_rows = np.array(list(self._followers[row])).T
        counts = np.array(list(self._followers[row].values()), float)
        after_move = best_values[next_rows, None, None, :] - self._moves.penalty
        next_values = after_move.max(axis=-1) @ self._moves.class_probabilities
        totals = np.bincount(cues, counts, self._cue.max() + 1)
        future = np.zeros((len(totals), next_values.shape[1]))
        np.add.at(future, cues, next_values * (counts / totals[cues])[:, None])
        known = future[totals > 0]
        future[totals == 0] = known.max(axis=0) if hopeful else known.min(axis=0)
        return future
