"""Replay rows, and the batch of tensors that a learner gets from them."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from ray.rllib.core import Columns
from torch import Tensor

from jamlab.algorithms.spaces.codec import MASK_KEY, Codec

NEXT_MASK_KEY = "next_action_mask"
N_STEP = "n_step"  # the steps between the two observations
DISCOUNTS = "discounts"  # gamma ** n_step, or 0 if the episode terminated
WEIGHTS = "weights"  # importance weights
# A row holds the observation and the next one, each with its mask, then the action, then these.
SCALARS = (Columns.REWARDS, Columns.TERMINATEDS, N_STEP, DISCOUNTS)


def row_width(codec: Codec) -> int:
    """The number of values in a replay row."""
    return 2 * (codec.features + codec.mask_size) + codec.action_size + len(SCALARS)


def greatest_reward(rows: NDArray[np.float32]) -> float:
    """The greatest size of a row's reward per step."""
    columns = dict(zip(SCALARS, rows[:, -len(SCALARS) :].T, strict=True))
    return float(np.abs(columns[Columns.REWARDS] / columns[N_STEP]).max())


class BatchColumns:
    """Turns replay rows into tensors, by RLlib's names. The same tensors serve every batch.

    Args:
        codec: How the networks see the environment.
        size: The batch size.
    """

    def __init__(self, codec: Codec, size: int) -> None:
        features, shown = codec.features, codec.features + codec.mask_size
        actions = 2 * shown if len(codec.branches) == 1 else slice(2 * shown, -len(SCALARS))
        places: dict[str, tuple[int | slice, type]] = {
            Columns.OBS: (slice(features), np.float32),
            Columns.NEXT_OBS: (slice(shown, shown + features), np.float32),
            Columns.ACTIONS: (actions, np.int64 if codec.branches else np.float32),
            **{name: (index - len(SCALARS), np.float32) for index, name in enumerate(SCALARS)},
        }
        if codec.mask:
            places[MASK_KEY] = slice(features, shown), np.bool_
            places[NEXT_MASK_KEY] = slice(shown + features, 2 * shown), np.bool_
        rows, self._weights = np.zeros((size, row_width(codec)), np.float32), np.zeros(size, np.float32)
        arrays: dict[str, NDArray[Any]] = {name: rows[:, place].astype(kind) for name, (place, kind) in places.items()}
        self._columns = [(arrays[name], (slice(None), place)) for name, (place, _) in places.items()]
        self._rewards = arrays[Columns.REWARDS]
        self._batch = {name: torch.from_numpy(array) for name, array in (arrays | {WEIGHTS: self._weights}).items()}

    def load(
        self, rows: NDArray[np.float32], weights: NDArray[np.floating], reward_scale: float = 1.0
    ) -> dict[str, Tensor]:
        """The rows' columns, with their importance weights, and their rewards multiplied by `reward_scale`."""
        self._weights[:] = weights
        for array, place in self._columns:
            array[:] = rows[place]
        if reward_scale != 1:
            self._rewards *= reward_scale
        return self._batch.copy()
