"""On the head: commands that were submitted. Each runs in a session of its own, and so outlives the connection."""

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

from jamlab.errors import InputError
from jamlab.files import to_json, write_atomically

STOP_SECONDS = 30
INTERRUPTED = 130
# The shell holds the job's lock, so a job without a status and without a lock was lost with the head.
_SUPERVISOR = 'trap : INT; "$@"; echo $? >"$0"'


def jobs_folder() -> Path:
    return Path.home() / "jamlab/jobs"


class Job:
    """A folder with `job.json`, the command's `stdout` and `stderr`, and at its end its exit `status`."""

    def __init__(self, path: Path) -> None:
        self.path, self.number = path, int(path.name)

    @classmethod
    def all(cls) -> list[Self]:
        return sorted((cls(path.parent) for path in jobs_folder().glob("[0-9]*/job.json")), key=lambda job: job.number)

    @classmethod
    def find(cls, number: int | None) -> Self:
        """By default the latest."""
        if not (found := [job for job in cls.all() if number in (None, job.number)]):
            raise InputError(f"there is no job {number}" if number else "no job has been submitted")
        return found[-1]

    @classmethod
    def start(cls, arguments: Sequence[str], folder: Path, variables: Mapping[str, str]) -> Self:
        """Run `jamlab` with these arguments in a folder."""
        for number in itertools.count(max((job.number for job in cls.all()), default=0) + 1):
            with suppress(FileExistsError):
                (path := jobs_folder() / str(number)).mkdir(parents=True)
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
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        started = datetime.now().astimezone().isoformat(timespec="seconds")
        write_atomically(path / "job.json", to_json({"command": arguments, "started": started, "pid": process.pid}))
        return cls(path)

    def is_running(self) -> bool:
        with (self.path / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def exit_status(self) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int((self.path / "status").read_text())
        return None

    def summary(self) -> dict[str, Any]:
        running, status, given = self.is_running(), self.exit_status(), self._given()
        ending = {None: "lost", 0: "finished", INTERRUPTED: "stopped"}.get(status, "failed")
        with (self.path / "stderr").open("rb") as stream:
            stream.seek(max(stream.seek(0, os.SEEK_END) - 2000, 0))
            said = stream.read().decode(errors="replace").strip().rpartition("\n")[2]
        state = {"state": "running" if running else ending, "exit_status": status, "last_line": said}
        return {"job": self.number, "command": given["command"], "started": given["started"], **state}

    def follow(self) -> int:
        """Print what it has printed, until it ends. Returns its exit status."""
        with (self.path / "stdout").open("rb") as out, (self.path / "stderr").open("rb") as err:
            while True:
                running = self.is_running()
                for log, stream in ((err, sys.stderr), (out, sys.stdout)):
                    stream.buffer.write(log.read())
                    stream.flush()
                if not running:
                    break
                time.sleep(0.2)
        if (status := self.exit_status()) is None:
            print("error: the job was killed, or the head restarted. Submit it again to carry on", file=sys.stderr)
        return 1 if status is None else status

    def stop(self) -> None:
        """As Ctrl-C does, and by force if that is not heeded."""
        if not self.is_running():
            return
        for how in (signal.SIGINT, signal.SIGKILL):
            deadline = time.monotonic() + STOP_SECONDS
            if self.is_running():
                with suppress(ProcessLookupError):
                    os.killpg(self._given()["pid"], how)
            while self.is_running() and time.monotonic() < deadline:
                time.sleep(0.1)
        if self.exit_status() is None:
            write_atomically(self.path / "status", str(INTERRUPTED))

    def _given(self) -> dict[str, Any]:
        return json.loads((self.path / "job.json").read_bytes())
