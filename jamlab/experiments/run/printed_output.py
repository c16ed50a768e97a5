"""Catching what a trial prints, for the log in its folder.

A worker has nobody to show it to, so all goes to a file. In the user's own process it is shown, and a copy is kept.
That copy lacks what compiled code prints, which goes past Python's streams.
"""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from jamlab.experiments.store.trial_folder import MAX_OUTPUT_BYTES

_DESCRIPTORS = (1, 2)  # of standard output and error


@contextmanager
def redirected(path: Path) -> Iterator[None]:
    """In a worker: send all that the process writes to `path`, also from C. The file outlives a crash."""
    with io.TextIOWrapper(path.open("ab", buffering=0), "utf-8", "replace", write_through=True) as log:
        originals = {descriptor: os.dup(descriptor) for descriptor in _DESCRIPTORS}
        try:
            for descriptor in _DESCRIPTORS:
                os.dup2(log.fileno(), descriptor)
            with redirect_stdout(log), redirect_stderr(log):
                yield
        finally:
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)


def take_output(path: Path) -> bytes:
    """What a worker has caught since the last call."""
    with suppress(FileNotFoundError), path.open("rb") as stream:
        output = stream.read(MAX_OUTPUT_BYTES + 1)  # one more, which shows that it was cut
        path.unlink()
        return output
    return b""


class Echo:
    """In the user's own process: keeps a copy of what this thread prints, and prints it all the same."""

    def __init__(self) -> None:
        self._copy = io.StringIO()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Meanwhile, copy both standard output and error."""
        out: Any = _Copying(sys.stdout, self._copy)
        errors: Any = _Copying(sys.stderr, self._copy)
        with redirect_stdout(out), redirect_stderr(errors):
            yield

    def take(self) -> bytes:
        """What was printed since the last call."""
        text = self._copy.getvalue()
        self._copy.seek(0)
        self._copy.truncate()
        return text.encode(errors="replace")


class _Copying:
    """Stands in for a stream, and copies what the thread that made it writes."""

    def __init__(self, stream: TextIO, copy: TextIO) -> None:
        self._stream = stream
        self._copy = copy
        self._thread = threading.get_ident()

    def write(self, text: str) -> int:
        if threading.get_ident() == self._thread and self._copy.tell() <= MAX_OUTPUT_BYTES:
            self._copy.write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
