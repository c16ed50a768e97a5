"""A column as its distinct cells and a code for each row. A million trials have few distinct cells to parse.

The checked rows of any table in one form, with the further columns still to be judged.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jamlab.fusion.records import Array

Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: NDArray[np.object_]
    codes: Codes

    @classmethod
    def filled(cls, name: str, value: object, rows: int) -> Self:
        return cls(name, np.array([value], dtype=object), np.zeros(rows, dtype=np.intp))

    def each(self, read: Callable[[Any], Any], dtype: DTypeLike = bool) -> NDArray[Any]:
        """`read` of every row's cell."""
        return np.array([read(value) for value in self.values], dtype=dtype)[self.codes]

    def converted(self, convert: Callable[[Any], Any]) -> "Column":
        """Cells that `convert` makes equal become one value."""
        merged = column_of(self.name, map(convert, self.values))
        return replace(merged, codes=merged.codes[self.codes])

    def take(self, rows: Mask) -> Self:
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=self.values.size) > 0
        return replace(self, values=self.values[used], codes=(np.cumsum(used) - 1)[codes])


class ColumnBuilder:
    """Takes cells in batches, so that no table is held as text."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._known: dict[Any, int] = defaultdict(itertools.count().__next__)
        self._codes: list[int] = []
        # Looking up a million serial numbers is slow. While no cell repeats they are only listed, with their hashes.
        self._listed: list[Any] = []
        self._hashes: list[NDArray[np.int64]] = []
        self._checked = 0

    @property
    def distinct(self) -> int:
        return len(self._known) + len(self._listed)

    def extend(self, cells: Iterable[Any]) -> None:
        if self._known:
            self._codes.extend(map(self._known.__getitem__, cells))
            return
        batch = list(cells)
        self._listed += batch
        self._hashes.append(np.fromiter(map(hash, batch), np.int64, len(batch)))
        if len(self._listed) >= 4 * self._checked:
            self._look_for_repeats()

    def column(self) -> Column:
        self._look_for_repeats()
        values = np.fromiter(self._known or self._listed, object, self.distinct)
        codes = np.fromiter(self._codes, np.intp, len(self._codes)) if self._known else np.arange(values.size)
        return Column(self.name, values, codes)

    def _look_for_repeats(self) -> None:
        if self._checked < len(self._listed):
            self._checked = len(self._listed)
            if not np.diff(np.sort(np.concatenate(self._hashes))).all():
                self._codes.extend(map(self._known.__getitem__, self._listed))
                self._listed, self._hashes = [], []


def column_of(name: str, cells: Iterable[Any]) -> Column:
    builder, rest = ColumnBuilder(name), iter(cells)
    builder.extend(itertools.islice(rest, 1000))
    builder.extend(rest)
    return builder.column()


def joined(columns: Sequence[Column]) -> Column:
    merged = column_of(columns[0].name, itertools.chain.from_iterable(column.values for column in columns))
    starts = np.cumsum([0, *(column.values.size for column in columns)])
    codes = [merged.codes[start + column.codes] for start, column in zip(starts, columns, strict=False)]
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
    if key.dtype.kind == "i" and key.size and key.min() >= 0 and key.max() < 4 * key.size:
        return (np.cumsum(np.bincount(key) > 0) - 1)[key]
    return np.searchsorted(np.unique(key), key)


@dataclass(frozen=True, eq=False)
class Entries:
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
        return self.levels.size

    @property
    def single(self) -> bool:
        """Whether each row is one trial."""
        return bool(self.trials.max() == 1)

    def place(self, rows: Mask) -> str:
        """Where the first of `rows` stands."""
        first = rows.argmax()
        return f"{self.source.values[self.source.codes[first]]}, row {self.row_numbers[first]}"

    def take(self, rows: Mask) -> "Entries":
        if rows.all():
            return self
        own = [getattr(self, field.name) for field in fields(self)[:-1]]
        taken: list[Any] = [each.take(rows) if isinstance(each, Column) else each[rows] for each in own]
        return Entries(*taken, {key: column.take(rows) for key, column in self.further.items()})  # type: ignore[call-arg]


def join(parts: Sequence[Entries]) -> Entries:
    """A further column that a part lacks is blank in its rows."""
    if len(parts) == 1:
        return parts[0]
    own = [[getattr(part, field.name) for part in parts] for field in fields(Entries)[:-1]]
    whole: list[Any] = [joined(each) if isinstance(each[0], Column) else np.concatenate(each) for each in own]
    names = {key: column.name for part in reversed(parts) for key, column in part.further.items()}
    further = {
        key: joined([part.further.get(key) or Column.filled(name, None, part.size) for part in parts])
        for key, name in names.items()
    }
    return Entries(*whole, further)  # type: ignore[call-arg]
