"""The test keeps a host's trials where they are for as long as it likes."""

import itertools
import time
from contextlib import suppress
from pathlib import Path

_calls = itertools.count(1)


def pause():
    """From a process's Nth call on, wait while the link ~/hold points to N. A file would count as changing data."""
    call = next(_calls)
    with suppress(FileNotFoundError):
        while call >= int((Path.home() / "hold").readlink().name):
            time.sleep(0.1)
