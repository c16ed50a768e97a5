"""Each row's level, successes and trials, from whichever columns give them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.input.cells import CellError, NumberReader, outcome, text_of, with_unit
from jamlab.fusion.input.columns import Codes, Column, Mask
from jamlab.fusion.input.layout import OutcomeColumns, holds_shares, says_percent
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.units import RATIO, in_decibels, spelled, split_unit
from jamlab.fusion.records import Array


@dataclass
class RowReader:
    """Reads the columns of some rows of a table, and names the row of a cell that it cannot read."""

    source: str
    row_numbers: Codes
    numbers: NumberReader
    settings: ReadSettings
    units: dict[str, str] = field(default_factory=dict)  # where each was found
    rounded_rows: list[int] = field(default_factory=list)  # whose percentage fits several counts, none exactly

    def read(self, column: Column, read: Callable[[Any], Any]) -> list[Any]:
        """`read` of each distinct cell."""
        values: list[Any] = []
        try:
            values.extend(map(read, column.values))
        except CellError as error:
            raise self._refusal(column.codes == len(values), str(error), column) from None
        return values

    def levels(self, column: Column, usual_unit: str | None) -> Array:
        named = split_unit(column.name)[1]
        cells, units = zip(*map(with_unit, column.values), strict=True)
        levels = self._each(Column(column.name, np.array(cells, dtype=object), column.codes), self.numbers.level)
        found = {spelled(unit): column.codes == units.index(unit) for unit in dict.fromkeys(units) if unit}
        claims = {unit: self._place(rows) for unit, rows in found.items()}
        if named or (usual_unit and not found):
            claims[named or usual_unit or ""] = f"{self.source}, column '{column.name}'"
        elif found and None in units and not self.settings.unit and list(found) != ["dB"]:
            cause = f"has no unit, while other levels are in {' and '.join(found)}; state it there or with --unit"
            raise self._refusal(column.codes == units.index(None), cause, column)
        if self.settings.linear:
            return self._decibels(column, levels, claims)
        self.units |= claims
        if self.settings.log and not any(map(in_decibels, claims)) and (levels <= 0).any():
            raise self._refusal(
                levels <= 0, "is not positive, so it has no place on a log axis; leave out --log", column
            )
        return levels + 0.0

    def counts(self, columns: OutcomeColumns) -> tuple[Array, Array]:
        """Successes and trials. Where a table gives more than is needed, the columns must agree."""
        if "success" in columns:
            won = self._each(columns["success"], outcome)
            tried = self._each(columns["count"], self.numbers.count) if "count" in columns else np.ones_like(won)
            return won * tried, tried
        known = {"trials": self._each(columns["trials"], self.numbers.count)} if "trials" in columns else {}
        if "fraction" in columns:
            known["successes"], tried = self._each(columns["fraction"], self.numbers.fraction).T
            if (wrong := known.setdefault("trials", tried) != tried).any():
                raise self._refusal(wrong, f"disagrees with '{columns['trials'].name}'", columns["fraction"])
        for role in ("successes", "failures"):
            if role in columns and holds_shares(columns[role]):
                known[role] = self._from_shares(columns[role], known["trials"], fewer=role == "successes")
            elif role in columns:
                known[role] = self._each(columns[role], self._count_or_outcome)
        tried = known["trials"] if "trials" in known else known["successes"] + known["failures"]
        for role in ("successes", "failures"):
            if role in known and (wrong := known[role] > tried).any():
                raise self._refusal(wrong, f"{known[role][wrong][0]:.0f} {role} in {tried[wrong][0]:.0f} trials")
        won = known["successes"] if "successes" in known else tried - known["failures"]
        if "failures" in known and (wrong := won + known["failures"] != tried).any():
            sums = f"{won[wrong][0]:.0f} successes and {known['failures'][wrong][0]:.0f} failures"
            raise self._refusal(wrong, f"{sums} are not {tried[wrong][0]:.0f} trials")
        return won, tried

    def _count_or_outcome(self, cell: object) -> float:
        """Single trials may tick a column for success and one for failure."""
        return outcome(cell) if text_of(cell).isalpha() else self.numbers.count(cell)

    def _from_shares(self, column: Column, tried: Array, fewer: bool) -> Array:
        """The count that each percentage was rounded from. Of two equally near, the one with fewer successes."""
        signed = column.each(lambda cell: with_unit(cell)[1] == "%")
        shares, slack = self._each(column, self._share).T
        if not says_percent(column.name) and signed.any() and (wrong := ~signed & (shares != 0)).any():
            raise self._refusal(wrong, "has no percent sign, while other cells have", column)
        whole = 100 if says_percent(column.name) or signed.any() or shares.max() > 1 else 1
        exact, slack = shares * tried / whole, slack * tried / whole + 1e-13 * tried
        counts = np.ceil(exact - 0.5 - 1e-9) if fewer else np.floor(exact + 0.5 + 1e-9)
        if (wrong := (abs(counts - exact) > slack) | (shares < 0) | (shares > whole)).any():
            cell = text_of(column.values[column.codes[wrong][0]])[:40]
            kind = "percentage" if whole > 1 else "rate"
            cause = f"'{cell}' fits no count among {tried[wrong][0]:.0f} trials, as a {kind}"
            raise self._refusal(wrong, cause, column)
        inexact = abs(counts - exact) > 1e-6
        self.rounded_rows += self.row_numbers[inexact & (1 - abs(counts - exact) <= slack)].tolist()
        return counts + 0.0

    def _share(self, cell: object) -> tuple[float, float]:
        number, unit = with_unit(cell)
        return self.numbers.rounded(number if unit == "%" else cell)

    def _decibels(self, column: Column, ratios: Array, claims: dict[str, str]) -> Array:
        for unit in claims.keys() - {RATIO}:
            raise InputError(f"{claims[unit]}: the levels are in {unit}, not power ratios; leave out --linear")
        if (ratios <= 0).any():
            cause = "is not a positive power ratio; leave out --linear if the levels are in dB"
            raise self._refusal(ratios <= 0, cause, column)
        return 10 * np.log10(ratios)

    def _each(self, column: Column, read: Callable[[Any], Any]) -> Array:
        return np.array(self.read(column, read), dtype=float)[column.codes]

    def _place(self, rows: Mask) -> str:
        return f"{self.source}, row {self.row_numbers[rows.argmax()]}"

    def _refusal(self, rows: Mask, cause: str, column: Column | None = None) -> InputError:
        return InputError(f"{self._place(rows)}{f', column {column.name!r}' if column else ''}: {cause}")
