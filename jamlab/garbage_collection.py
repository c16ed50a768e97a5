"""Less work for Python's garbage collector, in the processes that jamlab owns.

Importing Ray, Torch and MLflow makes a million lasting objects, which the default collector walks many times.
"""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_rarely() -> None:
    """Collect less often from now on, and not at exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # or the interpreter walks everything twice more on its way out


@contextmanager
def lasting() -> Iterator[None]:
    """For imports: what exists at the end is never walked, then or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
