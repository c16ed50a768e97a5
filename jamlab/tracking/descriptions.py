"""The Markdown that MLflow's UI shows as a run's description."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import Any

# The UI hides comments. What stands outside these two is the user's.
_BEGIN, _END = "<!-- jamlab rewrites from here -->", "<!-- to here -->"
_LENGTH, _BLOCK_LENGTH = 8000, 4500  # MLflow's limit on a tag; and the most for one table or text
_GAP = "\N{EM SPACE}\N{ZERO WIDTH SPACE}"  # the UI gives cells no padding, and trims blanks
_MARKUP = re.compile(r"[\\`*\[\]|~@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|^[#+=-]")


def plain(text: Any) -> str:
    """Users' text, which stays text. The UI's Markdown takes entities, but few backslash escapes."""
    return _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", html.escape(" ".join(str(text).split()), quote=False))


def link(text: str, page: str) -> str:
    return f"[{plain(text)}]({page})"


def lines(text: str) -> str:
    """Plain text that keeps its line breaks. A code block would not wrap, and so widen the whole page."""
    shown = "<br>".join(map(plain, text.splitlines()))
    return shown if len(shown) <= _BLOCK_LENGTH else f"{shown[:_BLOCK_LENGTH]}…"


def table(headings: Sequence[Any], rows: Sequence[Sequence[Any]]) -> str:
    """A table that does not fit says how many rows it leaves out."""
    text = ""
    for count, row in enumerate([headings, None, *rows], -2):
        cells = ["---"] * len(headings) if row is None else [plain(cell) + _GAP for cell in row]
        line = f"| {' | '.join(cells)} |\n"
        if count > 0 and len(text + line) > _BLOCK_LENGTH:
            return f"{text}\nThe first {count:,} of {len(rows):,} rows. The run's files have them all."
        text += line
    return text.rstrip()


def rewritten(description: str, blocks: Iterable[str]) -> str:
    """The description with jamlab's part replaced by those of the blocks that fit."""
    before, _, rest = description.partition(_BEGIN)
    before, after, kept = before.strip(), rest.partition(_END)[2].strip(), list[str]()

    def joined(own: list[str]) -> str:
        return "\n\n".join(filter(None, [before, *([_BEGIN, *own, _END] if own else []), after]))

    for block in filter(None, blocks):
        if len(joined([*kept, block])) <= _LENGTH:
            kept.append(block)
    return joined(kept)
