"""One table, as text for a page and as CSV, Markdown and LaTeX. In each of them a user's text stays text."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real

from jamlab.pages.spreadsheet import csv_text

MISSING = "\N{EN DASH}"
LONG_CELL = 28  # letters; a longer cell is wrapped
_NUMERIC = re.compile(rf"[-+{MISSING}]?$|[-+<]? ?\d")
_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # at the start of a row, these two would be arguments of the `\\` before it
    "*": "{*}",
    MISSING: "--",
}
_SYMBOLS = {"−": "-", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "≠": r"\neq", "∞": r"\infty", "→": r"\to"}
_SYMBOLS |= {"λ": r"\lambda", "Λ": r"\Lambda"}  # Unicode spells these without the b
_SYMBOLS |= {letter: "\\" + unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεζηθικμνξπρστυφχψω"}
_SYMBOLS |= {letter: "\\" + unicodedata.name(letter).split()[-1].title() for letter in "ΓΔΘΞΠΣΥΦΨΩ"}
_LATEX |= {letter: f"${command}$" for letter, command in _SYMBOLS.items()}
_TO_LATEX = str.maketrans(_LATEX)
# Plain rules unless `booktabs` is loaded, and with `graphicx` a table that is too wide shrinks to the line.
_BEFORE = (
    "{" + "".join(rf"\providecommand{{\{place}rule}}{{\hline}}" for place in ("top", "mid", "bottom")) + r"\sbox8{%"
)
_AFTER = r"}\providecommand{\resizebox}[3]{#3}\resizebox{\ifdim\wd8>\linewidth\linewidth\else\wd8\fi}{!}{\usebox8}}%"


def cell_text(cell: object) -> str:
    """Format a table cell: four significant digits for a float, a dash for a missing value."""
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, Real) and math.isnan(cell)):
        return MISSING
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        number = float(cell)
        return f"{number:.0f}" if 1e4 <= abs(number) < 1e9 else f"{number:.4g}"
    return str(cell)


def one_line(text: str) -> str:
    """With spaces for line ends, and for all else that does not print."""
    return (text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)).strip()


def markdown_text(text: str) -> str:
    """`text` on one line, with nothing that Markdown would read as markup."""
    inline = re.sub(r"[\\`*_<>|&$~]|(?<=\])[(:]|^#|^[+-](?= |-)", r"\\\g<0>", one_line(text))
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", inline)


def latex_text(text: str) -> str:
    """`text` on one line, with nothing that LaTeX would read as a command. Greek letters are spelled for pdfLaTeX."""
    escaped = re.sub("-(?=-)", "-\0", one_line(text)).translate(_TO_LATEX)
    return re.sub(r"(?<![^ (=])-(?=\d)", "$-$", escaped).replace("\0", "{}")


def _latex_cell(text: str) -> str:
    """A long one may break inside a dotted name."""
    escaped = latex_text(text)
    return re.sub(r"[_.:/](?=[A-Za-z])", r"\g<0>\\allowbreak{}", escaped) if len(text) > LONG_CELL else escaped


@dataclass(frozen=True)
class Table:
    """A table of a report.

    Args:
        columns: The headings.
        rows: The cells, as a reader sees them.
        caption: The notes beneath it.
        data: The headings and rows of the CSV, where those hold more: a column for each number, with all its digits.
        terms: Whether each row is a term and its text, so that a narrow page need not repeat the headings.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    data: tuple[Sequence[str], Sequence[Sequence[object]]] | None = None
    terms: bool = False

    @cached_property
    def cells(self) -> list[list[str]]:
        return [[cell_text(cell) for cell in row] for row in self.rows]

    @cached_property
    def forms(self) -> dict[str, str]:
        return {"csv": self.csv(), "tex": self.latex(), "md": self.markdown()}

    def csv(self) -> str:
        """The table as CSV that a spreadsheet will not run."""
        return csv_text(*self.data or (self.columns, self.rows))

    def markdown(self) -> str:
        """The table and its notes, as GitHub reads them."""
        lines = [" | ".join(map(markdown_text, row)) for row in [self.columns, *self.cells]]
        lines.insert(1, " | ".join("---:" if self._is_numeric(index) else "---" for index in range(len(self.columns))))
        return "".join(f"| {line} |\n" for line in lines) + f"\n{markdown_text(self.caption)}\n" * bool(self.caption)

    def latex(self) -> str:
        """A `tabular`, with the notes as a comment. It needs no package, but makes use of `booktabs` and `graphicx`."""
        heading, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in [self.columns, *self.cells])
        start = rf"\begin{{tabular}}{{{''.join(map(self._alignment, range(len(self.columns))))}}}"
        table = [start, r"\toprule", heading, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}%"]
        return "\n".join([f"% {latex_text(self.caption)}"] * bool(self.caption) + [_BEFORE, *table, _AFTER, ""])

    def __str__(self) -> str:
        return self.markdown()

    _repr_markdown_ = markdown

    def _is_numeric(self, column: int) -> bool:
        return all(_NUMERIC.match(row[column]) for row in self.cells)

    def _alignment(self, column: int) -> str:
        if self._is_numeric(column):
            return "r"
        return "p{16em}" if any(len(row[column]) > LONG_CELL for row in self.cells) else "l"
