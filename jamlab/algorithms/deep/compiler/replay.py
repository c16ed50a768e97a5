"""Replaying a recorded loss on a CPU, by the interpreter in `kernels/interpreter.py`."""

import numpy as np
import torch
from numpy.typing import NDArray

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
        batch, result = shape[0], recording.result
        wholes = enumerate(map(whole_of, recording.tensors))
        storages = [each if number in recording.outside else each.clone() for number, each in wholes]
        program = translate(recording.steps, tuple(map(len, storages)), recording.wanted, batch)

        memory = dense.new_rows(program.rows, batch)
        memory[:] = 0
        for row, value in program.constants.items():
            memory[row, :batch] = value
        results = torch.zeros(len(program.picks))
        self._held = [storages[number] for number in program.addresses]  # the machine knows only their addresses
        addresses = np.array([0, *(each.data_ptr() for each in self._held)])
        self._arguments = program.code, program.details, addresses, memory, program.picks, results.numpy()
        self._draws = [
            getattr(storages[view.storage].as_strided(view.shape, view.strides), step.arguments[0])
            for step in recording.steps
            if step.name == "drawn" and (view := step.results[0])
        ]

        numbers = 1 + len(result.values)  # the loss comes first
        self._values = results.numpy()[1:numbers]
        tensors = [
            (results[part] if isinstance(part, slice) else storages[part]).view(view.shape)
            for part, view in zip(program.results[numbers:], recording.wanted[numbers:], strict=True)
        ]
        errors = None if result.td_errors is None else tensors.pop()
        gradients = dict(zip(result.gradients, tensors, strict=True))
        self._found = Differentiated(0.0, gradients, errors, result.names, [])

    def run(self, rows: NDArray[np.float32], weights: NDArray[np.float64]) -> Differentiated:
        if rows.shape != self._shape or weights.shape != self._shape[:1]:  # the machine checks no bounds
            raise ValueError(f"expected replay rows of shape {self._shape} and a weight for each, not {rows.shape}")
        for draw in self._draws:
            draw()
        self._found.loss = interpreter.run(*self._arguments, np.ascontiguousarray(rows, np.float32), weights)
        self._found.values = self._values.tolist()
        return self._found
