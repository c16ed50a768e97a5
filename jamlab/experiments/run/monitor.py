"""Watching trials from the driver: one thread moves the progress bar and feeds MLflow."""

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from jamlab.experiments.store.trial_folder import ENDED, FAILED, TrialFolder
from jamlab.experiments.tracking.publisher import Publisher

POLL_SECONDS = 0.5
RETRY_SECONDS = 3.0
PATIENCE_SECONDS = 60.0  # how long the end of a run waits for a tracking server that is away


class Monitor:
    """Reads only the trials that it was told to watch, and drops each once MLflow has all of it."""

    def __init__(self, publisher: Publisher, total: int, progress: bool) -> None:
        self._publisher, self.total = publisher, total
        self._watched: dict[Path, TrialFolder] = {}
        self._unsent: dict[Path, TrialFolder] = {}
        self._seen: dict[Path, tuple[str, int]] = {}
        self._shares: dict[Path, float] = {}
        self._ended: dict[Path, str] = {}
        self._retry_at, self._problem, self._last_line = 0.0, "", ""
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
        self._bar.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        if not self._bar.disable:
            self._bar.stop()

    def watch(self, folder: TrialFolder) -> None:
        self._watched[folder.path] = folder

    def deliver(self, last: Callable[[], None] = lambda: None) -> str | None:
        """After the watch: send all that is left, then call `last`. Returns a warning if MLflow stayed away."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            self._retry_at = 0.0
            self._poll()
            if not self._unsent and self._try(last):
                return None
            if time.monotonic() > deadline:
                return f"MLflow is missing results ({self._problem}). They are kept, and the same command sends them."
            time.sleep(RETRY_SECONDS)

    def _loop(self) -> None:
        while not self._closing.wait(POLL_SECONDS):
            self._poll()

    def _poll(self) -> None:
        for path, folder in self._watched.copy().items():
            record = folder.record()
            if self._seen.get(path) != (seen := (record["status"], record["env_steps"])):
                self._seen[path], self._unsent[path] = seen, folder
                self._shares[path] = record["env_steps"] / folder.spec().steps
            if record["status"] in ENDED:
                self._ended[path] = record["status"]
                del self._watched[path], self._seen[path], self._shares[path]
        self._show()
        for path, folder in self._unsent.copy().items():
            if not self._try(lambda folder=folder: self._publisher.publish(folder, folder.record())):  # type: ignore[misc]
                break
            del self._unsent[path]

    def _try(self, send: Callable[[], object]) -> bool:
        if time.monotonic() < self._retry_at:
            return False
        try:
            send()
        except Exception as error:  # MLflow, HTTP, SQL and storage each have their own
            self._publisher.disconnect()
            self._retry_at, self._problem = time.monotonic() + RETRY_SECONDS, str(error).partition("\n")[0][:200]
            return False
        self._problem = ""
        return True

    def _show(self) -> None:
        failed = sum(status == FAILED for status in self._ended.values())
        extras = f", {failed} failed" * bool(failed) + ", waiting for MLflow" * bool(self._problem)
        done = len(self._ended) + sum(self._shares.values())
        text = f"{len(self._ended)}/{self.total} trials{extras}"
        self._bar.update(self._task, completed=done, total=self.total, description=text)
        line = f"{10 * len(self._ended) // self.total}{extras}"  # a log gets a line per tenth
        if self._plain_lines and line != self._last_line:
            print(text, file=sys.stderr, flush=True)
            self._last_line = line
