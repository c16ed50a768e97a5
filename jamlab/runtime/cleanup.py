"""A private Ray leaves no process and no file behind, even when its driver is killed."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from jamlab.errors import RunError

# A socket's path has at most 103 bytes, and Ray adds up to 68 to its folder.
MAX_FOLDER_BYTES = 35


class Enclosure:
    """A temporary folder for Ray, and a small process that waits for this one to end and then clears up."""

    def __init__(self) -> None:
        self.folder = _short_private_folder()
        command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")), str(self.folder)]
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._reaper = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True, **quiet)
        self._owner = os.getpid()
        self.meanwhile = ExitStack()  # undone when it closes

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Give each process that Ray starts a session of its own, which its workers inherit, and tell the reaper."""
        from ray._private import services

        popen, pipe = services.ConsolePopen, self._reaper.stdin
        assert pipe

        def start(*arguments: Any, preexec_fn: Any, **options: Any) -> Any:
            def announce() -> None:  # in the new process, so that no moment is left in which it is unknown
                os.write(pipe.fileno(), b"%d\n" % os.getpid())
                preexec_fn()

            return popen(*arguments, preexec_fn=announce, start_new_session=True, **options)

        services.ConsolePopen = start
        try:
            yield
        except BaseException:
            self.close()
            raise
        finally:
            services.ConsolePopen = popen

    def close_with(self, node: Any) -> None:
        """Clear up as soon as Ray is shut down."""
        stop = node.kill_all_processes

        def stop_and_close(*arguments: Any, **options: Any) -> None:
            try:
                stop(*arguments, **options)
            finally:
                self.close()

        node.kill_all_processes = stop_and_close

    def close(self) -> None:
        self.meanwhile.close()
        if os.getpid() == self._owner and self._reaper.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self._reaper.communicate(b"end\n", timeout=10)


def _short_private_folder() -> Path:
    """Of this run alone, since Ray's usual one may belong to another user."""
    places = [os.environ.get("RAY_TMPDIR"), tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"]
    for place in filter(None, places):
        if len(os.fsencode(Path(place).absolute() / "jamlab-12345678")) <= MAX_FOLDER_BYTES:
            with suppress(OSError):
                return Path(tempfile.mkdtemp(prefix="jamlab-", dir=place)).absolute()
    raise RunError("Ray needs a temporary folder with a path of at most 19 characters; name one in RAY_TMPDIR")
