"""The loop of PPO: take a rollout, estimate its advantages, and update from it in shuffled batches.

A step of the rollout becomes one row of float32, with these columns, under RLlib's names:

    obs, action_mask | actions | action_logp, advantages, value_targets, vf_preds | action_dist_inputs

The mask is there only if the environment has one. `action_logp`, `vf_preds` and `action_dist_inputs` are those of the
networks that acted. Advantages are generalised ones (Schulman and others, 2016), standardised over the rollout.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from ray.rllib.core import Columns

from jamlab.algorithms.deep.algorithm import NetworkAlgorithm
from jamlab.algorithms.deep.columns import BatchColumns, Layout
from jamlab.algorithms.deep.kernels.batches import first_outputs
from jamlab.algorithms.deep.rollouts import Rollout, RolloutRunner
from jamlab.algorithms.spaces.codec import MASK_KEY

Floats = NDArray[np.float32]
_ESTIMATES = (Columns.ACTION_LOGP, Columns.ADVANTAGES, Columns.VALUE_TARGETS, Columns.VF_PREDS)
_LEAST_SPREAD = 1e-4  # that advantages are divided by, as in RLlib
_VALUED_AT_ONCE = 4096  # observations, which bounds the memory of a pass through the critic


def estimate_advantages(rollout: Rollout, values: Floats, final_values: Floats, gamma: float, weight: float) -> Floats:
    """Each step's advantage. An episode that was cut short, by a time limit or the rollout's end, goes on in value.

    Args:
        rollout: The steps.
        values: The critic's, of each step's observation.
        final_values: The critic's, of the rollout's `final_observations`.
        gamma: The discount.
        weight: λ, by which later TD errors fade.
    """
    next_values = np.roll(values, -1)
    next_values[rollout.is_last] = final_values
    next_values[rollout.terminated] = 0
    errors = rollout.rewards + gamma * next_values - values
    return _faded_sums(errors, rollout.is_last, gamma * weight)


@numba.njit(cache=True)
def _faded_sums(errors: Floats, is_last: NDArray[np.bool_], fading: float) -> Floats:
    """Each step's error, and those after it in its run."""
    sums = np.empty_like(errors)
    total = 0.0
    for step in range(len(errors) - 1, -1, -1):
        if is_last[step]:
            total = 0.0
        total = errors[step] + fading * total
        sums[step] = total
    return sums


class OnPolicyAlgorithm(NetworkAlgorithm):
    """Takes whole rollouts, so perhaps more steps than it is asked for."""

    takes_exact_steps = False

    def setup(self, config: Any) -> None:
        super().setup(config)
        seed = None if self.config.seed is None else [self.config.seed, 0, 2]  # a stream apart from the runners'
        self._rng = np.random.default_rng(seed)
        self._rollout_columns = BatchColumns(self.row_layout(), self.settings.rollout)

    def row_layout(self) -> Layout:
        codec = self.env_runner.codec
        action = codec.features + codec.mask_size
        estimates = action + codec.action_size
        outputs = estimates + len(_ESTIMATES)
        action_place = action if codec.is_one_choice else slice(action, estimates)
        layout: Layout = {
            Columns.OBS: (slice(0, codec.features), np.float32),
            Columns.ACTIONS: (action_place, np.float32 if codec.numbers else np.int64),
            Columns.ACTION_DIST_INPUTS: (slice(outputs, outputs + sum(codec.branches) + 2 * codec.numbers), np.float32),
        }
        for index, name in enumerate(_ESTIMATES, estimates):
            layout[name] = index, np.float32
        if codec.mask:
            layout[MASK_KEY] = slice(codec.features, action), np.bool_
        return layout

    def act_and_update(self, end: int) -> None:
        weights = np.ones(self.settings.update_size)
        while self.env_steps < end:
            rows = self.rows_of(self._collect())
            self.env_steps += len(rows)
            for batch in self._batches(rows):
                self.update(batch, weights)

    def _collect(self) -> Rollout:
        steps = self.settings.rollout
        timestep = self.env_steps
        if self.config.num_env_runners:
            return Rollout.joined(self.collect_remotely(steps, timestep))
        self.update_local_runner()
        runner: RolloutRunner = self.env_runner
        return runner.collect(steps, timestep)

    def rows_of(self, rollout: Rollout) -> Floats:
        """A row for each of its steps."""
        settings = self.settings
        steps = len(rollout.rewards)
        all_values = self._values(np.concatenate([rollout.observations, rollout.final_observations]))
        values = all_values[:steps]
        advantages = estimate_advantages(rollout, values, all_values[steps:], settings.gamma, settings.gae_lambda)
        standardised = (advantages - advantages.mean()) / max(advantages.std(), _LEAST_SPREAD)
        log_probabilities = np.zeros(steps, np.float32)  # they are worked out from the other columns
        estimates = log_probabilities, standardised, values + advantages, values
        rows = np.column_stack([rollout.observations, rollout.actions, *estimates, rollout.outputs])

        columns = self._rollout_columns
        batch = {name: column.to(self.learner._device) for name, column in columns.load(rows, np.ones(steps)).items()}
        with torch.no_grad():
            acted, _ = self.learner.log_probability_and_entropy(batch[Columns.ACTION_DIST_INPUTS], batch)
        place, _ = columns.places[Columns.ACTION_LOGP]
        rows[:, place] = acted.numpy(force=True)
        return rows

    def _values(self, observations: Floats) -> Floats:
        inputs = np.ascontiguousarray(observations[:, : self.env_runner.codec.features])
        if self.compiled_loss and self._on_cpu:  # then the critic is a `DenseStack`
            critic = self.module.critic
            return first_outputs(critic.weights.numpy(force=True), *critic.form(), inputs)[:, 0]
        values = []
        with torch.no_grad():
            for part in torch.from_numpy(inputs).split(_VALUED_AT_ONCE):
                values.append(self.module.compute_values({Columns.OBS: part.to(self.learner._device)}))
        return torch.cat(values).numpy(force=True)

    def _batches(self, rows: Floats) -> Iterator[Floats]:
        """Each epoch has a new order. A batch that an epoch leaves short is filled from the next, as in RLlib."""
        size = self.settings.update_size
        waiting = rows[:0]
        for _ in range(self.settings.updates_per_rollout):
            if len(waiting) < size:
                shuffled = rows.take(self._rng.permutation(len(rows)), axis=0)
                waiting = np.concatenate([waiting, shuffled]) if len(waiting) else shuffled
            yield waiting[:size]
            waiting = waiting[size:]

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"rng": copy.deepcopy(self._rng)}

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        super().restore_snapshot(snapshot)
        self._rng = copy.deepcopy(snapshot["rng"])
