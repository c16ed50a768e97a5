"""Q-learning's update (Watkins and Dayan, 1992), applied in order to a batch.

DGQL and plain Q-learning differ only in their `Rules`: arrays that say which blocks of actions may be explored, and
which enter the backup. The update runs in numba, and keeps each block's best action up to date as it goes.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from jamlab.algorithms.tabular.acting import Actor, Floats, Indices, Transitions
from jamlab.algorithms.tabular.indexing import TableShape
from jamlab.algorithms.tabular.settings import DGQLSettings, QLearningSettings
from jamlab.envs.moves import MoveRules

# By default, visit n moves an entry's future by (MEMORY + 1) / (MEMORY + n) of its error, and its reward by 1 / n.
MEMORY = 10.0
_NO_MASKS = np.zeros((0, 0), bool)


class Rules(NamedTuple):
    """How the relay's motion enters acting and learning. Arrays are indexed by context first and by block last."""

    penalty: Floats
    explorable: NDArray[np.bool_]
    move_costs: Floats  # the part of the reward that is the cost of the move, and stays out of the table
    next_penalties: Floats  # [context, case, block]: the backup averages, over cases, the best value less this penalty
    case_probabilities: Floats


def corrected_rules(moves: MoveRules) -> Rules:
    """Exploration stays in the move class, and the backup averages the best action of each class."""
    cells, classes, _ = moves.allowed.shape
    penalty = moves.penalty.reshape(-1, cells)
    # These two depend on the cell alone, and a context is a cell and a class.
    move_costs = moves.cost.repeat(classes, axis=0)
    next_penalties = moves.penalty.repeat(classes, axis=0)
    return Rules(penalty, np.isfinite(penalty), move_costs, next_penalties, moves.class_probabilities)


def paper_rules(moves: MoveRules) -> Rules:
    """Algorithm 1 as printed: only the greedy choice heeds the move class."""
    rules = corrected_rules(moves)
    return rules._replace(
        explorable=np.ones_like(rules.explorable),
        next_penalties=np.zeros_like(rules.penalty)[:, None],
        case_probabilities=np.ones(1),
    )


def plain_rules(moves: MoveRules) -> Rules:
    """Textbook Q-learning with a mask: the backup is the best open action of the state that was reached."""
    allowed = moves.allowed.reshape(-1, len(moves.cost))
    mask = np.where(allowed, 0.0, np.inf)
    return Rules(mask, allowed, np.zeros_like(mask), mask[:, None], np.ones(1))


class QTable:
    """Each block keeps a knockout tournament of its actions, so its best is known without a pass over them."""

    def __init__(
        self, values: Floats, shape: TableShape, rules: Rules, settings: DGQLSettings | QLearningSettings
    ) -> None:
        self.values = values
        self.rules = rules
        self.settings = settings
        self._classes = shape.classes
        self.visits = np.zeros(values.shape, np.int64)
        self.mean_rewards = np.zeros(values.shape)
        block_size = shape.actions // shape.blocks
        # Node 1 is the winner; node n has the children 2n and 2n + 1; the second half are the actions themselves.
        self._winners = np.zeros((shape.rows, shape.blocks, 2 * block_size), np.int32)
        self._winners[..., block_size:] = np.arange(shape.actions).reshape(-1, block_size)
        self.actor = Actor(
            best_values=np.zeros((shape.rows, shape.blocks)),
            best_actions=np.zeros((shape.rows, shape.blocks), np.int64),
            penalty=rules.penalty,
            explorable=rules.explorable,
            block_size=block_size,
            exploit_probability=settings.exploit_probability,
        )
        self._replay_tournaments()

    def update(self, batch: Transitions) -> float:
        """Learn from a batch. Returns the sum of the absolute TD errors."""
        fixed_rate = self.settings.learning_rate or 0.0
        next_allowed = _NO_MASKS if batch.next_allowed is None else batch.next_allowed
        return _update(
            self.values,
            self.mean_rewards,
            self.visits,
            self._winners,
            self.actor.best_values,
            self.actor.best_actions,
            self.rules.move_costs,
            self.rules.next_penalties,
            self.rules.case_probabilities,
            self._classes,
            self.settings.gamma,
            fixed_rate,
            batch.rows,
            batch.contexts,
            batch.actions,
            batch.rewards,
            batch.next_rows,
            batch.next_contexts,
            batch.terminated,
            next_allowed,
        )

    def publish(self) -> None:
        """`values` is always up to date."""

    def get_state(self) -> dict[str, Any]:
        """All but `values`, which the module holds."""
        return {"visits": self.visits, "mean_rewards": self.mean_rewards}

    def set_state(self, state: dict[str, Any]) -> None:
        """Call it after `values` is restored."""
        self.visits[:] = state["visits"]
        self.mean_rewards[:] = state["mean_rewards"]
        self._replay_tournaments()

    def _replay_tournaments(self) -> None:
        _play_all(self.values, self.visits, self._winners)
        self.actor.best_actions[:] = self._winners[..., 1]
        self.actor.best_values[:] = np.take_along_axis(self.values, self.actor.best_actions, axis=1)


