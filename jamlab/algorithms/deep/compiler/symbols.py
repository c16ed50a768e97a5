"""Tensors as arrays of places in the interpreter's rows. Arithmetic on them writes instructions.

An operation on `Symbols` broadcasts its operands' places as NumPy would, and asks the `Assembler` for one instruction
for each distinct combination of rows. The package's docstring explains rows, lanes and places.
"""

from collections.abc import Sequence
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jamlab.algorithms.deep.kernels.interpreter import WEIGHTS, ZEROS, Integers, Operation

MAX_FLOATS = 2**28  # in the rows that have fixed numbers
MAX_RESULTS = 2**17  # of instructions
FIRST_RESULT = 2**19  # rows from here on get their true numbers once all code is written

Operand: TypeAlias = "Symbols | ArrayLike"
Axes = int | Sequence[int] | None


class Untranslatable(Exception):
    """Says what the loss does that the interpreter cannot. The words follow "because"."""


class Assembler:
    """Collects instructions, and gives each result a row of its own.

    Attributes:
        batch: The number of samples.
        rows: How many rows have fixed numbers so far.
        code: The instructions, as (operation, target, a, b, c).
        constants: The row of each constant.
    """

    def __init__(self, batch: int) -> None:
        self.batch = batch
        self.rows = WEIGHTS + 1
        self.code: list[tuple[int, ...]] = []
        self.constants: dict[float, int] = {0.0: ZEROS}
        self._results: dict[tuple[int, ...], int] = {}  # by operation and operands, so that nothing is done twice

    def new_rows(self, count: int) -> int:
        """The first of some rows that keep their numbers."""
        first = self.rows
        self.rows += count
        if self.rows > min(FIRST_RESULT, MAX_FLOATS // self.batch):
            raise Untranslatable("it is too large")
        return first

    def emit(self, operation: Operation, a: int, b: int = 0, c: int = 0) -> int:
        """Write an instruction, unless its result is at hand. Returns the row that holds the result."""
        neutral = self._neutral_row(operation)
        if a == neutral:
            return b
        if b == neutral:
            return a
        key = (operation, a, b, c)
        if key not in self._results:
            if len(self._results) == MAX_RESULTS:
                raise Untranslatable("it is too large")
            target = FIRST_RESULT + len(self._results)
            self._results[key] = target
            self.code.append((operation, target, a, b, c))
        return self._results[key]

    def _neutral_row(self, operation: Operation) -> int | None:
        """The operand that leaves the other as it is. Rules are full of these, as in `a + b * alpha`."""
        if operation == Operation.ADD:
            return ZEROS
        if operation == Operation.MULTIPLY:
            return self.constants.get(1.0)
        return None

    def shared(self, rows: ArrayLike) -> "Symbols":
        """Rows that hold the same value for all samples."""
        return Symbols(self, np.asarray(rows, np.int64) * (self.batch + 1))

    def per_sample(self, rows: ArrayLike) -> "Symbols":
        """The rows' values, with the samples as a new first axis."""
        lanes = np.arange(self.batch) + 1
        return Symbols(self, np.add.outer(lanes, self.shared(rows).places))

    def symbols(self, values: Operand) -> "Symbols":
        """Symbols as they are, and numbers as constants."""
        if isinstance(values, Symbols):
            return values
        distinct, inverse = np.unique(np.asarray(values, np.float64), return_inverse=True)
        if np.isnan(distinct).any():
            raise Untranslatable("it holds NaN")
        rows = np.array([self._constant_row(value) for value in distinct.tolist()])
        return self.shared(rows[inverse])

    def _constant_row(self, value: float) -> int:
        if value not in self.constants:
            self.constants[value] = self.new_rows(1)
        return self.constants[value]


class Symbols:
    """The places of a tensor's elements. It broadcasts as an array does, and a comparison gives 0 or 1."""

    __array_ufunc__ = None  # an array on the left leaves the arithmetic to this class

    def __init__(self, assembler: Assembler, places: ArrayLike) -> None:
        self.assembler = assembler
        self.places: Integers = np.asarray(places)
        self.shape = self.places.shape

    def like(self, places: ArrayLike) -> Self:
        """Other places in the same program."""
        return type(self)(self.assembler, places)

    def split(self) -> tuple[Integers, Integers]:
        """The rows and the lanes."""
        return np.divmod(self.places, self.assembler.batch + 1)

    def apply(self, operation: Operation, *others: Operand) -> Self:
        """An operation, element by element, with this as its first operand."""
        assembler = self.assembler
        other_places = [assembler.symbols(other).places for other in others]
        operands = self.like(np.stack(np.broadcast_arrays(self.places, *other_places)))
        rows, lanes = operands.split()
        # An element belongs to the sample of its operands, or is shared if all of them are.
        result_lanes = lanes.max(0)
        if ((lanes != result_lanes) & (lanes != 0)).any():
            raise Untranslatable("it combines different samples of the batch")
        # One instruction for each distinct combination of rows. As single integers, they are much quicker to sort.
        bounds = (FIRST_RESULT + MAX_RESULTS,) * len(rows)
        distinct, inverse = np.unique(np.ravel_multi_index(tuple(rows), bounds), return_inverse=True)
        combinations = np.transpose(np.unravel_index(distinct, bounds)).tolist()
        result_rows = np.array([assembler.emit(operation, *combination) for combination in combinations], np.int64)
        return self.like(result_rows[inverse] * (assembler.batch + 1) + result_lanes)

    def reduce(self, operation: Operation, axes: Axes, keep: bool = False) -> Self:
        """The sum for ADD, or the greatest for MAXIMUM. No axes means all, as in Torch."""
        if not self.shape:
            return self
        if isinstance(axes, int):
            axes = (axes,)
        elif not axes:
            axes = range(len(self.shape))
        terms = np.moveaxis(self.places, axes, range(len(axes)))
        result_shape = terms.shape[len(axes) :]
        terms = terms.reshape(-1, *result_shape)
        first_sample = self._terms_of_first_sample(terms)
        if first_sample is None:
            result = self.like(terms)._pairwise(operation)
        else:
            over_batch = Operation.TOTAL if operation == Operation.ADD else Operation.GREATEST
            result = self.like(first_sample)._pairwise(operation).apply(over_batch)
            result = self.like(result.places - 1)  # from the first sample's lane to the shared one
        if keep:
            return self.like(np.expand_dims(result.places, tuple(axes)))
        return result

    def _terms_of_first_sample(self, terms: Integers) -> Integers | None:
        """If the terms along the first axis are whole rows, with every sample once, the first sample's. Else None."""
        batch = self.assembler.batch
        _, lanes = self.like(terms).split()
        spans_samples = np.ptp(lanes, axis=0).any()
        if not spans_samples or len(terms) % batch:
            return None
        # Sorted places run through one row's lanes before the next row's.
        by_sample = np.sort(terms, axis=0).reshape(-1, batch, *terms.shape[1:]).swapaxes(0, 1)
        rows, _ = self.like(by_sample[0]).split()
        if (by_sample == self.assembler.per_sample(rows).places).all():
            return by_sample[0]
        return None

    def _pairwise(self, operation: Operation) -> Self:
        """Reduce the first axis by joining its halves until one term is left."""
        terms = self.places
        while len(terms) > 1:
            half = len(terms) // 2
            joined = self.like(terms[:half]).apply(operation, self.like(terms[half : 2 * half]))
            terms = np.concatenate([joined.places, terms[2 * half :]])
        return self.like(terms[0])

    def where(self, first: Operand, second: Operand) -> Self:
        """`first` where this is not 0, and else `second`."""
        return self.apply(Operation.WHERE, first, second)

    def equals(self, other: Operand) -> Self:
        """1 where the two are equal, and else 0."""
        return self.apply(Operation.EQUAL, other)

    def __add__(self, other: Operand) -> Self:
        return self.apply(Operation.ADD, other)

    def __sub__(self, other: Operand) -> Self:
        return self.apply(Operation.SUBTRACT, other)

    def __mul__(self, other: Operand) -> Self:
        return self.apply(Operation.MULTIPLY, other)

    def __truediv__(self, other: Operand) -> Self:
        return self.apply(Operation.DIVIDE, other)

    def __lt__(self, other: Operand) -> Self:
        return self.apply(Operation.LESS, other)

    def __gt__(self, other: Operand) -> "Symbols":
        return self.assembler.symbols(other) < self

    def __rsub__(self, other: Operand) -> "Symbols":
        return self.assembler.symbols(other) - self

    def __rtruediv__(self, other: Operand) -> "Symbols":
        return self.assembler.symbols(other) / self

    def __neg__(self) -> Self:
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__
