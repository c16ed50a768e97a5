"""Showing how far the work is, on standard error.

`ProgressLine` does the showing, for a sweep's trials and for a command's slow loops alike. A loop takes part by going
through `counted`, which shows nothing for a quick command, or outside the command line.
"""

import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

FIRST_SECONDS = 2.0  # before a terminal shows any loop
REDRAW_SECONDS = 0.1  # between its updates
LOG_SECONDS = 10.0  # between the lines of a log

Item = TypeVar("Item")


class ProgressLine:
    """A terminal gets one line that is redrawn, and erased at the end. A log gets each text as a line of its own.

    With `bar`, the terminal's line has a bar and the times. Otherwise it has a spinner.
    """

    def __init__(self, bar: bool = False) -> None:
        self.on_terminal = sys.stderr.isatty()
        self._bar = bar
        self._drawing: Progress | None = None

    def show(self, text: str, share_done: float = 0.0) -> None:
        """Replace what is shown. `share_done` moves the bar."""
        if not self.on_terminal:
            print(text, file=sys.stderr, flush=True)
            return
        if self._drawing is None:
            self._drawing = self._new_drawing()
            self._drawing.add_task(text, total=1)
            self._drawing.start()
        [task] = self._drawing.task_ids
        self._drawing.update(task, description=text, completed=share_done)

    def close(self) -> None:
        """Erase the terminal's line. It comes back with the next `show`."""
        if self._drawing is not None:
            self._drawing.stop()
            self._drawing = None

    def _new_drawing(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        text = progress.TextColumn("{task.description}")
        if not self._bar:
            return progress.Progress(progress.SpinnerColumn(), text, console=console, transient=True)
        columns = progress.BarColumn(), text, progress.TimeElapsedColumn(), progress.TimeRemainingColumn()
        # A trial may train in this process: it needs the core, and what it prints stays on standard output.
        return progress.Progress(*columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False)


@dataclass(eq=False)
class _Loop:
    what: str
    total: int
    done: int = 0


class _LoopDisplay:
    """The loops that are under way, outermost first, shown now and then."""

    def __init__(self) -> None:
        self.loops: list[_Loop] = []
        self.line = ProgressLine()
        self._due = time.monotonic() + (FIRST_SECONDS if self.line.on_terminal else LOG_SECONDS)

    def update(self) -> None:
        loops = [loop for loop in self.loops if loop.total > 1]
        if not loops:
            self.line.close()
        elif time.monotonic() >= self._due:
            self._due = time.monotonic() + (REDRAW_SECONDS if self.line.on_terminal else LOG_SECONDS)
            self.line.show(", ".join(f"{loop.done:,}/{loop.total:,} {loop.what}" for loop in loops))


_displays: list[_LoopDisplay] = []


@contextmanager
def showing_progress() -> Iterator[None]:
    """Around a command: show the loops that are `counted` meanwhile."""
    display = _LoopDisplay()
    _displays.append(display)
    try:
        yield
    finally:
        _displays.pop()
        display.line.close()


def counted(items: Collection[Item], what: str) -> Iterator[Item]:
    """The items, shown as "3/20 `what`" beside any loops that this one is inside."""
    if not _displays:
        yield from items
        return
    display = _displays[-1]
    loop = _Loop(what, len(items))
    display.loops.append(loop)
    try:
        for item in items:
            display.update()
            yield item
            loop.done += 1
    finally:
        display.loops.remove(loop)
        display.update()