@numba.njit(cache=True, inline="always")
def _winner(values: Floats, visits: Indices, row: int, first: int, second: int) -> int:
    """A tie goes to the action that was tried less, so that a table of zeros does not repeat one action."""
    if values[row, first] != values[row, second]:
        return first if values[row, first] > values[row, second] else second
    return first if visits[row, first] <= visits[row, second] else second


@numba.njit(cache=True)
def _play_all(values: Floats, visits: Indices, winners: NDArray[np.int32]) -> None:
    for row in range(winners.shape[0]):
        for block in range(winners.shape[1]):
            nodes = winners[row, block]
            for node in range(len(nodes) // 2 - 1, 0, -1):
                nodes[node] = _winner(values, visits, row, nodes[2 * node], nodes[2 * node + 1])


@numba.njit(cache=True)
def _update(
    values: Floats,
    mean_rewards: Floats,
    visits: Indices,
    winners: NDArray[np.int32],
    best_values: Floats,
    best_actions: Indices,
    move_costs: Floats,
    next_penalties: Floats,
    case_probabilities: Floats,
    classes: int,
    gamma: float,
    fixed_rate: float,
    rows: Indices,
    contexts: Indices,
    actions: Indices,
    rewards: Floats,
    next_rows: Indices,
    next_contexts: Indices,
    terminated: NDArray[np.bool_],
    next_allowed: NDArray[np.bool_],
) -> float:
    """A `fixed_rate` of 0 stands for a rate that falls with the visits, and an empty `next_allowed` for no mask."""
    block_size = winners.shape[2] // 2
    total_error = 0.0
    for index in range(len(rows)):
        row = rows[index]
        next_row = next_rows[index]
        next_context = next_contexts[index]
        block = next_context // classes  # where the relay really went, which a forbidden action does not say
        place = actions[index] % block_size
        action = block * block_size + place
        reward = rewards[index] + move_costs[contexts[index], block]

        future = 0.0
        if not terminated[index] and len(next_allowed):
            future = gamma * values[next_row][next_allowed[index]].max()
        elif not terminated[index]:
            for case in range(len(case_probabilities)):
                best = -np.inf
                for other in range(best_values.shape[1]):
                    best = max(best, best_values[next_row, other] - next_penalties[next_context, case, other])
                future += gamma * case_probabilities[case] * best

        error = reward + future - values[row, action]
        total_error += abs(error)
        visits[row, action] += 1
        if fixed_rate:
            values[row, action] += fixed_rate * error
        else:
            # Rewards are noisy but do not drift, so all count alike. Early futures are too low, and must fade.
            count = visits[row, action]
            surprise = reward - mean_rewards[row, action]
            mean_rewards[row, action] += surprise / count
            values[row, action] += surprise / count + (error - surprise) * (MEMORY + 1) / (MEMORY + count)

        # Replay the action's matches, up to the first that another action wins as before.
        node = (block_size + place) // 2
        while node:
            old_winner = winners[row, block, node]
            winner = _winner(values, visits, row, winners[row, block, 2 * node], winners[row, block, 2 * node + 1])
            if old_winner == winner and winner != action:
                break
            winners[row, block, node] = winner
            node //= 2
        best_actions[row, block] = winners[row, block, 1]
        best_values[row, block] = values[row, winners[row, block, 1]]
    return total_error
