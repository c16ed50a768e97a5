"""Turn cells into numbers and outcomes. A cell that could mean two things is refused, never guessed.

A cell is text if it comes from a text file, and any value if it comes from a workbook or a data frame.
"""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

MISSING = frozenset({"", "na", "n/a", "#n/a", "n.a.", "nan", "nat", "<na>", "null", "none", "-", "--", "–", "—", "?"})
SUCCESS_WORDS = ("yes", "y", "true", "t", "pass", "passed", "hit", "success")
FAILURE_WORDS = ("no", "n", "false", "f", "fail", "failed", "miss", "missed", "failure")
MAX_COUNT = 10**12
MAX_LEVEL = 1e100
FRACTION = re.compile(r"(\d[\d.,' ]*?) *(?:/|of|out of) *(\d[\d.,' ]*)", re.ASCII)

_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'", "⁄": "/"})
_TYPOGRAPHY |= {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full-width forms
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a little over 1, or over a thousand


def _number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    in_thousands = rf"[1-9]\d{{0,2}}([{thousands_mark} ']\d{{3}})+"
    no_whole_part = rf"(?=[{decimal_mark}]\d)"  # as in .5
    return re.compile(rf"[-+]?(\d+|{in_thousands}|{no_whole_part})([{decimal_mark}]\d*)?(e[-+]?\d+)?", re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark
_WITH_UNIT = re.compile(
    r"([-+\d.,' ]*\d\.?(?:[eE][-+]?\d+)?) *"  # the number
    r"((?:[^\W\d]|[%°])(?:[^\W\d]|[/°²·]){0,18}(?:\^2)?)"  # the unit: letters and a few signs
)


class CellError(ValueError):
    """Why a cell cannot be read. The caller adds where it stands."""


def text_of(cell: object) -> str:
    """The cell as text, without spaces around it. An empty cell is ""."""
    return "" if cell is None else str(cell).strip()


def quoted(cell: object) -> str:
    """The start of the cell, as a message shows it."""
    return repr(text_of(cell)[:40])


def tidy(cell: object) -> str:
    """The cell as text, with typographic minus signs, spaces and digits in their ASCII form."""
    text = text_of(cell)
    return text if text.isascii() else text.translate(_TYPOGRAPHY)


def with_unit(cell: object) -> tuple[object, str | None]:
    """`5 km` as its number, still unread, and its unit."""
    if isinstance(cell, str) and not cell[-1:].isdecimal() and (match := _WITH_UNIT.fullmatch(tidy(cell))):
        return match[1], match[2]
    return cell, None


def outcome(cell: object) -> int:
    """1 for a success, and 0 for a failure."""
    text = text_of(cell).casefold()
    if text in SUCCESS_WORDS or re.fullmatch(r"\+?0*1([.,]0*)?", text):
        return 1
    if text in FAILURE_WORDS or re.fullmatch(r"[-+]?0+([.,]0*)?", text):
        return 0
    advice = "if it means that there is no outcome, name it with --missing"
    if text[:1].isdigit():
        advice = "recode the column, or give counts in columns 'successes' and 'trials'"
    raise CellError(f"{quoted(cell)} is not 1/0, yes/no, true/false, pass/fail or hit/miss; {advice}")


class NumberReader:
    """Reads numbers with the decimal mark that was stated, or else the one that the table's own cells show."""

    def __init__(self, cells: Iterable[object], stated: str | None, separator: str | None) -> None:
        self._mark = stated or _decimal_mark(cells)
        # Tables are separated by semicolons where the comma is the decimal mark, so there a point is in doubt too.
        self._doubtful = ",." if separator == ";" else ","

    def number(self, cell: object) -> float:
        """Any number."""
        return float(self._digits(cell))

    def level(self, cell: object) -> float:
        """A number whose square neither overflows nor vanishes."""
        level = self.number(cell)
        if level != 0 and not 1 / MAX_LEVEL < abs(level) < MAX_LEVEL:
            raise CellError(f"{quoted(cell)} is not a usable number")
        return level

    def count(self, cell: object) -> float:
        """A whole number of trials."""
        count = self.number(cell)
        if not (0 <= count <= MAX_COUNT and count.is_integer()):
            raise CellError(f"{quoted(cell)} is not a whole number from 0 to {MAX_COUNT:.0e}")
        return count

    def fraction(self, cell: object) -> tuple[float, float]:
        """The successes and the trials of a cell like 17/20."""
        match = FRACTION.fullmatch(tidy(cell).lower())
        if not match:
            raise CellError(
                f"{quoted(cell)} is not successes and trials such as 17/20. If a spreadsheet has turned "
                "them into a date, format the column as text and type them again"
            )
        return self.count(match[1]), self.count(match[2])

    def rounded(self, cell: object) -> tuple[float, float]:
        """The number, and how far from it a value can lie that rounds to it."""
        digits = self._digits(cell)
        number = float(digits)
        if not math.isfinite(number):
            raise CellError(f"{quoted(cell)} is not a usable number")
        last_place = min(0, int(Decimal(digits).as_tuple().exponent))
        return number, 0.5 * 10.0**last_place

    def _digits(self, cell: object) -> str:
        """The number as Python writes it, with as many decimals as the cell has."""
        if isinstance(cell, int | float) and not isinstance(cell, bool):
            return str(cell).removesuffix(".0")
        text = tidy(cell).lower()
        if not text:
            raise CellError("is blank")
        if self._mark is None and _EITHER_WAY.fullmatch(text) and text[-4] in self._doubtful:
            raise CellError(f"'{text}' could hold a decimal mark or a thousands mark; say which with --decimal . or ,")
        mark = self._mark or "."
        if not _NUMBER[mark].fullmatch(text):
            if _marks_that_fit(text):
                raise CellError(f"{quoted(cell)} does not use the table's decimal mark '{mark}'")
            raise CellError(f"{quoted(cell)} is not a number")
        thousands_marks = r"[ ',]" if mark == "." else r"[ '.]"
        return re.sub(thousands_marks, "", text).replace(",", ".")


def _decimal_mark(cells: Iterable[object]) -> str | None:
    """That of the first cell which is a number with one mark, and not with the other."""
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            number, _ = with_unit(cell)
            marks = _marks_that_fit(tidy(number).lower())
            if len(marks) == 1:
                return marks[0]
    return None


def _marks_that_fit(text: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
