"""One pass through a learner's loss, apart from the rest of its update. Compiling and stacking both build on it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import Tensor

from jamlab.algorithms.deep.modules import Batch, DDQNModule, SACModule

# Methods that a subclass may replace. Any other could rely on the loss being called, or on tensors of its own.
PARTS_OF_THE_LOSS = {"compute_loss_for_module", "td_loss", "batch_mean", "target_entropy"}
TOLERANCE = 0.01  # of `agree`: enough for rounding, even where that switches a unit on for one sample

Recorded = list[tuple[str, Any]]


@dataclass(slots=True)
class Differentiated:
    """All that a loss gives. `ReplayLearner.update_from` makes an update of it."""

    loss: float
    gradients: dict[Tensor, Tensor]
    td_errors: Tensor | None
    names: tuple[str, ...]  # of what it recorded
    values: list[float]
    reused: bool = False  # whether the next update fills the same tensors
    steps: Sequence[Callable[[], None]] = ()  # then, the optimizers' steps with them


def shipped_class(learner: Any) -> type:
    """The class of jamlab's that the learner's derives from."""
    kinds = (kind for kind in type(learner).__mro__ if kind.__module__.startswith("jamlab."))
    return next(kind for kind in kinds if "configure_optimizers_for_module" in vars(kind))


def only_the_loss_is_new(learner: Any) -> bool:
    """Whether the networks are the shipped ones, and nothing of the learner but its loss is the user's."""
    kinds, shipped = type(learner).__mro__, shipped_class(learner)
    own = {
        name
        for holder in (learner, *kinds[: kinds.index(shipped)])
        for name, value in vars(holder).items()
        if inspect.isroutine(value) or isinstance(value, property)
    }
    replaced = {name for name in own if hasattr(shipped, name)}
    return type(learner.networks) in (SACModule, DDQNModule) and replaced <= PARTS_OF_THE_LOSS


def evaluate(learner: Any, batch: Batch) -> tuple[Tensor, Tensor | None, Recorded]:
    """The loss, its TD errors, and what it would have recorded, with tensors left as tensors."""
    recorded: Recorded = []
    learner.record = lambda **values: recorded.extend(
        (name, value.detach().clone() if isinstance(value, Tensor) else value) for name, value in values.items()
    )
    try:
        return learner.losses_of(batch)[DEFAULT_MODULE_ID], learner.td_errors, recorded
    finally:
        del learner.record


def differentiate(learner: Any, batch: Batch) -> tuple[Tensor, dict[Tensor, Tensor], Tensor | None, Recorded]:
    """What `evaluate` gives, with the gradients second."""
    loss, td_errors, recorded = evaluate(learner, batch)
    return loss, learner.compute_gradients({DEFAULT_MODULE_ID: loss}), td_errors, recorded


def with_numbers(loss: Tensor, gradients: dict[Tensor, Tensor], td_errors: Any, recorded: Recorded) -> Differentiated:
    """For what `differentiate` gives."""
    values = [float(value) for _, value in recorded]
    return Differentiated(loss.item(), gradients, td_errors, tuple(name for name, _ in recorded), values)


def agree(first: Differentiated, second: Differentiated, share: float) -> bool:
    """Whether no number differs by more than this share of the greatest of its kind, or of a floor for rounding."""

    def parts(found: Differentiated) -> dict[Any, Tensor]:
        numbers = dict(zip(enumerate(("", *found.names)), (found.loss, *found.values), strict=True))
        tensors = found.gradients | ({} if found.td_errors is None else {"td_errors": found.td_errors})
        return {key: torch.as_tensor(value).detach().cpu().double() for key, value in (numbers | tensors).items()}

    ours, theirs = parts(first), parts(second)
    return ours.keys() == theirs.keys() and all(
        torch.allclose(value, theirs[key], 0, share * (value.nan_to_num().abs().max().item() + 0.01), equal_nan=True)
        for key, value in ours.items()
    )
