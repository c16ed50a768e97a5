"""Watching trials from the driver: one thread moves the progress bar and tells the publisher what has changed."""

import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from jamlab.experiments.store.trial_folder import ENDED, FAILED, TrialFolder
from jamlab.experiments.tracking.publisher import Publisher

POLL_SECONDS = 0.5


class Monitor:
    """Reads only the trials that it was told to watch, and drops each once it has ended."""

    def __init__(self, publisher: Publisher, total: int, progress: bool) -> None:
        self.publisher, self.total = publisher, total
        self._watched: dict[Path, TrialFolder] = {}
        self._seen: dict[Path, tuple[str, int]] = {}
        self._shares: dict[Path, float] = {}
        self._ended: dict[Path, str] = {}
        self._last_line, self._polling = "", threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)
        console = Console(stderr=True)
        self._plain_lines = progress and not console.is_terminal
        self._bar = Progress(
            BarColumn(),
            TextColumn("{task.description}"),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not (progress and console.is_terminal),
        )
        self._task = self._bar.add_task("starting", total=total)

    def __enter__(self) -> Self:
        self.publisher.__enter__()
        self._bar.start()
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        self.publisher.__exit__(kind)
        if not self._bar.disable:
            self._bar.stop()

    def watch(self, folder: TrialFolder) -> None:
        self._watched[folder.path] = folder

    def deliver(self, last: Callable[[], None] = lambda: None) -> list[str]:
        """Submit all that is left, call `last`, and wait for MLflow. Returns a warning if it stayed away."""
        self._poll()
        last()
        return self.publisher.deliver()

    def _loop(self) -> None:
        while not self._closing.wait(POLL_SECONDS):
            self._poll()

    def _poll(self) -> None:
        with self._polling:
            for path, folder in self._watched.copy().items():
                record = folder.record()
                if self._seen.get(path) != (seen := (record["status"], record["env_steps"])):
                    self._seen[path], self._shares[path] = seen, record["env_steps"] / folder.spec().steps
                    self.publisher.submit(folder)
                if record["status"] in ENDED:
                    self._ended[path] = record["status"]
                    del self._watched[path], self._seen[path], self._shares[path]
            self._show()

    def _show(self) -> None:
        failed = sum(status == FAILED for status in self._ended.values())
        waiting = self.publisher.waiting
        extras = f", {failed} failed" * bool(failed) + f", waiting for {waiting}" * bool(waiting)
        done = len(self._ended) + sum(self._shares.values())
        text = f"{len(self._ended)}/{self.total} trials{extras}"
        self._bar.update(self._task, completed=done, total=self.total, description=text)
        line = f"{int(10 * done / self.total)}{extras}"  # a log gets a line per tenth
        if self._plain_lines and line != self._last_line:
            print(f"{text}, {done / self.total:.0%} of the steps", file=sys.stderr, flush=True)
            self._last_line = line
