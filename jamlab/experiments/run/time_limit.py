"""Stopping a trial that hangs."""

import faulthandler
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from jamlab.errors import InputError

GRACE_SECONDS = 5.0  # for the trial to give up by itself, before it is asked again or its worker is ended


class TimeIsUp(BaseException):
    """Not an `Exception`, so that the user's code does not swallow it."""


def time_is_up(seconds: float) -> str:
    return f"it ran for longer than time_limit ({seconds:g} s)"


class TimeLimit:
    """The wall-clock time that one trial may run, over all its stretches in one command.

    With `end_process`, a trial that does not come back to Python, or goes on regardless, ends its process.
    """

    def __init__(self, seconds: float | None, end_process: bool = False) -> None:
        if seconds and threading.current_thread() is not threading.main_thread():
            raise InputError("time_limit: `train` can keep one only in the main thread; use `sweep`")
        self._seconds, self._left, self._end_process = seconds, seconds or 0.0, end_process

    @contextmanager
    def running(self) -> Iterator[None]:
        if not (seconds := self._seconds):
            yield
            return

        def ring(*_: object) -> None:
            raise TimeIsUp(time_is_up(seconds))

        started, left, handler = time.monotonic(), max(self._left, 1e-3), signal.signal(signal.SIGALRM, ring)
        try:
            if self._end_process:
                faulthandler.dump_traceback_later(left + GRACE_SECONDS, exit=True, file=2)
            signal.setitimer(signal.ITIMER_REAL, left, GRACE_SECONDS)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
            if self._end_process:
                faulthandler.cancel_dump_traceback_later()
            self._left -= time.monotonic() - started
