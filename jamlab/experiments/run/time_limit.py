"""Stopping a trial that hangs.

An alarm signal raises `TimeIsUp` in the trial. Compiled code does not hear it, so on a worker `faulthandler`'s own
thread ends the whole process a little later.
"""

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
    """The error of a trial that has run out of time."""
    return f"it ran for longer than time_limit ({seconds:g} s)"


class TimeLimit:
    """The wall-clock time that one trial may run, over all its stretches in one command.

    With `end_process`, a trial that does not come back to Python, or goes on regardless, ends its process.
    """

    def __init__(self, seconds: float | None, end_process: bool = False) -> None:
        if seconds and threading.current_thread() is not threading.main_thread():
            raise InputError("time_limit: `train` can keep one only in the main thread; use `sweep`")
        self._seconds = seconds
        self._left = seconds or 0.0
        self._end_process = end_process

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around one stretch of the trial, whose time is taken from what is left."""
        seconds = self._seconds
        if not seconds:
            yield
            return

        def ring(*_: object) -> None:
            raise TimeIsUp(time_is_up(seconds))

        started = time.monotonic()
        left = max(self._left, 1e-3)  # a timer of 0 would be off
        earlier_handler = signal.signal(signal.SIGALRM, ring)
        try:
            if self._end_process:
                faulthandler.dump_traceback_later(left + GRACE_SECONDS, exit=True, file=2)
            signal.setitimer(signal.ITIMER_REAL, left, GRACE_SECONDS)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, earlier_handler)
            if self._end_process:
                faulthandler.cancel_dump_traceback_later()
            self._left -= time.monotonic() - started
