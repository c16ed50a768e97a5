"""The Markdown that MLflow's UI shows as a run's description."""

import html
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

# The UI hides comments. What stands outside these two is the user's.
_BEGIN, _END = "<!-- jamlab rewrites from here -->", "<!-- to here -->"
_LENGTH, _BLOCK_LENGTH = 8000, 4500  # MLflow's limit on a tag; and the most for one table or listing
_MARKUP = re.compile(r"[\\`*\[\]|~@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|^[#+=-]")


def plain(text: Any) -> str:
    """Users' text, which stays text."""
    return _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", html.escape(" ".join(str(text).split()), quote=False))


def link(text: str, page: str) -> str:
    return f"[{plain(text)}]({page})"


def listing(text: str) -> str:
    """Text as a terminal shows it."""
    text = text if len(text) <= _BLOCK_LENGTH else f"{text[:_BLOCK_LENGTH]}…"
    return textwrap.indent(text.replace(_END, ""), "    ", lambda _: True)


def table(headings: Sequence[Any], rows: Sequence[Sequence[Any]]) -> str:
    """A table that does not fit says how many rows it leaves out."""
    text = ""
    for count, row in enumerate([headings, None, *rows], -2):
        line = f"| {' | '.join(['---'] * len(headings) if row is None else map(plain, row))} |\n"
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
