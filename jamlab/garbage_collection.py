"""Python's garbage collector, in the processes that jamlab owns."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_rarely() -> None:
    """Importing Ray, Torch and MLflow makes a million lasting objects, which the default collector walks many times."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # and twice more on the way out


@contextmanager
def lasting() -> Iterator[None]:
    """For imports: what exists at the end is never walked, then or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
