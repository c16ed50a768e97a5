"""Each row's level, successes and trials, from whichever columns give them.

`layout` has chosen the columns. Here their cells are read and checked against each other, and the first row that is
wrong is refused with its number.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.input.cells import CellError, NumberReader, outcome, text_of, with_unit
from jamlab.fusion.input.columns import Codes, Column, Mask
from jamlab.fusion.input.layout import OutcomeColumns, holds_shares, says_percent
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.units import RATIO, in_decibels, spelled, split_unit
from jamlab.fusion.records import Array

Value = TypeVar("Value")


@dataclass
class RowReader:
    """Reads the columns of some rows of a table, and names the row of a cell that it cannot read."""

    source: str
    row_numbers: Codes
    numbers: NumberReader
    settings: ReadSettings
    units: dict[str, str] = field(default_factory=dict)  # where each was found
    rounded_rows: list[int] = field(default_factory=list)  # whose percentage fits several counts, none exactly

    def read(self, column: Column, read: Callable[[object], Value]) -> list[Value]:
        """`read` of each distinct cell."""
        values = []
        for code, cell in enumerate(column.values):
            try:
                values.append(read(cell))
            except CellError as error:
                raise self._refusal(column.codes == code, str(error), column) from None
        return values

    def levels(self, column: Column, usual_unit: str | None) -> Array:
        """Each row's level. `usual_unit` holds if neither the header nor a cell names one."""
        cells, cell_units = zip(*map(with_unit, column.values), strict=True)
        without_units = Column(column.name, np.array(cells, dtype=object), column.codes)
        levels = self._per_row(without_units, self.numbers.level)
        claims = self._unit_claims(column, cell_units, usual_unit)
        if self.settings.linear:
            return self._decibels(column, levels, claims)
        self.units |= claims
        if self.settings.log and not any(map(in_decibels, claims)) and (levels <= 0).any():
            cause = "is not positive, so it has no place on a log axis; leave out --log"
            raise self._refusal(levels <= 0, cause, column)
        return levels + 0.0  # which turns -0 into 0

    def counts(self, columns: OutcomeColumns) -> tuple[Array, Array]:
        """Successes and trials. Where a table gives more than is needed, the columns must agree."""
        if "success" in columns:
            return self._counts_of_outcomes(columns)
        stated = self._stated_counts(columns)
        trials = stated["trials"] if "trials" in stated else stated["successes"] + stated["failures"]
        for role in ("successes", "failures"):
            if role in stated:
                wrong = stated[role] > trials
                if wrong.any():
                    raise self._refusal(wrong, f"{stated[role][wrong][0]:.0f} {role} in {trials[wrong][0]:.0f} trials")
        successes = stated["successes"] if "successes" in stated else trials - stated["failures"]
        if "failures" in stated:
            wrong = successes + stated["failures"] != trials
            if wrong.any():
                parts = f"{successes[wrong][0]:.0f} successes and {stated['failures'][wrong][0]:.0f} failures"
                raise self._refusal(wrong, f"{parts} are not {trials[wrong][0]:.0f} trials")
        return successes, trials

    def _unit_claims(
        self, column: Column, cell_units: tuple[str | None, ...], usual_unit: str | None
    ) -> dict[str, str]:
        """Each unit that the levels are said to be in, and where. `cell_units` has one for each distinct cell."""
        claims = {}
        for unit in dict.fromkeys(cell_units):
            if unit:
                claims[spelled(unit)] = self._place(column.codes == cell_units.index(unit))
        _, column_unit = split_unit(column.name)
        if not column_unit and not claims:
            column_unit = usual_unit
        if column_unit:
            claims[column_unit] = f"{self.source}, column '{column.name}'"
        elif claims and None in cell_units and not self.settings.unit and list(claims) != ["dB"]:
            cause = f"has no unit, while other levels are in {' and '.join(claims)}; state it there or with --unit"
            raise self._refusal(column.codes == cell_units.index(None), cause, column)
        return claims

    def _counts_of_outcomes(self, columns: OutcomeColumns) -> tuple[Array, Array]:
        """A row is one trial, or as many with the same outcome as its count says."""
        outcomes = self._per_row(columns["success"], outcome)
        if "count" not in columns:
            return outcomes, np.ones_like(outcomes)
        trials = self._per_row(columns["count"], self.numbers.count)
        return np.where(outcomes == 1, trials, 0.0), trials

    def _stated_counts(self, columns: OutcomeColumns) -> dict[str, Array]:
        """Those of "successes", "failures" and "trials" that the table gives, which are at least two."""
        stated = {}
        if "trials" in columns:
            stated["trials"] = self._per_row(columns["trials"], self.numbers.count)
        if "fraction" in columns:
            stated["successes"], denominators = self._per_row(columns["fraction"], self.numbers.fraction).T
            stated.setdefault("trials", denominators)
            wrong = stated["trials"] != denominators
            if wrong.any():
                raise self._refusal(wrong, f"disagrees with '{columns['trials'].name}'", columns["fraction"])
        for role in ("successes", "failures"):
            if role not in columns:
                continue
            if holds_shares(columns[role]):
                stated[role] = self._from_shares(columns[role], stated["trials"], ties_down=role == "successes")
            else:
                stated[role] = self._per_row(columns[role], self._count_or_outcome)
        return stated

    def _count_or_outcome(self, cell: object) -> float:
        """Single trials may tick a column for success and one for failure."""
        return outcome(cell) if text_of(cell).isalpha() else self.numbers.count(cell)

    def _from_shares(self, column: Column, trials: Array, ties_down: bool) -> Array:
        """The count that each percentage was rounded from. Of two equally near, the one with fewer successes."""
        has_sign = column.per_row(lambda cell: with_unit(cell)[1] == "%")
        shares, rounding = self._per_row(column, self._share).T
        lacks_sign = ~has_sign & (shares != 0)
        if not says_percent(column.name) and has_sign.any() and lacks_sign.any():
            raise self._refusal(lacks_sign, "has no percent sign, while other cells have", column)
        in_percent = says_percent(column.name) or has_sign.any() or shares.max() > 1
        whole = 100 if in_percent else 1

        # The tiny terms allow for the rounding of floating point.
        exact = shares * trials / whole
        slack = rounding * trials / whole + 1e-13 * trials
        counts = np.ceil(exact - 0.5 - 1e-9) if ties_down else np.floor(exact + 0.5 + 1e-9)
        distance = abs(counts - exact)
        wrong = (distance > slack) | (shares < 0) | (shares > whole)
        if wrong.any():
            cell = text_of(column.first(wrong))[:40]
            kind = "percentage" if in_percent else "rate"
            cause = f"'{cell}' fits no count among {trials[wrong][0]:.0f} trials, as a {kind}"
            raise self._refusal(wrong, cause, column)
        neighbour_fits_too = (distance > 1e-6) & (1 - distance <= slack)
        self.rounded_rows += self.row_numbers[neighbour_fits_too].tolist()
        return counts + 0.0  # which turns -0 into 0

    def _share(self, cell: object) -> tuple[float, float]:
        number, unit = with_unit(cell)
        return self.numbers.rounded(number if unit == "%" else cell)

    def _decibels(self, column: Column, ratios: Array, claims: dict[str, str]) -> Array:
        for unit, place in claims.items():
            if unit != RATIO:
                raise InputError(f"{place}: the levels are in {unit}, not power ratios; leave out --linear")
        if (ratios <= 0).any():
            cause = "is not a positive power ratio; leave out --linear if the levels are in dB"
            raise self._refusal(ratios <= 0, cause, column)
        return 10 * np.log10(ratios)

    def _per_row(self, column: Column, read: Callable[[object], object]) -> Array:
        return np.array(self.read(column, read), dtype=float)[column.codes]

    def _place(self, rows: Mask) -> str:
        return f"{self.source}, row {self.row_numbers[rows.argmax()]}"

    def _refusal(self, rows: Mask, cause: str, column: Column | None = None) -> InputError:
        place = self._place(rows)
        if column:
            place += f", column {column.name!r}"
        return InputError(f"{place}: {cause}")
