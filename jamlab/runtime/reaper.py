"""A script that ends what a private Ray started, and removes its folder, once the driver is gone.

The driver holds its standard input, on which each process that Ray starts gives its session id. The reaper
acts on the line `end`, or when the input closes. It uses the standard library alone, and so starts at once.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

PATIENCE_SECONDS = 5  # for killed processes to go


def members(sessions: set[int]) -> list[int]:
    """The living processes of these sessions. Only Linux lists them; elsewhere their process groups must do."""
    processes = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            after_name = stat.read_bytes().rpartition(b")")[2]  # the name is in brackets, and may hold anything
            state, _parent, _group, session = after_name.split()[:4]
            if int(session) in sessions and state != b"Z":
                processes.append(int(stat.parent.name))
    return processes


def is_ours(session: int, folder: str) -> bool:
    """Whether a session is still Ray's: its leader has ended, or names Ray's folder.

    A process that ended long ago may have left its id to a stranger.
    """
    try:
        command = Path(f"/proc/{session}/cmdline").read_bytes()
    except OSError:
        return True
    return not command or os.fsencode(folder) in command


def main(folder: str) -> None:
    """Wait for the driver to end, and then clear up."""
    announced = set()
    for line in sys.stdin:
        if line == "end\n":
            break
        announced.add(int(line))
    sessions = {session for session in announced if is_ours(session, folder)}
    for session in sessions:
        with suppress(OSError):
            os.killpg(session, signal.SIGKILL)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        left = members(sessions)
        if not left:
            break
        for process in left:
            with suppress(OSError):
                os.kill(process, signal.SIGKILL)
        time.sleep(0.01)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
