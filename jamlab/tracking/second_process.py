"""Importing MLflow takes as long as a short command's work, so a second process does it meanwhile, and then logs."""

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
_connections: list["Connection"] = []


@contextmanager
def importing_mlflow() -> Iterator[None]:
    """For the start of a command. A process with threads cannot be forked safely, and does its own logging."""
    if "mlflow" in sys.modules or threading.active_count() > 1:
        yield
        return
    import multiprocessing

    ours, theirs = multiprocessing.Pipe()
    (process := multiprocessing.get_context("fork").Process(target=_serve, args=(theirs, ours))).start()
    theirs.close()
    _connections.append(ours)
    try:
        yield
    finally:
        _connections.pop().close()
        process.kill()
        process.join()


def where_mlflow_is(work: Callable[[], Result]) -> Result:
    """Call `work` in the second process if there is one. It must pickle, and catch its own errors."""
    for connection in _connections:
        try:
            connection.send(work)
            return connection.recv()
        except KeyboardInterrupt:
            connection.poll(INTERRUPT_SECONDS)
            raise
    return work()


def _serve(connection: "Connection", other_end: "Connection") -> None:
    other_end.close()  # so that this one closes when the command is killed
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

    with suppress(EOFError, BrokenPipeError):
        while True:
            connection.send(connection.recv()())
