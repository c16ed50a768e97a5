"""Tensors as arrays of places in the machine's rows. Arithmetic on them writes instructions."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jamlab.algorithms.deep.kernels.interpreter import WEIGHTS, ZEROS, Integers, Operation

MAX_FLOATS, MAX_RESULTS = 2**28, 2**17  # in rows with fixed numbers; instructions
FIRST_RESULT = 2**19  # rows from here on get their true numbers once all code is written


class Untranslatable(Exception):
    """Says what the loss does that the machine cannot."""


class Assembler:
    """Gives each result a row of its own.

    A place is `row × (batch + 1) + lane`. Lanes from 1 are the samples; lane 0 is a value that all of them share.
    """

    def __init__(self, batch: int) -> None:
        self.batch, self.rows = batch, WEIGHTS + 1
        self.code: list[tuple[int, ...]] = []
        self.constants: dict[float, int] = {0.0: ZEROS}
        self._known: dict[tuple[int, ...], int] = {}

    def new_rows(self, count: int) -> int:
        """The first of some rows that keep their numbers."""
        self.rows += count
        if self.rows > min(FIRST_RESULT, MAX_FLOATS // self.batch):
            raise Untranslatable("it is too large")
        return self.rows - count

    def emit(self, operation: Operation, a: int, b: int = 0, c: int = 0) -> int:
        """The row that holds the result."""
        neutral = {Operation.ADD: ZEROS, Operation.MULTIPLY: self.constants.get(1.0)}.get(operation)
        if neutral in (a, b):
            return b if a == neutral else a
        if (key := (operation, a, b, c)) not in self._known:
            if len(self._known) == MAX_RESULTS:
                raise Untranslatable("it is too large")
            self._known[key] = FIRST_RESULT + len(self._known)
            self.code.append((operation, self._known[key], a, b, c))
        return self._known[key]

    def shared(self, rows: Any) -> "Symbols":
        """Rows that hold the same value for all samples."""
        return Symbols(self, np.asarray(rows, np.int64) * (self.batch + 1))

    def per_sample(self, rows: Any) -> "Symbols":
        """The rows' values, with the samples as a new first axis."""
        return Symbols(self, np.add.outer(np.arange(self.batch) + 1, self.shared(rows).places))

    def symbols(self, values: Any) -> "Symbols":
        """Symbols as they are, and numbers as constants."""
        if isinstance(values, Symbols):
            return values
        distinct, inverse = np.unique(np.asarray(values, np.float64), return_inverse=True)
        if np.isnan(distinct).any():
            raise Untranslatable("it holds NaN")
        for value in distinct.tolist():
            if value not in self.constants:
                self.constants[value] = self.new_rows(1)
        return self.shared(np.array([self.constants[value] for value in distinct.tolist()])[inverse])


class Symbols:
    """Broadcasts as an array does. A comparison gives 0 or 1."""

    __array_ufunc__ = None  # an array on the left leaves the arithmetic to this class

    def __init__(self, assembler: Assembler, places: Integers) -> None:
        self.assembler, self.places = assembler, np.asarray(places)
        self.shape = self.places.shape

    def like(self, places: Any) -> Self:
        return type(self)(self.assembler, places)

    def split(self) -> tuple[Integers, Integers]:
        """The rows and the lanes."""
        return np.divmod(self.places, self.assembler.batch + 1)

    def apply(self, operation: Operation, *others: Any) -> Self:
        """An operation with this as its first operand."""
        assembler = self.assembler
        places = np.broadcast_arrays(self.places, *(assembler.symbols(each).places for each in others))
        rows, lanes = self.like(np.stack(places)).split()
        if ((lanes != (lane := lanes.max(0))) & (lanes != 0)).any():
            raise Untranslatable("it combines different samples of the batch")
        bounds = (FIRST_RESULT + MAX_RESULTS,) * len(rows)
        distinct, inverse = np.unique(np.ravel_multi_index(tuple(rows), bounds), return_inverse=True)
        operands = np.transpose(np.unravel_index(distinct, bounds)).tolist()
        results = np.array([assembler.emit(operation, *each) for each in operands], np.int64)
        return self.like(results[inverse] * (assembler.batch + 1) + lane)

    def reduce(self, operation: Operation, axes: int | Sequence[int] | None, keep: bool = False) -> Self:
        """The sum for ADD, or the greatest for MAXIMUM. No axes means all, as in Torch."""
        if not self.shape:
            return self
        axes = (axes,) if isinstance(axes, int) else tuple(axes or range(len(self.shape)))
        terms = np.moveaxis(self.places, axes, range(len(axes)))
        shape, batch = terms.shape[len(axes) :], self.assembler.batch
        terms = terms.reshape(-1, *shape)
        if np.ptp(terms % (batch + 1), axis=0).any() and len(terms) % batch == 0:
            samples = np.sort(terms, axis=0).reshape(-1, batch, *shape).swapaxes(0, 1)
            if (samples == self.assembler.per_sample(samples[0] // (batch + 1)).places).all():
                over_batch = Operation.TOTAL if operation == Operation.ADD else Operation.GREATEST
                result = self.like(samples[0])._pairwise(operation).apply(over_batch)
                terms = result.places[None] - 1
        result = self.like(terms)._pairwise(operation)
        return self.like(np.expand_dims(result.places, axes)) if keep else result

    def _pairwise(self, operation: Operation) -> Self:
        terms = self.places
        while half := len(terms) // 2:
            joined = self.like(terms[:half]).apply(operation, self.like(terms[half : 2 * half]))
            terms = np.concatenate([joined.places, terms[2 * half :]])
        return self.like(terms[0])

    def where(self, first: Any, second: Any) -> Self:
        """`first` where this is not 0, and else `second`."""
        return self.apply(Operation.WHERE, first, second)

    def equals(self, other: Any) -> Self:
        return self.apply(Operation.EQUAL, other)

    def __add__(self, other: Any) -> Self:
        return self.apply(Operation.ADD, other)

    def __sub__(self, other: Any) -> Self:
        return self.apply(Operation.SUBTRACT, other)

    def __mul__(self, other: Any) -> Self:
        return self.apply(Operation.MULTIPLY, other)

    def __truediv__(self, other: Any) -> Self:
        return self.apply(Operation.DIVIDE, other)

    def __lt__(self, other: Any) -> Self:
        return self.apply(Operation.LESS, other)

    def __gt__(self, other: Any) -> "Symbols":
        return self.assembler.symbols(other) < self

    def __rsub__(self, other: Any) -> "Symbols":
        return self.assembler.symbols(other) - self

    def __rtruediv__(self, other: Any) -> "Symbols":
        return self.assembler.symbols(other) / self

    def __neg__(self) -> Self:
        return self * -1

    __radd__, __rmul__ = __add__, __mul__
