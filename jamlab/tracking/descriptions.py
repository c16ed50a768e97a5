"""The Markdown that MLflow's UI shows as a run's description.

A description is a list of blocks, made by `plain`, `lines` and `table`. Users may edit it in the UI, so jamlab keeps
its blocks between two marks, and `rewritten` replaces only those.
"""

import html
import re
from collections.abc import Iterable, Sequence

# The UI hides comments. What stands outside these two is the user's.
_BEGIN = "<!-- jamlab rewrites from here -->"
_END = "<!-- to here -->"
_LENGTH = 8000  # MLflow's limit on a tag
_BLOCK_LENGTH = 4500  # the most for one table or text
_GAP = "\N{EM SPACE}\N{ZERO WIDTH SPACE}"  # the UI gives cells no padding, and trims blanks
_MARKUP = re.compile(
    r"""
      [\\`*\[\]|~@]                # markup wherever it stands
    | (?<![^\W_])_ | _(?![^\W_])   # an underscore, except between two letters or digits
    | :(?=\S)                      # a colon, which could make a link or an emoji
    | ^[#+=-]                      # what starts a heading or a list
    """,
    re.VERBOSE,
)


def plain(text: object) -> str:
    """Users' text on one line, which stays text. The UI's Markdown takes entities, but few backslash escapes."""
    one_line = " ".join(str(text).split())
    escaped = html.escape(one_line, quote=False)
    return _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", escaped)


def link(text: str, page: str) -> str:
    """A link to a page of the UI."""
    return f"[{plain(text)}]({page})"


def lines(text: str) -> str:
    """Plain text that keeps its line breaks. A code block would not wrap, and so widen the whole page."""
    shown = "<br>".join(plain(line) for line in text.splitlines())
    if len(shown) > _BLOCK_LENGTH:
        return f"{shown[:_BLOCK_LENGTH]}…"
    return shown


def table(headings: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    """A table of plain text. One that does not fit says how many rows it leaves out."""
    rule = f"| {' | '.join('---' for _ in headings)} |\n"
    text = _table_line(headings) + rule
    for shown, row in enumerate(rows):
        line = _table_line(row)
        if shown > 0 and len(text) + len(line) > _BLOCK_LENGTH:
            return f"{text}\nThe first {shown:,} of {len(rows):,} rows. The run's files have them all."
        text += line
    return text.rstrip()


def _table_line(cells: Sequence[object]) -> str:
    return f"| {' | '.join(plain(cell) + _GAP for cell in cells)} |\n"


def rewritten(description: str, blocks: Iterable[str]) -> str:
    """The description with jamlab's part replaced by those of the blocks that fit."""
    before, _, rest = description.partition(_BEGIN)
    _, _, after = rest.partition(_END)
    kept: list[str] = []
    for block in blocks:
        if block and len(_joined(before, [*kept, block], after)) <= _LENGTH:
            kept.append(block)
    return _joined(before, kept, after)


def _joined(before: str, blocks: list[str], after: str) -> str:
    marked = [_BEGIN, *blocks, _END] if blocks else []
    parts = [before.strip(), *marked, after.strip()]
    return "\n\n".join(part for part in parts if part)
