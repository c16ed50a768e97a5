"""A script that ends what a private Ray started, and removes its folder, once the driver is gone.

The driver holds its standard input, on which each process that Ray starts gives its session id.
"""

import itertools
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path


def members(sessions: set[int]) -> list[int]:
    """The living processes of these sessions. Only Linux lists them; elsewhere their process groups must do."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, _, _, session = stat.read_bytes().rpartition(b")")[2].split()[:4]
            found += [int(stat.parent.name)] * (int(session) in sessions and state != b"Z")
    return found


def is_ours(session: int, folder: str) -> bool:
    """A process that ended long ago may have left its id to a stranger."""
    try:
        command = Path(f"/proc/{session}/cmdline").read_bytes()
    except OSError:
        return True
    return not command or os.fsencode(folder) in command


def main(folder: str) -> None:
    announced = {int(line) for line in itertools.takewhile(lambda line: line != "end\n", sys.stdin)}
    sessions = {session for session in announced if is_ours(session, folder)}
    for session in sessions:
        with suppress(OSError):
            os.killpg(session, signal.SIGKILL)
    deadline = time.monotonic() + 5
    while (left := members(sessions)) and time.monotonic() < deadline:
        for process in left:
            with suppress(OSError):
                os.kill(process, signal.SIGKILL)
        time.sleep(0.01)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
