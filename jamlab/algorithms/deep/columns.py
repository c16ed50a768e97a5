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

    Attributes:
        shape: That of a sample's rows.
        reward_scale: What rewards are multiplied by. The algorithm sets it at the first update.
        places: Where each column starts in a row, or None for the weights; and the row's width.
    """

    def __init__(self, codec: Codec, size: int) -> None:
        features, shown, width = codec.features, codec.features + codec.mask_size, row_width(codec)
        self.shape, self.reward_scale = (size, width), 1.0
        scalars = width - len(SCALARS)
        actions = 2 * shown if len(codec.branches) == 1 else slice(2 * shown, scalars)
        places: dict[str, tuple[int | slice, type]] = {
            Columns.OBS: (slice(0, features), np.float32),
            Columns.NEXT_OBS: (slice(shown, shown + features), np.float32),
            Columns.ACTIONS: (actions, np.int64 if codec.branches else np.float32),
            **{name: (scalars + index, np.float32) for index, name in enumerate(SCALARS)},
        }
        if codec.mask:
            places[MASK_KEY] = slice(features, shown), np.bool_
            places[NEXT_MASK_KEY] = slice(shown + features, 2 * shown), np.bool_
        rows, self._weights = np.zeros((size, width), np.float32), np.zeros(size, np.float32)
        arrays: dict[str, NDArray[Any]] = {name: rows[:, place].astype(kind) for name, (place, kind) in places.items()}
        self._columns = [(arrays[name], (slice(None), place)) for name, (place, _) in places.items()]
        self._batch = {name: torch.from_numpy(array) for name, array in (arrays | {WEIGHTS: self._weights}).items()}
        self.places = {name: (getattr(place, "start", place), width) for name, (place, _) in places.items()}
        self.places[WEIGHTS] = None, width

    def load(self, rows: NDArray[np.float32], weights: NDArray[np.floating]) -> dict[str, Tensor]:
        """The rows' columns, with their importance weights."""
        return self.scaled(self.unscaled(rows, weights))

    def unscaled(self, rows: NDArray[np.float32], weights: NDArray[np.floating]) -> dict[str, Tensor]:
        self._weights[:] = weights
        for array, place in self._columns:
            array[:] = rows[place]
        return self._batch.copy()

    def scaled(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Multiplies in place, and in Torch, so that a recording of the loss shows it."""
        if self.reward_scale != 1:
            batch[Columns.REWARDS].mul_(self.reward_scale)
        return batch
