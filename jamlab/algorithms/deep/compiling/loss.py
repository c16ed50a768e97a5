"""A learner's loss and gradients, recorded as Torch works them out once, and from then on replayed."""

import logging
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from jamlab.algorithms.deep.columns import BatchColumns
from jamlab.algorithms.deep.compiling.recording import Recorder, Step
from jamlab.algorithms.deep.compiling.symbols import Untranslatable
from jamlab.algorithms.deep.compiling.translation import translate
from jamlab.algorithms.deep.compiling.watch import Watch
from jamlab.algorithms.deep.kernels import dense, machine
from jamlab.algorithms.deep.loss_pass import (
    PARTS_OF_THE_LOSS,
    TOLERANCE,
    Differentiated,
    Recorded,
    agree,
    differentiate,
    only_the_loss_is_new,
    with_numbers,
)

CHECKED_RUNS = 2  # of each recording, beside Torch
LEAST_RUNS = 20  # a recording that is outdated sooner has not paid for itself


class CompiledLoss:
    """Torch's results stand in whenever a replay cannot be trusted, so no update depends on one that is wrong.

    Attributes:
        obstacle: Why the loss is not replayed, or None. It is known after the first update.
    """

    def __init__(self, learner: Any, columns: BatchColumns) -> None:
        self._learner, self._columns = learner, columns
        self._replay: _Replay | None = None
        self.obstacle = _obstacle(learner)
        if not self.obstacle:
            machine.load()

    def forget(self) -> None:
        """Record again at the next update."""
        self._replay = None

    def differentiate(self, rows: NDArray[np.float32], weights: NDArray[np.float64]) -> Differentiated:
        """The result and its tensors are filled again by the next call."""
        if (replay := self._replay) and not replay.watch.changed():
            if replay.runs >= CHECKED_RUNS:
                return replay.run(rows, weights)
        else:
            replay = None
        random_state = torch.get_rng_state()
        found, replay = (self._in_torch(rows, weights), replay) if replay else self._record(rows, weights)
        self._replay = replay
        if replay:
            with torch.random.fork_rng(devices=[]):
                torch.set_rng_state(random_state)
                if agree(found, replayed := replay.run(rows, weights), TOLERANCE):
                    return replayed
            self._give_up("its replay differs from Torch's result")
        return found

    def _in_torch(self, rows: NDArray[np.float32], weights: NDArray[np.float64]) -> Differentiated:
        return with_numbers(*differentiate(self._learner, self._columns.load(rows, weights)))

    def _record(
        self, rows: NDArray[np.float32], weights: NDArray[np.float64]
    ) -> tuple[Differentiated, "_Replay | None"]:
        recorder, batch, found = Recorder(), self._columns.unscaled(rows, weights), None
        try:
            if self._replay and self._replay.runs < LEAST_RUNS:
                raise Untranslatable("what it reads keeps changing")
            watch = Watch(self._learner, {*PARTS_OF_THE_LOSS, "settings"})
            for name, place in self._columns.places.items():
                recorder.steps.append(Step("column", (recorder.view(batch[name], new=True),), place))
            with recorder.listening():
                found = differentiate(self._learner, self._columns.scaled(batch))
            if obstacle := recorder.obstacle or (watch.changed() and "it keeps a state"):
                raise Untranslatable(obstacle)
            return with_numbers(*found), _Replay(recorder, watch, self._columns.shape, *found)
        except Exception as error:  # a true fault of the loss is raised again in Torch
            obstacle = str(error) if isinstance(error, Untranslatable) else "it cannot be recorded"
        result = with_numbers(*found) if found else self._in_torch(rows, weights)
        self._give_up(obstacle)
        return result, None

    def _give_up(self, obstacle: str) -> None:
        self.obstacle, self._replay = obstacle, None
        logging.getLogger(__name__).warning("The loss runs in Torch, which is slower than compiled: %s.", obstacle)


class _Replay:
    def __init__(
        self,
        recorder: Recorder,
        watch: Watch,
        shape: tuple[int, int],
        loss: Tensor,
        gradients: dict[Tensor, Tensor],
        td_errors: Tensor | None,
        recorded: Recorded,
    ) -> None:
        self.watch, self.runs, self._shape, batch = watch, 0, shape, shape[0]
        numbers = [loss, *(torch.as_tensor(value) for _, value in recorded)]
        wanted = [*numbers, *gradients.values(), *([] if td_errors is None else [td_errors])]
        views = recorder.plain(wanted)
        storages = [
            each if number in recorder.outside else each.clone() for number, each in enumerate(recorder.storages)
        ]
        if recorder.obstacle or any(each.numel() != 1 for each in numbers):
            raise Untranslatable(recorder.obstacle or "it gives several numbers in place of one")
        program = translate(tuple(recorder.steps), tuple(map(len, storages)), views, batch)

        memory, results = dense.new_rows(program.rows, batch), torch.zeros(len(program.picks))
        memory[:] = 0
        for row, value in program.constants.items():
            memory[row, :batch] = value
        self._held = [storages[number] for number in program.addresses]  # the machine knows only their addresses
        addresses = np.array([0, *(each.data_ptr() for each in self._held)])
        self._arguments = program.code, program.details, addresses, memory, program.picks, results.numpy()
        self._draws = [
            getattr(storages[view.storage].as_strided(view.shape, view.strides), step.arguments[0])
            for step in recorder.steps
            if step.name == "drawn" and (view := step.results[0])
        ]

        tensors = [
            (results[part] if isinstance(part, slice) else storages[part]).view(each.shape)
            for part, each in zip(program.results, wanted, strict=True)
        ][len(numbers) :]
        self._values, names = results.numpy()[1 : len(numbers)], tuple(name for name, _ in recorded)
        errors = None if td_errors is None else tensors.pop()
        self._found = Differentiated(0.0, dict(zip(gradients, tensors, strict=True)), errors, names, [], reused=True)

    def run(self, rows: NDArray[np.float32], weights: NDArray[np.float64]) -> Differentiated:
        if rows.shape != self._shape or weights.shape != self._shape[:1]:  # the machine checks no bounds
            raise ValueError(f"expected replay rows of shape {self._shape} and a weight for each, not {rows.shape}")
        self.runs += 1
        for draw in self._draws:
            draw()
        self._found.loss = machine.run(*self._arguments, np.ascontiguousarray(rows, np.float32), weights)
        self._found.values = self._values.tolist()
        return self._found


def _obstacle(learner: Any) -> str | None:
    if not learner.compiled:
        return "the learner's `compiled` is false"
    if not only_the_loss_is_new(learner):
        return "more than the loss is replaced"
    if learner.settings.activation != "relu" or not all(each.is_cpu for each in learner.networks.parameters()):
        return "its networks are not ReLU networks on a CPU"
    return None
