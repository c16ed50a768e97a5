"""How far a command's slow loops are. Nothing is shown for a quick command, or outside the command line."""

import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

FIRST_SECONDS, LOG_SECONDS = 2.0, 10.0  # before a terminal shows anything; between the lines of a log

Item = TypeVar("Item")


@dataclass(eq=False)
class _Loop:
    what: str
    total: int
    done: int = 0


class _Display:
    def __init__(self) -> None:
        self.loops: list[_Loop] = []
        self._terminal = sys.stderr.isatty()
        self._due = time.monotonic() + (FIRST_SECONDS if self._terminal else LOG_SECONDS)
        self._status: Any = None

    def update(self) -> None:
        if not (loops := [loop for loop in self.loops if loop.total > 1]):
            self.close()
        elif time.monotonic() >= self._due:
            self._show(", ".join(f"{loop.done:,}/{loop.total:,} {loop.what}" for loop in loops))

    def _show(self, text: str) -> None:
        self._due = time.monotonic() + (0.1 if self._terminal else LOG_SECONDS)
        if not self._terminal:
            print(text, file=sys.stderr, flush=True)
        elif self._status:
            self._status.update(text)
        else:
            from rich.console import Console

            self._status = Console(stderr=True).status(text)
            self._status.start()

    def close(self) -> None:
        if self._status:
            self._status.stop()
            self._status = None


_displays: list[_Display] = []


@contextmanager
def showing_progress() -> Iterator[None]:
    """Around a command."""
    _displays.append(_Display())
    try:
        yield
    finally:
        _displays.pop().close()


def counted(items: Collection[Item], what: str) -> Iterator[Item]:
    """The items, shown as "3/20 `what`" beside any loops that this one is inside."""
    if not _displays:
        yield from items
        return
    display = _displays[-1]
    display.loops.append(loop := _Loop(what, len(items)))
    try:
        for item in items:
            display.update()
            yield item
            loop.done += 1
    finally:
        display.loops.remove(loop)
        display.update()
