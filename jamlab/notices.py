"""Things that the user must hear of, although the work goes on.

`notify` prints a note. A command that runs under `collecting` also gets its notes as a list, for its result.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_collectors: dict[int, list[str]] = {}  # by `id`, since two lists with the same notes are equal


def notify(text: str) -> None:
    """Say it at once, on standard error, and at most once in a command."""
    if any(text in notes for notes in _collectors.values()):
        return
    print(f"note: {text}", file=sys.stderr, flush=True)
    for notes in _collectors.values():
        notes.append(text)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """A list that gets each notice too, for a command's result."""
    notes: list[str] = []
    _collectors[id(notes)] = notes
    try:
        yield notes
    finally:
        del _collectors[id(notes)]
