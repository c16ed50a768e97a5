"""Watching trials from the driver: one thread polls their records, shows the progress and tells the publisher."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jamlab.experiments.store.trial_folder import ENDED, FAILED, TrialFolder
from jamlab.experiments.tracking.publisher import Publisher
from jamlab.progress import ProgressLine

POLL_SECONDS = 0.5


@dataclass
class _Seen:
    """A trial as it was at its last change."""

    status: str
    env_steps: int
    share_done: float


class Monitor:
    """Reads only the trials that it was told to watch, and drops each once it has ended. `total` counts all trials."""

    def __init__(self, publisher: Publisher, total: int, progress: bool) -> None:
        self.publisher = publisher
        self.total = total
        self._watched: dict[Path, TrialFolder] = {}
        self._seen: dict[Path, _Seen] = {}
        self._ended: dict[Path, str] = {}  # statuses
        self._polling = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._poll_until_closed, daemon=True)
        self._line = ProgressLine(bar=True) if progress else None
        self._logged: tuple[int, str] | None = None  # the tenths done, and the troubles, in a log's last line

    def __enter__(self) -> Self:
        self.publisher.__enter__()
        if self._line and self._line.on_terminal:
            self._line.show("starting")
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        self.publisher.__exit__(kind)
        if self._line:
            self._line.close()

    def watch(self, folder: TrialFolder) -> None:
        """Follow this trial until it has ended."""
        self._watched[folder.path] = folder

    def deliver(self, last: Callable[[], None] = lambda: None) -> list[str]:
        """Submit all that is left, call `last`, and wait for MLflow. Returns a warning if it stayed away."""
        self._poll()
        last()
        return self.publisher.deliver()

    def _poll_until_closed(self) -> None:
        while not self._closing.wait(POLL_SECONDS):
            self._poll()

    def _poll(self) -> None:
        with self._polling:
            for folder in self._watched.copy().values():  # another thread may add one meanwhile
                self._look_at(folder)
            if self._line:
                self._show(self._line)

    def _look_at(self, folder: TrialFolder) -> None:
        record = folder.record()
        status = record["status"]
        env_steps = record["env_steps"]
        seen = self._seen.get(folder.path)
        if seen is None or seen.status != status or seen.env_steps != env_steps:
            self._seen[folder.path] = _Seen(status, env_steps, env_steps / folder.spec().steps)
            self.publisher.submit(folder)
        if status in ENDED:
            self._ended[folder.path] = status
            del self._watched[folder.path]
            del self._seen[folder.path]

    def _show(self, line: ProgressLine) -> None:
        troubles = self._troubles()
        text = f"{len(self._ended)}/{self.total} trials{troubles}"
        done = len(self._ended) + sum(seen.share_done for seen in self._seen.values())
        if line.on_terminal:
            line.show(text, done / self.total)
            return
        news = (int(10 * done / self.total), troubles)  # a log gets a line per tenth
        if news != self._logged:
            self._logged = news
            line.show(f"{text}, {done / self.total:.0%} of the steps")

    def _troubles(self) -> str:
        text = ""
        failed = list(self._ended.values()).count(FAILED)
        if failed:
            text += f", {failed} failed"
        waiting = self.publisher.waiting
        if waiting:
            text += f", waiting for {waiting}"
        return text
