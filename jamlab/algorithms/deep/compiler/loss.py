"""A learner's loss and gradients, recorded as Torch works them out once in an iteration, and replayed for the rest.

A replay reads float32 tensors where they lie, and holds every other value as it was recorded. So:

- Before each update, the parameters are checked to be the same tensors, and to be trained as they were, unless no
  code but jamlab's can reach them.
- The first update of an iteration records again, so that whatever was changed in between counts.
- A user's loss is also recorded after an iteration's last update. A difference shows that replays were out of date.

What a replay cannot follow is an error. The plain way has other networks, so it cannot take over in mid-run.
"""

import logging
import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from ray.rllib.core import Columns

from jamlab.algorithms.deep.columns import BatchColumns
from jamlab.algorithms.deep.compiled_or_plain import obstacle_to_compiling, says_compiled
from jamlab.algorithms.deep.compiler.cuda_graph import GraphReplay, batch_for_gpu
from jamlab.algorithms.deep.compiler.recording import Recorder, Recording
from jamlab.algorithms.deep.compiler.replay import Replay
from jamlab.algorithms.deep.compiler.symbols import Untranslatable
from jamlab.algorithms.deep.kernels import interpreter
from jamlab.algorithms.deep.learner import NetworkLearner
from jamlab.algorithms.deep.loss_pass import Differentiated, agree, differentiate
from jamlab.algorithms.deep.modules import Batch
from jamlab.algorithms.deep.watch import Watch
from jamlab.errors import RunError

Sample = tuple[NDArray[np.float32], NDArray[np.float64]]  # replay rows, and their importance weights


