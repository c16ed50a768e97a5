"""A learner's loss and gradients, recorded as Torch works them out once in an iteration, and replayed for the rest.

A replay reads float32 tensors where they lie, and holds every other value as it was recorded. So:

- Before each update, the parameters are checked to be the same tensors, and to be trained as they were.
- The first update of an iteration records again, so that whatever was changed in between counts.
- A user's loss is also recorded after an iteration's last update. A difference shows that replays were out of date.

What a replay cannot follow is an error. The plain way has other networks, so it cannot take over in mid-run.
"""

import logging
import operator
import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from ray.rllib.core import Columns
from torch import Tensor

from jamlab.algorithms.deep.columns import BatchColumns
from jamlab.algorithms.deep.compiled_or_plain import obstacle_to_compiling, says_compiled
from jamlab.algorithms.deep.compiler.cuda_graph import GraphReplay, batch_for_gpu
from jamlab.algorithms.deep.compiler.recording import Recorder, Recording
from jamlab.algorithms.deep.compiler.replay import Replay
from jamlab.algorithms.deep.compiler.symbols import Untranslatable
from jamlab.algorithms.deep.kernels import interpreter
from jamlab.algorithms.deep.loss_pass import Differentiated, agree, differentiate
from jamlab.algorithms.deep.modules import Batch
from jamlab.errors import RunError

Sample = tuple[NDArray[np.float32], NDArray[np.float64]]  # replay rows, and their importance weights
_is_trained = operator.attrgetter("requires_grad")


