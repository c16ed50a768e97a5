"""The checked rows of any table in one form, with the further columns still to be judged."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from jamlab.fusion.input.columns import Codes, Column, Mask, joined
from jamlab.fusion.records import Array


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
