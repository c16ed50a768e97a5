"""Python's garbage collector, in the processes that jamlab owns."""

import atexit
import gc


def collect_rarely() -> None:
    """Importing Ray, Torch and MLflow makes a million lasting objects, which the default collector walks many times."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # and twice more on the way out
