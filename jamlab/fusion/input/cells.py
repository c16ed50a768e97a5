"""Turn cells into numbers and outcomes. A cell that could mean two things is refused, never guessed."""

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
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(\d+|[1-9]\d{{0,2}}([{grouping} ']\d{{3}})+|(?=[{mark}]\d))([{mark}]\d*)?(e[-+]?\d+)?", re.ASCII
    )
    for mark, grouping in (".,", ",.")
}
_WITH_UNIT = re.compile(r"([-+\d.,' ]*\d\.?(?:[eE][-+]?\d+)?) *((?:[^\W\d]|[%°])(?:[^\W\d]|[/°²·]){0,18}(?:\^2)?)")


class CellError(ValueError):
    """Why a cell cannot be read. The caller adds where it stands."""


def text_of(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def tidy(cell: object) -> str:
    text = text_of(cell)
    return text if text.isascii() else text.translate(_TYPOGRAPHY)


def with_unit(cell: object) -> tuple[object, str | None]:
    """`5 km` as its number, still unread, and its unit."""
    if isinstance(cell, str) and not cell[-1:].isdecimal() and (match := _WITH_UNIT.fullmatch(tidy(cell))):
        return match[1], match[2]
    return cell, None


def outcome(cell: object) -> int:
    text = text_of(cell).casefold()
    if text in SUCCESS_WORDS or re.fullmatch(r"\+?0*1([.,]0*)?", text):
        return 1
    if text in FAILURE_WORDS or re.fullmatch(r"[-+]?0+([.,]0*)?", text):
        return 0
    advice = "if it means that there is no outcome, name it with --missing"
    if text[:1].isdigit():
        advice = "recode the column, or give counts in columns 'successes' and 'trials'"
    raise CellError(f"{text_of(cell)[:40]!r} is not 1/0, yes/no, true/false, pass/fail or hit/miss; {advice}")


class NumberReader:
    """Reads numbers with the decimal mark that was stated, or else the one that the table's own cells show."""

    def __init__(self, cells: Iterable[object], stated: str | None, separator: str | None) -> None:
        self._mark = stated
        # Tables are separated by semicolons where the comma is the decimal mark, so there a point is in doubt too.
        self._doubtful = ",." if separator == ";" else ","
        if stated is None:
            for cell in cells:
                if isinstance(cell, str) and ("." in cell or "," in cell):
                    text = tidy(with_unit(cell)[0]).lower()
                    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
                    if len(marks) == 1:
                        self._mark = marks[0]
                        break

    def number(self, cell: object) -> float:
        return float(self._digits(cell))

    def level(self, cell: object) -> float:
        level = self.number(cell)
        if not (abs(level) < MAX_LEVEL and (level == 0 or abs(level) > 1 / MAX_LEVEL)):
            raise CellError(f"{text_of(cell)[:40]!r} is not a usable number")
        return level

    def count(self, cell: object) -> float:
        count = self.number(cell)
        if not (0 <= count <= MAX_COUNT and count.is_integer()):
            raise CellError(f"{text_of(cell)[:40]!r} is not a whole number from 0 to {MAX_COUNT:.0e}")
        return count

    def fraction(self, cell: object) -> tuple[float, float]:
        if not (match := FRACTION.fullmatch(tidy(cell).lower())):
            raise CellError(
                f"{text_of(cell)[:40]!r} is not successes and trials such as 17/20. If a spreadsheet has turned "
                "them into a date, format the column as text and type them again"
            )
        return self.count(match[1]), self.count(match[2])

    def rounded(self, cell: object) -> tuple[float, float]:
        """The number, and how far from it a value can lie that rounds to it."""
        digits = self._digits(cell)
        if not math.isfinite(float(digits)):
            raise CellError(f"{text_of(cell)[:40]!r} is not a usable number")
        return float(digits), 0.5 * 10.0 ** min(0, int(Decimal(digits).as_tuple().exponent))

    def _digits(self, cell: object) -> str:
        if isinstance(cell, int | float) and not isinstance(cell, bool):
            return str(cell).removesuffix(".0")
        text = tidy(cell).lower()
        if self._mark is None and _EITHER_WAY.fullmatch(text) and text[-4] in self._doubtful:
            raise CellError(f"'{text}' could hold a decimal mark or a thousands mark; say which with --decimal . or ,")
        mark = self._mark or "."
        if not _NUMBER[mark].fullmatch(text):
            mixed = any(pattern.fullmatch(text) for pattern in _NUMBER.values())
            cause = f"does not use the table's decimal mark '{mark}'" if mixed else "is not a number"
            raise CellError(f"{text_of(cell)[:40]!r} {cause}" if text else "is blank")
        return re.sub(r"[ ',]" if mark == "." else r"[ '.]", "", text).replace(",", ".")
