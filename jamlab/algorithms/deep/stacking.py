"""The gradients of several seeds from one pass through the loss, by `torch.vmap`.

A small update spends most of its time on the overhead of Torch's operations, which the seeds then share.
"""

import copy
import inspect
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import Tensor, nn

from jamlab.algorithms.deep.learner import ReplayLearner
from jamlab.algorithms.deep.modules import Batch, DDQNModule, SACModule
from jamlab.algorithms.deep.networks import DenseStack

# Methods that a subclass may replace. Any other could give one seed's learner a state that the next one's lacks.
_PARTS_OF_THE_LOSS = {"compute_loss_for_module", "td_loss", "batch_mean", "target_entropy"}


class Differentiated(NamedTuple):
    """All that one seed's loss gives."""

    loss: float
    gradients: dict[Tensor, Tensor]
    td_errors: Tensor | None
    recorded: dict[str, float]


def can_stack(learner: ReplayLearner) -> bool:
    """Whether the networks are the shipped ones, and nothing of the learner but its loss is the user's."""
    kinds = type(learner).__mro__
    shipped = next(
        kind
        for kind in kinds
        if kind.__module__.startswith("jamlab.") and "configure_optimizers_for_module" in vars(kind)
    )
    own = {
        name
        for kind in kinds[: kinds.index(shipped)]
        for name, value in vars(kind).items()
        if inspect.isroutine(value) or isinstance(value, property)
    }
    replaced = {name for name in own if hasattr(shipped, name)}
    return type(learner.networks) in (SACModule, DDQNModule) and replaced <= _PARTS_OF_THE_LOSS


class StackedLearners:
    """Learners of one setting, each of which `can_stack`. They keep their own weights, optimizers and curves.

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

    def differentiate(self, batches: Sequence[Batch]) -> list[Differentiated] | None:
        """For each learner, of its batch. None if they cannot be stacked; no learner has changed then."""
        try:
            found = self._together(batches)
        except Exception:  # such as `.item()` or a random draw in the loss; a true fault is raised again alone
            return None
        self._calls += 1
        if self._calls.bit_count() == 1 and not all(map(_agrees, self.learners, batches, found)):
            return None
        return found

    def _together(self, batches: Sequence[Batch]) -> list[Differentiated]:
        for name, sources in self._sources.items():
            torch.stack(sources, out=self._weights[name].detach())
        columns = {name: torch.stack([batch[name] for batch in batches]) for name in batches[0]}
        losses, td_errors, recorded = self._loss.of_each(self._weights, columns, self.learners[0].updates)
        trained = [self._weights[name] for name in self._trained]
        stacked = torch.autograd.grad(losses.sum(), trained, allow_unused=True)
        gradients = [
            (parameters, each.unbind())
            for parameters, each in zip(self._trained.values(), stacked, strict=True)
            if each is not None
        ]
        errors = [None] * len(batches) if td_errors is None else td_errors.unbind()
        curves = {name: values.tolist() for name, values in recorded.items()}
        return [
            Differentiated(
                loss,
                {parameters[seed]: each[seed] for parameters, each in gradients},
                errors[seed],
                {name: values[seed] for name, values in curves.items()},
            )
            for seed, loss in enumerate(losses.tolist())
        ]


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

    def of_each(self, weights: Batch, columns: Batch, updates: int) -> tuple[Tensor, Tensor | None, Batch]:
        """The losses, TD errors and recorded values, for arguments with a leading axis of seeds."""
        self._stand_in.updates = updates
        losses, td_errors, recorded = self._vmapped(weights, columns)
        return losses, next(iter(td_errors), None), recorded

    def _with_weights(self, weights: Batch, batch: Batch) -> Any:
        named = {f"networks.{name}": each for name, each in weights.items()}
        return torch.func.functional_call(self, named, (weights, batch), tie_weights=False)

    def forward(self, weights: Batch, batch: Batch) -> tuple[Tensor, tuple[Tensor, ...], Batch]:
        learner = self._stand_in
        for alias, name in self._aliases.items():
            setattr(learner, alias, weights[name])
        loss, td_errors, recorded = _evaluate(learner, batch)
        values = {name: _number(value) for name, value in recorded.items()}
        return loss, () if td_errors is None else (td_errors,), values


def _stand_in(learner: ReplayLearner, networks: Any) -> Any:
    """A learner with these networks, and no logger that its loss could write to."""
    other: Any = copy.copy(learner)
    vars(other).update(networks=networks, _module={DEFAULT_MODULE_ID: networks}, metrics=None, record=None)
    return other


def _evaluate(stand_in: Any, batch: Batch) -> tuple[Tensor, Tensor | None, dict[str, Any]]:
    """The loss, its TD errors and what it recorded. It may leave nothing else behind, as the seeds would share that."""
    recorded: list[dict[str, Any]] = []
    stand_in.record = lambda **values: recorded.append(values)
    before = [vars(stand_in).copy(), vars(stand_in.networks).copy(), stand_in.networks._buffers.copy()]
    loss = stand_in.losses_of(batch)[DEFAULT_MODULE_ID]
    td_errors, stand_in.td_errors = stand_in.td_errors, before[0]["td_errors"]
    after = vars(stand_in), vars(stand_in.networks), stand_in.networks._buffers
    values = {name: value for each in recorded for name, value in each.items()}
    if len(values) < sum(map(len, recorded)) or not all(map(_holds_the_same, before, after)):
        raise RuntimeError("the loss keeps a state")
    return loss, td_errors, values


def _holds_the_same(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first.values(), second.values()))


def _agrees(learner: ReplayLearner, batch: Batch, found: Differentiated) -> bool:
    try:
        loss, td_errors, recorded = _evaluate(_stand_in(learner, learner.networks), batch)
        gradients = learner.compute_gradients({DEFAULT_MODULE_ID: loss})
        pairs = [(gradient, found.gradients[parameter]) for parameter, gradient in gradients.items()]
        pairs += [(_number(value), _number(found.recorded[name])) for name, value in recorded.items()]
        pairs += [] if td_errors is None else [(td_errors, found.td_errors)]  # type: ignore[list-item]
    except Exception:
        return False
    share = 0.0 if loss.is_cpu else 1e-3  # a GPU picks its kernels by the number of seeds, and each rounds its own way
    return len(gradients) == len(found.gradients) and all(
        torch.allclose(together.to(alone), alone, share, share / 100, equal_nan=True) for alone, together in pairs
    )


def _number(value: Tensor | float) -> Tensor:
    return value.detach() if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
