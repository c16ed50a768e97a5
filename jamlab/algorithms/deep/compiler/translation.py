"""From a recording to the machine's instructions.

Each storage of the recording has a shadow that holds its elements' places. Views and changes in place then need no
rules, since they are views and changes of the shadow.

Dropping the instructions whose results nothing uses, and using rows again, so that they stay in the cache.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import torch

from jamlab.algorithms.deep.compiler.recording import Step, View
from jamlab.algorithms.deep.compiler.rules import MOVES, ON_BOOLEANS, RULES
from jamlab.algorithms.deep.compiler.symbols import FIRST_RESULT, Assembler, Symbols, Untranslatable
from jamlab.algorithms.deep.kernels import dense
from jamlab.algorithms.deep.kernels.interpreter import SAMPLE, WEIGHTS, Integers, Operation


def allocate(assembler: Assembler, wanted: list[int]) -> tuple[Integers, list[int], int]:
    """The final code, the rows where the `wanted` ones are in the end, and the number of rows."""
    unused, free = itertools.count(assembler.rows), list[int]()
    given: dict[int, int] = {}

    def row_for(row: int) -> int:
        if row >= FIRST_RESULT and row not in given:
            given[row] = free.pop() if free else next(unused)
        return given.get(row, row)

    final, code = list(map(row_for, wanted)), []
    # From the end, a result takes a row at its last use, and gives it up where it is made.
    for operation, target, *operands in reversed(assembler.code):
        if target < FIRST_RESULT or target in given:
            code.append(
                (operation, row_for(target), *(map(row_for, operands) if operation < Operation.LOAD else operands))
            )
            free += [given[target]] if target in given else []
    return np.array(code[::-1], np.int64), final, next(unused)


MAX_OUTSIDE = 1024  # elements of a tensor from outside, each of which fills a row
_ON_WEIGHTS = "it calculates with a network's weights"


class Program(NamedTuple):
    """The arguments of `machine.run` that all seeds share."""

    code: Integers
    details: Integers
    picks: Integers
    rows: int
    constants: dict[int, float]  # by row
    addresses: list[int]  # the storage of each address number after `SAMPLE`
    results: list[slice | int]  # for each wanted tensor, its part of the picks or else its storage


@functools.lru_cache(maxsize=16)
def translate(steps: tuple[Step, ...], sizes: tuple[int, ...], wanted: tuple[View, ...], batch: int) -> Program:
    """`sizes` are those of the storages. Raises `Untranslatable`."""
    translator = _Translator(sizes, batch)
    for number, step in enumerate(steps):
        try:
            translator.add(number, step)
        except (TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError):  # an unusual form of a call
            raise Untranslatable(f"it uses `{step.name}` in a way that has no translation") from None
    return translator.finish(wanted)


class _Translator:
    def __init__(self, sizes: tuple[int, ...], batch: int) -> None:
        self.sizes, self.batch, self.assembler = sizes, batch, Assembler(batch)
        self.shadows: dict[int, Integers] = {}
        self.outside: set[int] = set()
        self.gradients: dict[int, int] = {}  # storages that hold a gradient of weights, and where it is kept
        self.addresses: list[int] = []
        self.details: list[int] = []
        self.passes: dict[int, tuple[Any, ...]] = {}
        self.shared_blocks: dict[Any, int] = {}

    def add(self, number: int, step: Step) -> None:
        result: Any = step.results[0]
        if any(
            each and each.shape and each.dtype.is_floating_point and each.dtype != torch.float32
            for each in step.results
        ):
            raise Untranslatable("it calculates in another precision")
        if step.name == "forward":
            self.passes[number] = self.forward(result, *step.arguments)
        elif step.name == "backward":
            self.backward(result, step.results[1], self.passes[step.arguments[0]], step.arguments[1])
        elif step.name == "column":
            self.write(result, self.column(result, *step.arguments))
        elif step.name == "drawn":
            self.write(result, self.loaded(result))
        elif step.name == "outside" and step.arguments[0] is None:
            self.outside.add(result.storage)
        elif step.name in ("constant", "outside"):
            values = np.array(step.arguments[0])
            self.write(result, self.assembler.symbols(values.reshape(result.shape if values.size != 1 else ())))
        elif step.name in ("add", "add_") and all(
            getattr(each, "storage", None) in self.gradients for each in step.arguments
        ):
            first, second = (self.gradients.pop(each.storage) for each in step.arguments)
            self.assembler.code.append(
                (Operation.ACCUMULATE, 0, *map(self.address, (first, second)), self.sizes[first])
            )
            self.gradients[result.storage] = first
        else:
            values = self.calculate(step)
            for view, value in zip(step.results, values if isinstance(values, tuple) else [values], strict=True):
                self.write(view, value)  # type: ignore[arg-type]

    def calculate(self, step: Step) -> Any:
        name, named = step.name.removesuffix("_"), dict(step.named)
        if name in MOVES:
            places = _each_view(step.arguments, lambda view: torch.from_numpy(self.read(view).places))
            return Symbols(self.assembler, step.function(*places, **named).numpy())
        truth = step.results[0].dtype == torch.bool  # type: ignore[union-attr]
        if (name := ON_BOOLEANS.get(name, name) if truth else name) not in RULES:
            raise Untranslatable(f"`{name}` has no translation")
        values = RULES[name](*_each_view(step.arguments, self.read), **named)
        return values.where(1, 0) if truth and name in ("add", "copy", "fill") else values

    def read(self, view: View) -> Symbols:
        if view.storage in self.gradients or (view.storage in self.outside and self.sizes[view.storage] > MAX_OUTSIDE):
            raise Untranslatable(_ON_WEIGHTS)
        if view.storage in self.outside:
            return self.loaded(view, per_sample=False)
        return Symbols(self.assembler, self.shadow(view).copy())

    def write(self, view: View, values: Symbols) -> None:
        self.shadow(view)[...] = values.places

    def shadow(self, view: View) -> Integers:
        if view.storage not in self.shadows:
            self.shadows[view.storage] = np.zeros(self.sizes[view.storage], np.int64)
        strides = [8 * each for each in view.strides]
        return np.ndarray(view.shape, np.int64, self.shadows[view.storage], 8 * view.offset, strides)

    def address(self, storage: int) -> int:
        if storage not in self.addresses:
            self.addresses.append(storage)
        return SAMPLE + 1 + self.addresses.index(storage)

    def column(self, view: View, start: int | None, width: int) -> Symbols:
        """Part of the replay rows, or with no `start` the importance weights."""
        if start is None:
            return self.assembler.per_sample(WEIGHTS)
        rows = [
            self.assembler.emit(Operation.LOAD, SAMPLE, start + at, width) for at in range(math.prod(view.shape[1:]))
        ]
        return self.assembler.per_sample(np.reshape(rows, view.shape[1:]))

    def loaded(self, view: View, per_sample: bool = True) -> Symbols:
        """A tensor's values as they are at each run."""
        offsets = np.asarray(view.offset + np.tensordot(np.array(view.strides, np.int64), np.indices(view.shape), 1))
        axis = view.shape.index(self.batch) if per_sample and self.batch in view.shape else None
        starts, step = (offsets, 0) if axis is None else (offsets.take(0, axis), view.strides[axis])
        place = self.address(view.storage)
        rows = np.reshape(
            [self.assembler.emit(Operation.LOAD, place, at, step) for at in starts.ravel().tolist()], starts.shape
        )
        if axis is None:
            return self.assembler.shared(rows)
        return Symbols(self.assembler, np.moveaxis(self.assembler.per_sample(rows).places, 0, axis))

    def block(self, key: Any, rows: int) -> int:
        """Rows that all who give this key share, so that they stay in the cache."""
        if key not in self.shared_blocks:
            self.shared_blocks[key] = self.assembler.new_rows(rows)
        return self.shared_blocks[key]

    def scratch(self, sizes: tuple[int, ...], layer_norm: bool) -> int:
        rows = max(dense.record_rows(np.array(sizes), layer_norm), dense.scratch_rows(np.array(sizes)))
        return self.block(rows, rows)

    def gathered(self, values: Symbols) -> int:
        """A block with a row for each column of `values`, and one to spare."""
        rows, lanes = values.split()
        own = (lanes == 0) | (lanes == np.arange(len(lanes))[:, None] + 1)
        if len(rows) != self.batch or not (own & (rows == rows[0])).all():
            raise Untranslatable("it gives a network other samples than those of the batch")
        sources = tuple(rows[0].tolist())
        new, start = sources not in self.shared_blocks, self.block(sources, len(sources) + 1)
        self.assembler.code += [(Operation.COPY, start + at, row, 0, 0) for at, row in enumerate(sources) if new]
        return start

    def call(self, operation: Operation, *details: int) -> None:
        self.assembler.code.append((operation, 0, len(self.details), len(self.details) + len(details), 0))
        self.details += details

    def forward(self, result: View, weights: View, inputs: View, sizes: Any, layer_norm: bool, keep: bool) -> Any:
        if (
            weights.storage not in self.outside
            or weights.offset
            or math.prod(weights.shape) != self.sizes[weights.storage]
        ):
            raise Untranslatable(_ON_WEIGHTS)
        first, height = self.gathered(self.read(inputs)), dense.record_rows(np.array(sizes), layer_norm)
        networks, outputs = [], []
        for offset in range(0, self.sizes[weights.storage], weights.shape[1]):
            record = self.assembler.new_rows(height) if keep else self.scratch(sizes, layer_norm)
            last = self.assembler.new_rows(sizes[-1])
            networks.append((self.address(weights.storage), offset, layer_norm, first, record))
            self.call(Operation.FORWARD, *networks[-1], last, 0, 0, 0, *sizes)
            outputs.append(self.assembler.per_sample(last + np.arange(sizes[-1])).places)
        self.shadow(result)[...] = np.reshape(outputs, result.shape)
        return networks, sizes, layer_norm

    def backward(self, for_weights: View | None, for_inputs: View | None, forward: Any, gradients: View) -> None:
        (networks, sizes, layer_norm), total = forward, self.assembler.symbols(0)
        if for_weights:
            self.gradients[for_weights.storage] = for_weights.storage
        place = self.address(for_weights.storage) if for_weights else 0
        for network, places in zip(
            networks, self.read(gradients).places.reshape(len(networks), self.batch, -1), strict=True
        ):
            last, first = self.gathered(total.like(places)), self.assembler.new_rows(sizes[0]) if for_inputs else 0
            self.call(Operation.BACKWARD, *network, last, place, first, self.scratch(sizes, layer_norm), *sizes)
            total += self.assembler.per_sample(first + np.arange(sizes[0])) if for_inputs else 0
        if for_inputs:
            self.write(for_inputs, total)

    def finish(self, wanted: tuple[View, ...]) -> Program:
        results: list[slice | int] = []
        places = np.zeros(0, np.int64)
        for view in wanted:
            if view.storage in self.gradients:
                results.append(self.gradients[view.storage])
            else:
                results.append(slice(len(places), len(places) + math.prod(view.shape)))
                places = np.append(places, self.read(view).places)
        rows, lanes = Symbols(self.assembler, places).split()
        code, final, count = allocate(self.assembler, rows.tolist())
        picks = np.array(final) * dense.row_stride(self.batch) + np.maximum(lanes - 1, 0)
        constants = {row: value for value, row in self.assembler.constants.items()}
        return Program(code, np.array(self.details, np.int64), picks, count, constants, self.addresses, results)


def _each_view(value: Any, change: Any) -> Any:
    if isinstance(value, View):
        return change(value)
    return tuple(_each_view(each, change) for each in value) if isinstance(value, tuple) else value
