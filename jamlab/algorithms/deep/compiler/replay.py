"""Replaying a recorded loss on a CPU, by the interpreter in `kernels/interpreter.py`.

All memory is set aside once, and the tensors of the result are views of it, so a run makes no tensors.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from jamlab.algorithms.deep.compiler.recording import Recording, whole_of
from jamlab.algorithms.deep.compiler.translation import translate
from jamlab.algorithms.deep.kernels import dense, interpreter
from jamlab.algorithms.deep.loss_pass import Differentiated


class Replay:
    """Raises `Untranslatable`. Each `run` fills the same result again.

    Args:
        recording: Of one pass through the loss.
        shape: That of a sample's rows.
    """

    def __init__(self, recording: Recording, shape: tuple[int, int]) -> None:
        self._shape = shape
        batch = shape[0]
        storages = _storages(recording)
        program = translate(recording.steps, tuple(map(len, storages)), recording.wanted, batch)

        memory = dense.new_rows(program.rows, batch)
        memory[:] = 0
        for row, value in program.constants.items():
            memory[row, :batch] = value
        results = torch.zeros(len(program.picks))
        self._held = [storages[number] for number in program.addresses]  # the interpreter knows only their addresses
        addresses = np.array([0, *map(Tensor.data_ptr, self._held)])  # each run puts the sample's in the first place
        self._arguments = program.code, program.details, addresses, memory, program.picks, results.numpy()
        self._draws = _draws(recording, storages)

        # In the order of `Recording.wanted`: the loss, the values for the curves, the gradients, any TD errors
        recorded = recording.result
        numbers = 1 + len(recorded.values)
        self._values = results.numpy()[1:numbers]
        tensors = []
        for part, view in zip(program.results[numbers:], recording.wanted[numbers:], strict=True):
            flat = results[part] if isinstance(part, slice) else storages[part]
            tensors.append(flat.view(view.shape))
        td_errors = None if recorded.td_errors is None else tensors.pop()
        gradients = dict(zip(recorded.gradients, tensors, strict=True))
        self._result = Differentiated(0.0, gradients, td_errors, recorded.names, [])

    def run(self, rows: NDArray[np.float32], weights: NDArray[np.float64]) -> Differentiated:
        """The loss and its gradients for these replay rows and importance weights."""
        if rows.shape != self._shape or weights.shape != self._shape[:1]:  # the interpreter checks no bounds
            raise ValueError(f"expected replay rows of shape {self._shape} and a weight for each, not {rows.shape}")
        for draw in self._draws:
            draw()
        self._result.loss = interpreter.run(*self._arguments, np.ascontiguousarray(rows, np.float32), weights)
        self._result.values = self._values.tolist()
        return self._result


def _storages(recording: Recording) -> list[Tensor]:
    """A flat tensor for each storage. Those that the pass made are copies, so that Torch's result is kept."""
    storages = []
    for number, tensor in enumerate(recording.tensors):
        whole = whole_of(tensor)
        storages.append(whole if number in recording.outside else whole.clone())
    return storages


def _draws(recording: Recording, storages: list[Tensor]) -> list[Callable[[], Tensor]]:
    """Calls that draw the loss's random numbers anew. Torch does it, in the same order, so a seed gives the same."""
    draws = []
    for step in recording.steps:
        view = step.results[0]
        if step.name == "drawn" and view:
            [method] = step.arguments
            tensor = storages[view.storage].as_strided(view.shape, view.strides)
            draws.append(getattr(tensor, method))
    return draws