class CompiledLoss:
    """Call `begin_iteration`, then `differentiate` for each update, then `end_iteration`.

    Args:
        learner: One without an obstacle to compiling.
        columns: Makes its batches.
        on_new_tensors: Called when the parameters may have moved, for whoever else holds their addresses.
    """

    def __init__(self, learner: Any, columns: BatchColumns, on_new_tensors: Callable[[], None]) -> None:
        self._learner, self._columns, self._on_new_tensors = learner, columns, on_new_tensors
        self._on_cpu = learner._device.type == "cpu"
        self._tensors = _Tensors(learner)
        self._told_of_change = False
        self.forget()
        if self._on_cpu:
            interpreter.load()

    def forget(self) -> None:
        """Start afresh, as after a restore."""
        self._recording: Recording | None = None
        self._replay: Any = None
        self._up_to_date = False
        self._last_sample: Sample | None = None

    def rehearse(self) -> str | None:
        """Compile a shipped loss before any training. Returns what stands in the way, such as its size."""
        rows = np.ones(self._columns.shape, np.float32)  # with masks that allow everything
        first_action, _ = self._columns.places[Columns.ACTIONS]
        rows[:, first_action:] = 0
        try:
            self._compile((rows, np.ones(len(rows))))
        except Untranslatable as error:
            return str(error)
        finally:
            self.forget()
        return None

    def begin_iteration(self) -> None:
        self._require_no_obstacle()
        self.follow_tensors()
        self._up_to_date, self._last_sample = False, None

    def differentiate(self, rows: NDArray[np.float32], weights: NDArray[np.float64]) -> Differentiated:
        """The result and its tensors are filled again by the next call."""
        self.follow_tensors()
        self._last_sample = rows, weights
        if not self._up_to_date:
            try:
                self._compile(self._last_sample)
            except Untranslatable as error:
                raise self._refusal(str(error)) from None
            self._up_to_date = True
        return self._replay.run(rows, weights)

    def end_iteration(self) -> None:
        self._require_no_obstacle()
        self.follow_tensors()
        if not (says_compiled(self._learner) and self._up_to_date and self._recording and self._last_sample):
            return
        try:
            recording, _ = self._record(self._last_sample)
        except Untranslatable as error:
            raise self._refusal(str(error)) from None
        if difference := recording.difference_from(self._recording):
            raise self._refusal(
                f"it changed within an iteration ({difference}). Change what it reads only between iterations, "
                "or keep that in a float32 tensor and change it in place"
            )

    def follow_tensors(self) -> None:
        """Notice a parameter that has been frozen, released, replaced or given other data."""
        if self._tensors.have_changed():
            self._require_no_obstacle()
            self._tensors = _Tensors(self._learner)
            self._up_to_date = False
            self._on_new_tensors()

    def _compile(self, sample: Sample) -> None:
        recording, batch = self._record(sample)
        if self._recording:
            difference = recording.difference_from(self._recording)
            if not difference:
                return
            if not self._told_of_change:
                self._told_of_change = True
                logging.getLogger(__name__).warning("The loss has changed (%s), and is compiled again.", difference)
        with self._leaving_generators_alone():
            if self._on_cpu:
                replay: Replay | GraphReplay = Replay(recording, self._columns.shape)
                expected = recording.result.with_numbers()
                # A loss that is not finite ends the run as diverged.
                if not agree(expected, replay.run(*sample)) and np.isfinite(expected.loss):
                    raise Untranslatable("its replay differs from Torch's result")
            else:
                replay = GraphReplay(self._learner, self._columns, batch)
        self._recording, self._replay = recording, replay

    def _record(self, sample: Sample) -> tuple[Recording, Batch]:
        learner, columns = self._learner, self._columns
        own = bool(says_compiled(learner))
        recorder = Recorder(learner._device, own)
        with self._leaving_generators_alone():
            if self._on_cpu:
                batch = columns.unscaled(*sample)
            else:
                on_cpu = batch_for_gpu(learner, columns, *sample)
                batch = {name: column.to(learner._device) for name, column in on_cpu.items()}
                differentiate(learner, batch.copy())  # the first pass also moves constants to the GPU
            for name, column in batch.items():
                recorder.add_column(column, columns.places.get(name, ()))
            before = _python_state(learner) if own else {}
            with recorder.listening():
                result = differentiate(learner, columns.scaled(batch) if self._on_cpu else batch.copy())
        if own and (trace := _trace_left(before, _python_state(learner))):
            raise Untranslatable(trace)
        return recorder.recording(result), batch

    def _leaving_generators_alone(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng(devices=[] if self._on_cpu else [self._learner._device])

    def _require_no_obstacle(self) -> None:
        if obstacle := obstacle_to_compiling(self._learner, self._learner.networks):
            raise self._refusal(obstacle)

    def _refusal(self, cause: str) -> RunError:
        return RunError(
            f"the loss of {type(self._learner).__name__} cannot run compiled, because {cause}. "
            "For plain Torch, build the algorithm with a learner whose class says `compiled = False`"
        )


class _Tensors:
    """The parameters that a replay was made for, and the settings. The comparison runs at every update."""

    def __init__(self, learner: Any) -> None:
        modules = list(learner.networks.modules())
        holders = [holder for module in modules for holder in (module._parameters, module._modules)]
        places = [(holder, name) for holder in holders for name in holder]
        places += [
            (vars(learner), name) for name, each in vars(learner).items() if isinstance(each, torch.nn.Parameter)
        ]
        places.append((vars(learner), "settings"))
        self._holders, self._names = zip(*places, strict=True)
        self._optimized = learner._params
        self._parameters = list({*learner.networks.parameters(), *self._optimized})
        # While these are held, nothing new can take their ids or their addresses.
        self._held = [holder[name] for holder, name in places], [each.detach() for each in self._parameters]
        self._seen = self._look()

    def have_changed(self) -> bool:
        return self._look() != self._seen

    def _look(self) -> tuple[int, ...]:
        return (
            len(self._optimized),
            *map(id, map(dict.get, self._holders, self._names)),
            *map(Tensor.data_ptr, self._parameters),
            *map(_is_trained, self._parameters),
        )


def _python_state(learner: Any) -> dict[str, Any]:
    """What a pass through a loss must leave as it was, since no replay would change it."""
    _, words, position, *_ = np.random.get_state()  # noqa: NPY002
    attributes = {name: value for name, value in vars(learner).items() if name != "td_errors"}
    return {"attributes": attributes, "generators": (random.getstate(), np.asarray(words).tobytes(), position)}


def _trace_left(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    if before["generators"] != after["generators"]:
        return "it draws from a generator other than Torch's"
    for name, value in after["attributes"].items():
        if name not in before["attributes"] or value is not before["attributes"][name]:
            return f"it sets the attribute `{name}`"
    return None