class CompiledLoss:
    """Call `begin_iteration`, then `differentiate` for each update, then `end_iteration`.

    Args:
        learner: One without an obstacle to compiling.
        columns: Makes its batches.
        on_new_tensors: Called when the parameters may have moved, for whoever else holds their addresses.
    """

    def __init__(self, learner: NetworkLearner, columns: BatchColumns, on_new_tensors: Callable[[], None]) -> None:
        self._learner = learner
        self._columns = columns
        self._on_new_tensors = on_new_tensors
        self._on_cpu = learner._device.type == "cpu"
        self._watch = _watch_parameters(learner)
        self._told_of_change = False
        self.forget()
        if self._on_cpu:
            interpreter.load()

    def forget(self) -> None:
        """Start afresh, as after a restore."""
        self._recording: Recording | None = None
        self._replay: Replay | GraphReplay | None = None
        self._up_to_date = False
        self._last_sample: Sample | None = None

    def rehearse(self) -> str | None:
        """Compile a shipped loss before any training. Returns what stands in the way, such as its size."""
        rows = np.ones(self._columns.shape, np.float32)  # with masks that allow everything
        first_action, _ = self._columns.places[Columns.ACTIONS]
        rows[:, first_action:] = 0  # the one action that every space has
        try:
            self._compile((rows, np.ones(len(rows))))
        except Untranslatable as error:
            return str(error)
        finally:
            self.forget()
        return None

    def begin_iteration(self) -> None:
        """Have the next update record the loss again."""
        self._require_no_obstacle()
        self.follow_tensors()
        self._up_to_date = False
        self._last_sample = None

    def differentiate(self, rows: NDArray[np.float32], weights: NDArray[np.float64]) -> Differentiated:
        """The loss and its gradients for a sample. The result and its tensors are filled again by the next call."""
        self.follow_tensors()
        self._last_sample = rows, weights
        if not self._up_to_date:
            try:
                self._compile(self._last_sample)
            except Untranslatable as error:
                raise self._refusal(str(error)) from None
            self._up_to_date = True
        assert self._replay
        return self._replay.run(rows, weights)

    def end_iteration(self) -> None:
        """Raise `RunError` if the iteration's replays may have been out of date."""
        self._require_no_obstacle()
        self.follow_tensors()
        if self._watch.has_changed():  # those of a private learner were not followed
            raise self._refusal("code other than a callback, a learner or a module has changed its parameters")
        if not (says_compiled(self._learner) and self._up_to_date and self._recording and self._last_sample):
            return
        try:
            recording, _ = self._record(self._last_sample)
        except Untranslatable as error:
            raise self._refusal(str(error)) from None
        difference = recording.difference_from(self._recording)
        if difference:
            raise self._refusal(
                f"it changed within an iteration ({difference}). Change what it reads only between iterations, "
                "or keep that in a float32 tensor and change it in place"
            )

    def follow_tensors(self) -> None:
        """Notice a parameter that has been frozen, released, replaced or given other data."""
        if not self._learner.is_private and self._watch.has_changed():
            self._require_no_obstacle()
            self._watch = _watch_parameters(self._learner)
            self._up_to_date = False
            self._on_new_tensors()

    def _compile(self, sample: Sample) -> None:
        """Record the loss, and make a new replay unless the last one does the same."""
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
                self._replay = self._checked_replay(recording, sample)
            else:
                self._replay = GraphReplay(self._learner, self._columns, batch)
        self._recording = recording

    def _checked_replay(self, recording: Recording, sample: Sample) -> Replay:
        replay = Replay(recording, self._columns.shape)
        expected = recording.result.with_numbers()
        # A loss that is not finite ends the run as diverged.
        if not agree(expected, replay.run(*sample)) and np.isfinite(expected.loss):
            raise Untranslatable("its replay differs from Torch's result")
        return replay

    def _record(self, sample: Sample) -> tuple[Recording, Batch]:
        learner = self._learner
        is_users_loss = bool(says_compiled(learner))
        recorder = Recorder(learner._device, is_users_loss)
        with self._leaving_generators_alone():
            batch = self._batch_to_record(sample)
            for name, column in batch.items():
                recorder.add_column(column, self._columns.places.get(name, ()))
            before = _python_state(learner) if is_users_loss else None
            with recorder.listening():
                scaled = self._columns.scaled(batch) if self._on_cpu else batch.copy()
                result = differentiate(learner, scaled)
        if before:
            _require_same_state(before, _python_state(learner))
        return recorder.recording(result), batch

    def _batch_to_record(self, sample: Sample) -> Batch:
        """On a CPU the rewards are not yet scaled, since a replay reads them as they were stored."""
        if self._on_cpu:
            return self._columns.unscaled(*sample)
        on_cpu = batch_for_gpu(self._learner, self._columns, *sample)
        batch = {name: column.to(self._learner._device) for name, column in on_cpu.items()}
        differentiate(self._learner, batch.copy())  # the first pass also moves constants to the GPU
        return batch

    def _leaving_generators_alone(self) -> AbstractContextManager[None]:
        """So that a seed's draws do not depend on when, or how often, the loss is recorded."""
        return torch.random.fork_rng(devices=[] if self._on_cpu else [self._learner._device])

    def _require_no_obstacle(self) -> None:
        obstacle = obstacle_to_compiling(self._learner, self._learner.networks)
        if obstacle:
            raise self._refusal(obstacle)

    def _refusal(self, cause: str) -> RunError:
        return RunError(
            f"the loss of {type(self._learner).__name__} cannot run compiled, because {cause}. "
            "For plain Torch, build the algorithm with a learner whose class says `compiled = False`"
        )


def _watch_parameters(learner: NetworkLearner) -> Watch:
    """Over the networks and parameters that a replay was made for, and the settings."""
    watch = Watch()
    for module in learner.networks.modules():
        watch.add_entries(module._parameters, *module._parameters)
        watch.add_entries(module._modules, *module._modules)
    own_parameters = [name for name, value in vars(learner).items() if isinstance(value, torch.nn.Parameter)]
    watch.add_entries(learner.__dict__, *own_parameters, "settings")
    watch.add_members(learner._params)
    for parameter in {*learner.networks.parameters(), *learner._params}:
        watch.add_parameter(parameter)
    return watch


class _PythonState(NamedTuple):
    """What a pass through a loss must leave as it was, since no replay would change it."""

    attributes: dict[str, object]
    generators: tuple[object, ...]


def _python_state(learner: NetworkLearner) -> _PythonState:
    attributes = {name: value for name, value in vars(learner).items() if name != "td_errors"}
    _, words, position, *_ = np.random.get_state()  # noqa: NPY002
    return _PythonState(attributes, (random.getstate(), np.asarray(words).tobytes(), position))


def _require_same_state(before: _PythonState, after: _PythonState) -> None:
    if before.generators != after.generators:
        raise Untranslatable("it draws from a generator other than Torch's")
    for name, value in after.attributes.items():
        if name not in before.attributes or value is not before.attributes[name]:
            raise Untranslatable(f"it sets the attribute `{name}`")
