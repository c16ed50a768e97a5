"""The reader's data in memory: a `Column` of cells, and the `Entries` that a table's checked rows become.

A column is held as its distinct cells and a code for each row, since a million trials have few distinct cells to parse.
That is what pandas calls a categorical, but importing pandas takes far longer than reading a usual file.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jamlab.fusion.records import Array

Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Column:
    """Row i holds the cell `values[codes[i]]`. Each of `values` is in some row."""

    name: str
    values: NDArray[np.object_]
    codes: Codes

    @classmethod
    def filled(cls, name: str, value: object, rows: int) -> Self:
        """A column that has `value` in every row."""
        return cls(name, np.array([value], dtype=object), np.zeros(rows, dtype=np.intp))

    def per_row(self, read: Callable[[Any], object], dtype: DTypeLike = bool) -> NDArray[Any]:
        """`read` of every row's cell. It is called once for each distinct cell."""
        return np.array([read(value) for value in self.values], dtype=dtype)[self.codes]

    def first(self, rows: Mask) -> Any:
        """The cell in the first of `rows`."""
        return self.values[self.codes[rows.argmax()]]

    def converted(self, convert: Callable[[Any], Any]) -> "Column":
        """Cells that `convert` makes equal become one value."""
        merged = column_of(self.name, map(convert, self.values))
        return replace(merged, codes=merged.codes[self.codes])

    def take(self, rows: Mask) -> Self:
        """Only these rows, and only the values that they hold."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=self.values.size) > 0
        new_codes = np.cumsum(used) - 1
        return replace(self, values=self.values[used], codes=new_codes[codes])


class ColumnBuilder:
    """Takes cells in batches, so that no table is held as text.

    A dictionary gives each distinct cell its code. That is slow for a million serial numbers, so until some cell
    repeats the cells are only listed, and their sorted hashes show when one has.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._code_of: dict[object, int] = defaultdict(itertools.count().__next__)  # a new cell gets the next code
        self._codes: list[int] = []
        self._listed: list[object] = []
        self._hashes: list[NDArray[np.int64]] = []  # of the listed cells, by batch
        self._checked = 0  # how many of those are known to differ

    @property
    def distinct(self) -> int:
        """How many different cells it holds, at most."""
        return len(self._code_of) + len(self._listed)

    def extend(self, cells: Iterable[object]) -> None:
        """Add the next rows' cells."""
        if self._code_of:
            self._encode(cells)
            return
        batch = list(cells)
        self._listed += batch
        self._hashes.append(np.fromiter(map(hash, batch), np.int64, len(batch)))
        if len(self._listed) >= 4 * self._checked:  # ever more seldom, so that all sorts cost little more than the last
            self._look_for_repeats()

    def column(self) -> Column:
        """All the cells so far."""
        self._look_for_repeats()
        if self._code_of:
            values = np.fromiter(self._code_of, object, len(self._code_of))
            return Column(self.name, values, np.fromiter(self._codes, np.intp, len(self._codes)))
        values = np.fromiter(self._listed, object, len(self._listed))
        return Column(self.name, values, np.arange(values.size))

    def _encode(self, cells: Iterable[object]) -> None:
        self._codes.extend(map(self._code_of.__getitem__, cells))

    def _look_for_repeats(self) -> None:
        if len(self._listed) <= self._checked:
            return
        self._checked = len(self._listed)
        hashes = np.sort(np.concatenate(self._hashes))
        if (hashes[1:] == hashes[:-1]).any():
            self._encode(self._listed)
            self._listed = []
            self._hashes = []


def column_of(name: str, cells: Iterable[object]) -> Column:
    """A column of these cells, in order."""
    builder = ColumnBuilder(name)
    remaining = iter(cells)
    builder.extend(itertools.islice(remaining, 1000))  # if these repeat, the rest need not be listed
    builder.extend(remaining)
    return builder.column()


def joined(columns: Sequence[Column]) -> Column:
    """The columns one below the other, under the first one's name."""
    merged = column_of(columns[0].name, itertools.chain.from_iterable(column.values for column in columns))
    codes = []
    start = 0  # of this column's values among those of all
    for column in columns:
        codes.append(merged.codes[start + column.codes])
        start += column.values.size
    return replace(merged, codes=np.concatenate(codes))


def ranks(*keys: NDArray[Any]) -> Codes:
    """Number the combinations of `keys` from 0, in sorted order."""
    combined = _ranks(keys[0])
    for key in map(_ranks, keys[1:]):
        combined = _ranks(combined * (key.max(initial=0) + 1) + key)
    return combined


def determines(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether rows that agree in `first` agree in `second`."""
    codes = _ranks(first)
    seen = np.empty(codes.max(initial=0) + 1, dtype=second.dtype)
    seen[codes] = second
    return bool((seen[codes] == second).all())


def _ranks(key: NDArray[Any]) -> Codes:
    small_integers = key.dtype.kind == "i" and key.size and key.min() >= 0 and key.max() < 4 * key.size
    if small_integers:  # counting them is quicker than sorting
        rank_of = np.cumsum(np.bincount(key) > 0) - 1
        return rank_of[key]
    return np.searchsorted(np.unique(key), key)


@dataclass(frozen=True, eq=False)
class Entries:
    """The checked rows of any table in one form, with the further columns still to be judged."""

    source: Column
    row_numbers: Codes
    stage: Column
    levels: Array
    successes: Array
    trials: Array
    by_outcome: Mask  # the row's trials were listed together for having one outcome, so it shows no scatter
    origin: Column  # of a row from `jamlab trials`, and otherwise ""
    further: dict[str, Column]  # by plain name

    @property
    def size(self) -> int:
        """The number of rows."""
        return self.levels.size

    @property
    def single(self) -> bool:
        """Whether each row is one trial."""
        return bool(self.trials.max() == 1)

    def place(self, rows: Mask) -> str:
        """Where the first of `rows` stands."""
        return f"{self.source.first(rows)}, row {self.row_numbers[rows.argmax()]}"

    def take(self, rows: Mask) -> "Entries":
        """Only these rows."""
        if rows.all():
            return self
        return Entries(
            source=self.source.take(rows),
            row_numbers=self.row_numbers[rows],
            stage=self.stage.take(rows),
            levels=self.levels[rows],
            successes=self.successes[rows],
            trials=self.trials[rows],
            by_outcome=self.by_outcome[rows],
            origin=self.origin.take(rows),
            further={key: column.take(rows) for key, column in self.further.items()},
        )


def join(parts: Sequence[Entries]) -> Entries:
    """The parts one below the other. A further column that a part lacks is blank in its rows."""
    if len(parts) == 1:
        return parts[0]
    names: dict[str, str] = {}
    for part in reversed(parts):  # so that the first part's spelling stands
        names |= {key: column.name for key, column in part.further.items()}
    further = {}
    for key, name in names.items():
        further[key] = joined([part.further.get(key) or Column.filled(name, None, part.size) for part in parts])
    return Entries(
        source=joined([part.source for part in parts]),
        row_numbers=np.concatenate([part.row_numbers for part in parts]),
        stage=joined([part.stage for part in parts]),
        levels=np.concatenate([part.levels for part in parts]),
        successes=np.concatenate([part.successes for part in parts]),
        trials=np.concatenate([part.trials for part in parts]),
        by_outcome=np.concatenate([part.by_outcome for part in parts]),
        origin=joined([part.origin for part in parts]),
        further=further,
    )
