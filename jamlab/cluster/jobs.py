"""On the head: commands that were submitted. Each runs in a session of its own, and so outlives the connection.

No server keeps track of them. A small shell runs the command and then writes its exit status, and holds the job's lock
meanwhile. So a job with a lock is running, and one without a lock or a status was lost with the head.
"""

import fcntl
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from jamlab.cluster.connection import last_line
from jamlab.errors import InputError
from jamlab.files import to_json, write_atomically

STOP_SECONDS = 30
INTERRUPTED = 128 + signal.SIGINT.value  # the exit status after Ctrl-C
_ENDINGS = {None: "lost", 0: "finished", INTERRUPTED: "stopped"}  # by exit status; any other is a failure
_TAIL_BYTES = 2000  # in which the last line of a log is looked for
# It outlives an interrupt, runs its arguments, and writes their exit status to the file named by $0.
_SUPERVISOR = 'trap : INT; "$@"; echo $? >"$0"'


def jobs_folder() -> Path:
    """It holds a folder for each job, named by its number."""
    return Path.home() / "jamlab/jobs"


class Job:
    """A folder with `job.json`, the command's `stdout` and `stderr`, and at its end its exit `status`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.number = int(path.name)

    @classmethod
    def all(cls) -> list[Self]:
        """Every job, the oldest first."""
        jobs = [cls(path.parent) for path in jobs_folder().glob("[0-9]*/job.json")]
        return sorted(jobs, key=lambda job: job.number)

    @classmethod
    def find(cls, number: int | None) -> Self:
        """The job of this number; by default the latest."""
        jobs = cls.all()
        if number is not None:
            jobs = [job for job in jobs if job.number == number]
        if not jobs:
            raise InputError(f"there is no job {number}" if number else "no job has been submitted")
        return jobs[-1]

    @classmethod
    def start(cls, arguments: Sequence[str], folder: Path, variables: Mapping[str, str]) -> Self:
        """Run `jamlab` with these arguments in a folder."""
        latest = max((job.number for job in cls.all()), default=0)
        for number in itertools.count(latest + 1):
            path = jobs_folder() / str(number)
            with suppress(FileExistsError):  # another submission was quicker
                path.mkdir(parents=True)
                break
        command = ["bash", "-c", _SUPERVISOR, str(path / "status"), sys.executable, "-P", "-m", "jamlab", *arguments]
        with (path / "lock").open("w") as lock, (path / "stdout").open("w") as out, (path / "stderr").open("w") as err:
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **variables},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                pass_fds=[lock.fileno()],
                start_new_session=True,
                # An ignored signal is inherited, and `stop` needs this one.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        started = datetime.now().astimezone().isoformat(timespec="seconds")
        write_atomically(path / "job.json", to_json({"command": arguments, "started": started, "pid": process.pid}))
        return cls(path)

    def is_running(self) -> bool:
        """Whether its lock is held."""
        with (self.path / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def exit_status(self) -> int | None:
        """None while it runs, and if it was lost."""
        with suppress(FileNotFoundError, ValueError):
            return int((self.path / "status").read_text())
        return None

    def summary(self) -> dict[str, Any]:
        """What `jamlab cluster status --json` prints for it."""
        is_running = self.is_running()  # first: once it has ended, its status is there
        status = self.exit_status()
        details = self._details()
        return {
            "job": self.number,
            "command": details["command"],
            "started": details["started"],
            "state": "running" if is_running else _ENDINGS.get(status, "failed"),
            "exit_status": status,
            "last_line": self._last_error_line(),
        }

    def follow(self) -> int:
        """Print what it has printed, until it ends. Returns its exit status."""
        with (self.path / "stdout").open("rb") as out, (self.path / "stderr").open("rb") as err:
            while True:
                running = self.is_running()  # before reading, so that its last words are not missed
                for log, stream in ((err, sys.stderr), (out, sys.stdout)):
                    stream.buffer.write(log.read())
                    stream.flush()
                if not running:
                    break
                time.sleep(0.2)
        status = self.exit_status()
        if status is None:
            print("error: the job was killed, or the head restarted. Submit it again to carry on", file=sys.stderr)
            return 1
        return status

    def stop(self) -> None:
        """As Ctrl-C does, and by force if that is not heeded."""
        if not self.is_running():
            return
        for signal_number in (signal.SIGINT, signal.SIGKILL):
            deadline = time.monotonic() + STOP_SECONDS
            if self.is_running():
                with suppress(ProcessLookupError):
                    os.killpg(self._details()["pid"], signal_number)
            while self.is_running() and time.monotonic() < deadline:
                time.sleep(0.1)
        if self.exit_status() is None:
            write_atomically(self.path / "status", str(INTERRUPTED))

    def _details(self) -> dict[str, Any]:
        return json.loads((self.path / "job.json").read_bytes())

    def _last_error_line(self) -> str:
        with (self.path / "stderr").open("rb") as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(max(size - _TAIL_BYTES, 0))
            return last_line(stream.read().decode(errors="replace"))
