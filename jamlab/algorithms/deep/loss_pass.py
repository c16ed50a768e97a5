"""One pass through a learner's loss, apart from the rest of its update: what is recorded, and what a replay gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import Tensor

from jamlab.algorithms.deep.modules import Batch

TOLERANCE = 0.01  # of `agree`: enough for rounding, even where that switches a unit on for one sample


@dataclass(slots=True)
class Differentiated:
    """All that a loss gives. `ReplayLearner.update_from` makes an update of it."""

    loss: float
    gradients: dict[Tensor, Tensor]
    td_errors: Tensor | None
    names: tuple[str, ...]  # of what it recorded
    values: list[float]


class LossPass(NamedTuple):
    """The same, while its numbers are still tensors."""

    loss: Tensor
    gradients: dict[Tensor, Tensor]
    td_errors: Tensor | None
    names: tuple[str, ...]
    values: list[Tensor]

    def with_numbers(self) -> Differentiated:
        values = [value.item() for value in self.values]
        return Differentiated(self.loss.item(), self.gradients, self.td_errors, self.names, values)


def differentiate(learner: Any, batch: Batch) -> LossPass:
    """Run the loss and its gradients in Torch. Nothing is added to the learner's curves."""
    names: list[str] = []
    values: list[Tensor] = []

    def record(**given: Tensor | float) -> None:
        for name, value in given.items():
            names.append(name)
            values.append(value.detach().clone() if isinstance(value, Tensor) else torch.tensor(float(value)))

    learner.record = record
    try:
        losses = learner.losses_of(batch)
    finally:
        del learner.record
    gradients = learner.compute_gradients(losses)
    return LossPass(losses[DEFAULT_MODULE_ID].detach(), gradients, learner.td_errors, tuple(names), values)


def agree(first: Differentiated, second: Differentiated) -> bool:
    """Whether no number differs by more than `TOLERANCE` of the greatest of its kind, or of a floor for rounding."""

    def parts(found: Differentiated) -> list[Tensor]:
        errors = [] if found.td_errors is None else [found.td_errors]
        everything = [found.loss, *found.values, *found.gradients.values(), *errors]
        return [torch.as_tensor(each).detach().double() for each in everything]

    for ours, theirs in zip(parts(first), parts(second), strict=True):
        greatest = ours.nan_to_num(posinf=0, neginf=0).abs().max().item()
        if not torch.allclose(ours, theirs, rtol=0, atol=TOLERANCE * (greatest + 0.01), equal_nan=True):
            return False
    return True
