"""A thread that sends things one by one, and goes on with the others when one fails.

A job whose error can pass, as when a server is away, waits and is tried again for as long as the outbox is open. One
that is refused gets one more try, and then stays among the `problems`.
"""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from jamlab.tracking.connection import can_pass, cause

RETRY_SECONDS = 3.0

Send = Callable[[], object]


class Outbox:
    """New jobs go first, and failed ones are tried again in turn. `problems` has, by key, why each has failed."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self._new: OrderedDict[str, Send] = OrderedDict()
        self._failed: OrderedDict[str, Send] = OrderedDict()
        self._refused: set[str] = set()  # jobs that have met an error which cannot pass
        self._retry_at = 0.0
        self._failing_since = math.inf  # when the first failure since the last success came
        self._patience: float | None = None  # None until it is closed
        self._changed = threading.Condition()
        self._ended = threading.Event()  # a `join` that Ctrl-C has interrupted takes the thread for ended
        threading.Thread(target=self._work, daemon=True).start()

    def put(self, key: str, send: Send) -> None:
        """Add a job. It replaces a waiting job with the same key."""
        with self._changed:
            self._failed.pop(key, None)
            self._refused.discard(key)
            self._new[key] = send
            self._changed.notify()

    def clear(self) -> None:
        """Drop the jobs that wait."""
        with self._changed:
            self._new.clear()
            self._failed.clear()

    def close(self, patience: float, timeout: float | None = None) -> None:
        """Wait until all is sent, or until nothing but failures has come for `patience` seconds."""
        with self._changed:
            self._new.update(self._failed)
            self._failed.clear()
            self._patience = patience
            self._failing_since = math.inf
            self._changed.notify()
        self._ended.wait(timeout)

    def _work(self) -> None:
        while job := self._next():
            key, send = job
            try:
                send()
            except Exception as error:  # MLflow, HTTP, SQL and storage each have their own
                self._note_failure(key, send, error)
            else:
                self.problems.pop(key, None)
                self._failing_since = math.inf
        self._ended.set()

    def _next(self) -> tuple[str, Send] | None:
        """Wait for a job that is due. None once the outbox is closed and empty."""
        with self._changed:
            while True:
                if self._new:
                    return self._new.popitem(last=False)
                if self._failed and time.monotonic() >= self._retry_at:
                    return self._failed.popitem(last=False)
                if self._patience is not None and not self._failed:
                    return None
                timeout = self._retry_at - time.monotonic() if self._failed else None
                self._changed.wait(timeout)

    def _note_failure(self, key: str, send: Send, error: Exception) -> None:
        with self._changed:
            self.problems[key] = cause(error)
            if not can_pass(error):
                # Waiting does not help, but a second try asks MLflow afresh, which mends a run that was deleted.
                if key not in self._refused:
                    self._refused.add(key)
                    self._new.setdefault(key, send)
                return
            now = time.monotonic()
            self._retry_at = now + RETRY_SECONDS
            self._failing_since = min(self._failing_since, now)
            if key not in self._new:
                self._failed[key] = send
            if self._patience is not None and now - self._failing_since >= self._patience:
                self.clear()
