"""Turn cells into numbers and outcomes. A cell that could mean two things is refused, never guessed."""

import math
import re
from collections.abc import Iterable

MISSING = frozenset({"", "na", "n/a", "#n/a", "n.a.", "nan", "nat", "<na>", "null", "none", "-", "--", "–", "—", "?"})
SUCCESS_WORDS = ("yes", "y", "true", "t", "pass", "passed", "hit", "success")
FAILURE_WORDS = ("no", "n", "false", "f", "fail", "failed", "miss", "missed", "failure")
MAX_COUNT = 10**12
MAX_LEVEL = 1e100

_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a little over 1, or over a thousand
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(\d+|[1-9]\d{{0,2}}([{grouping} ']\d{{3}})+|(?=[{mark}]\d))([{mark}]\d*)?(e[-+]?\d+)?", re.ASCII
    )
    for mark, grouping in (".,", ",.")
}


class CellError(ValueError):
    """Why a cell cannot be read. The caller adds where it stands."""


def text_of(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


class NumberReader:
    """Reads numbers with the decimal mark that was stated, or else the one that the table's own cells show."""

    def __init__(self, cells: Iterable[object], stated: str | None, separator: str | None) -> None:
        self._mark = stated
        # Tables are separated by semicolons where the comma is the decimal mark, so there a point is in doubt too.
        self._doubtful = ",." if separator == ";" else ","
        if stated is None:
            for cell in cells:
                if isinstance(cell, str) and ("." in cell or "," in cell):
                    text = _tidy(cell)
                    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
                    if len(marks) == 1:
                        self._mark = marks[0]
                        break

    def number(self, cell: object) -> float:
        if isinstance(cell, int | float) and not isinstance(cell, bool):
            return float(cell)
        text = _tidy(text_of(cell))
        if self._mark is None and _EITHER_WAY.fullmatch(text) and text[-4] in self._doubtful:
            raise CellError(f"'{text}' could hold a decimal mark or a thousands mark; say which with --decimal . or ,")
        mark = self._mark or "."
        if not _NUMBER[mark].fullmatch(text):
            mixed = any(pattern.fullmatch(text) for pattern in _NUMBER.values())
            cause = f"does not use the table's decimal mark '{mark}'" if mixed else "is not a number"
            raise CellError(f"'{text_of(cell)[:40]}' {cause}" if text else "is blank")
        return float(re.sub(r"[ ',]" if mark == "." else r"[ '.]", "", text).replace(",", "."))

    def level(self, cell: object, linear: bool) -> float:
        level = self.number(cell)
        if not (abs(level) < MAX_LEVEL and (level == 0 or abs(level) > 1 / MAX_LEVEL)):
            raise CellError(f"'{cell}' is not a usable number")
        if linear and (level <= 0 or "db" in text_of(cell).lower()):
            raise CellError(f"'{cell}' is not a positive power ratio; leave out --linear if the levels are in dB")
        return 10 * math.log10(level) if linear else level

    def count(self, cell: object) -> int:
        count = self.number(cell)
        if not (0 <= count <= MAX_COUNT and count.is_integer()):
            raise CellError(f"'{cell}' is not a whole number from 0 to {MAX_COUNT:.0e}")
        return int(count)

    def outcome(self, cell: object) -> int:
        text = text_of(cell).casefold()
        if text in SUCCESS_WORDS or re.fullmatch(r"\+?0*1([.,]0*)?", text):
            return 1
        if text in FAILURE_WORDS or re.fullmatch(r"[-+]?0+([.,]0*)?", text):
            return 0
        advice = "if it means that there is no outcome, name it with --missing"
        if text[:1].isdigit():
            advice = "recode the column, or give counts in columns 'successes' and 'trials'"
        raise CellError(f"'{text_of(cell)[:40]}' is not 1/0, yes/no, true/false, pass/fail or hit/miss; {advice}")


def _tidy(text: str) -> str:
    return text.strip().lower().translate(_TYPOGRAPHY).removesuffix("db").strip()
