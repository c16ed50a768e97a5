"""The gradients of several seeds from one pass through the loss, by `torch.vmap`.

A small update spends most of its time on the overhead of Torch's operations, which the seeds then share. On a GPU
the pass is also replayed as a CUDA graph, so a single seed goes this way too.
"""

import copy
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import Tensor, nn

from jamlab.algorithms.deep.cuda_graph import Graphed
from jamlab.algorithms.deep.learner import ReplayLearner
from jamlab.algorithms.deep.loss_pass import (
    TOLERANCE,
    Differentiated,
    Recorded,
    agree,
    differentiate,
    evaluate,
    with_numbers,
)
from jamlab.algorithms.deep.modules import Batch
from jamlab.algorithms.deep.networks import DenseStack


class StackedLearners:
    """Learners of one setting, with `only_the_loss_is_new`. They keep their own weights, optimizers and curves.

    A seed's result must not depend on its company. So at the updates 1, 2, 4, 8... each seed is differentiated alone
    too, and on a CPU a single bit of difference counts as failure, as does any loss that `vmap` cannot run.
    """

    def __init__(self, learners: Sequence[ReplayLearner]) -> None:
        self.learners, self._calls = list(learners), 0
        self._loss = _Loss(learners[0])
        named = [dict(learner.networks.named_parameters()) for learner in learners]
        self._sources = {name: [each[name].detach() for each in named] for name in named[0]}
        self._trained = {
            name: [each[name] for each in named] for name, first in named[0].items() if first.requires_grad
        }
        self._weights = {
            name: torch.stack(each).requires_grad_(name in self._trained) for name, each in self._sources.items()
        }
        self._columns: Batch = {}
        self._attributes = [_attributes(learner) for learner in learners]
        self._pass = Graphed(self._differentiate_columns, learners[0])

    def differentiate(self, batches: Sequence[Batch]) -> list[Differentiated] | None:
        """For each learner, of its batch. None if they cannot be stacked; no learner has changed then."""
        if not all(map(_holds_the_same, self._attributes, map(_attributes, self.learners))):
            return None  # a callback has set one, which the copy that runs the loss lacks
        try:
            found = self._together(batches)
        except Exception:  # such as `.item()` or a random draw in the loss; a true fault is raised again alone
            return None
        self._calls += 1
        if self._calls.bit_count() == 1 and not all(map(_agrees, self.learners, batches, found)):
            return None
        return found

    def _together(self, batches: Sequence[Batch]) -> list[Differentiated]:
        for name in batches[0]:
            column = torch.stack([batch[name] for batch in batches])
            if name not in self._columns:
                self._columns[name] = torch.empty_like(column, device=self.learners[0]._device)
            self._columns[name].copy_(column, non_blocking=True)
        losses, stacked, td_errors, recorded = self._pass()
        gradients = [
            (parameters, each.unbind())
            for parameters, each in zip(self._trained.values(), stacked, strict=True)
            if each is not None
        ]
        errors = [None] * len(batches) if td_errors is None else td_errors.cpu().unbind()
        names, curves = tuple(name for name, _ in recorded), [values.tolist() for _, values in recorded]
        return [
            Differentiated(
                loss,
                {parameters[seed]: each[seed] for parameters, each in gradients},
                errors[seed],
                names,
                [values[seed] for values in curves],
            )
            for seed, loss in enumerate(losses.tolist())
        ]

    def _differentiate_columns(self) -> tuple[Tensor, tuple[Tensor, ...], Tensor | None, Recorded]:
        for name, sources in self._sources.items():
            torch.stack(sources, out=self._weights[name].detach())
        losses, td_errors, recorded = self._loss.of_each(self._weights, self._columns, self.learners[0].updates)
        trained = [self._weights[name] for name in self._trained]
        return losses.detach(), torch.autograd.grad(losses.sum(), trained, allow_unused=True), td_errors, recorded


class _Loss(nn.Module):
    """A copy of a learner's loss, whose weights are arguments. Whatever the loss does to it, no seed sees that."""

    def __init__(self, learner: ReplayLearner) -> None:
        super().__init__()
        self.networks = copy.deepcopy(learner.networks)
        for each in self.networks.modules():
            if isinstance(each, DenseStack):
                each.under_vmap = True
        self._stand_in = _stand_in(learner, self.networks)
        parameters = {id(parameter): name for name, parameter in learner.networks.named_parameters()}
        self._aliases = {
            name: parameters[id(value)] for name, value in vars(learner).items() if id(value) in parameters
        }
        self._vmapped = torch.vmap(self._with_weights)

    def of_each(self, weights: Batch, columns: Batch, updates: int) -> tuple[Tensor, Tensor | None, Recorded]:
        """The losses, TD errors and recorded values, for arguments with a leading axis of seeds."""
        self._stand_in.updates = updates
        losses, td_errors, values = self._vmapped(weights, columns)
        return losses, next(iter(td_errors), None), list(zip(self._recorded_names, values, strict=True))

    def _with_weights(self, weights: Batch, batch: Batch) -> Any:
        named = {f"networks.{name}": each for name, each in weights.items()}
        return torch.func.functional_call(self, named, (weights, batch), tie_weights=False)

    def forward(self, weights: Batch, batch: Batch) -> tuple[Tensor, tuple[Tensor, ...], list[Tensor]]:
        learner = self._stand_in
        for alias, name in self._aliases.items():
            setattr(learner, alias, weights[name])
        with _leaving_no_state(learner):
            loss, td_errors, recorded = evaluate(learner, batch)
        self._recorded_names = [name for name, _ in recorded]
        values = [
            value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64) for _, value in recorded
        ]
        return loss, () if td_errors is None else (td_errors,), values


def _stand_in(learner: ReplayLearner, networks: Any) -> Any:
    """A learner with these networks, and no logger that its loss could write to."""
    other: Any = copy.copy(learner)
    vars(other).update(networks=networks, _module={DEFAULT_MODULE_ID: networks}, metrics=None)
    return other


@contextmanager
def _leaving_no_state(stand_in: Any) -> Iterator[None]:
    """The seeds would share whatever a loss left behind."""
    spaces = vars(stand_in), vars(stand_in.networks), stand_in.networks._buffers
    before = [space.copy() for space in spaces]
    yield
    stand_in.td_errors = before[0]["td_errors"]
    if not all(map(_holds_the_same, before, spaces)):
        raise RuntimeError("the loss keeps a state")


def _attributes(learner: ReplayLearner) -> dict[str, Any]:
    return vars(learner) | {"updates": None, "td_errors": None}


def _holds_the_same(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first.values(), second.values()))


def _agrees(learner: ReplayLearner, batch: Batch, found: Differentiated) -> bool:
    try:
        with _leaving_no_state(stand_in := _stand_in(learner, learner.networks)):
            alone = differentiate(stand_in, batch)
    except Exception:
        return False
    # A GPU picks its kernels by the number of seeds, and each rounds its own way.
    return agree(with_numbers(*alone), found, 0.0 if alone[0].is_cpu else TOLERANCE)
