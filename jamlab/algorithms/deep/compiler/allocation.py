"""Dropping the instructions whose results nothing uses, and using rows again, so that they stay in the cache."""

import itertools

import numpy as np

from jamlab.algorithms.deep.compiler.symbols import FIRST_RESULT, Assembler
from jamlab.algorithms.deep.kernels.machine import Integers, Operation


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
