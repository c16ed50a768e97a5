"""Importing MLflow takes as long as a short command's work, so a second process does it meanwhile, and then logs.

The command forks that process at its start. Later it sends it a function through a pipe, and waits for the answer.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

INTERRUPT_SECONDS = 5.0  # how long Ctrl-C lets a run that is being written end

Result = TypeVar("Result")
_connection: "Connection | None" = None  # to the second process, while there is one


@contextmanager
def importing_mlflow() -> Iterator[None]:
    """For the start of a command. A process with threads cannot be forked safely, and does its own logging."""
    global _connection
    if "mlflow" in sys.modules or threading.active_count() > 1:
        yield
        return
    import multiprocessing

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(theirs, ours))
    process.start()
    theirs.close()
    outer = _connection
    _connection = ours
    try:
        yield
    finally:
        _connection = outer
        ours.close()
        process.kill()
        process.join()


def where_mlflow_is(work: Callable[[], Result]) -> Result:
    """Call `work` in the second process if there is one. It must pickle, and catch its own errors."""
    if _connection is None:
        return work()
    try:
        _connection.send(work)
        return _connection.recv()
    except KeyboardInterrupt:
        _connection.poll(INTERRUPT_SECONDS)
        raise


def _serve(connection: "Connection", other_end: "Connection") -> None:
    other_end.close()  # so that this one closes when the command is killed
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

    with suppress(EOFError, BrokenPipeError):
        while True:
            work = connection.recv()
            connection.send(work())
