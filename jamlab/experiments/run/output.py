"""Catching what a trial prints, for the log in its folder."""

import io
import itertools
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from jamlab.experiments.store.trial_folder import MAX_OUTPUT_BYTES


class SharedOutput:
    """In a worker: what several trials print as they take turns."""

    def __init__(self, path: Path) -> None:
        self._path, self._claims, self._texts = path, {0: 0}, defaultdict[int, bytes](bytes)

    @contextmanager
    def catching(self) -> Iterator[None]:
        with _redirected(self._path):
            yield
        text, claims, self._claims = take_output(self._path), self._claims, {0: 0}
        for start, end in itertools.pairwise(claims):
            self._texts[claims[end]] += text[start:end][: MAX_OUTPUT_BYTES + 1 - len(self._texts[claims[end]])]

    def claim(self, trial: int) -> None:
        """While catching: all that was printed since the last claim is this trial's."""
        self._claims.setdefault(os.lseek(1, 0, os.SEEK_END), trial)

    def take(self, trial: int) -> bytes:
        return self._texts.pop(trial, b"")


@contextmanager
def _redirected(path: Path) -> Iterator[None]:
    """In a worker: send all that the process writes to `path`, also from C. The file outlives a crash."""
    with io.TextIOWrapper(path.open("ab", buffering=0), "utf-8", "replace", write_through=True) as log:
        originals = {number: os.dup(number) for number in (1, 2)}
        try:
            for number in originals:
                os.dup2(log.fileno(), number)
            with redirect_stdout(log), redirect_stderr(log):
                yield
        finally:
            for number, original in originals.items():
                os.dup2(original, number)
                os.close(original)


def take_output(path: Path) -> bytes:
    """What a worker has caught since the last call."""
    with suppress(FileNotFoundError), path.open("rb") as stream:
        output = stream.read(MAX_OUTPUT_BYTES + 1)
        path.unlink()
        return output
    return b""


class Echo:
    """In the user's own process: keeps a copy of what this thread prints, and prints it all the same."""

    def __init__(self) -> None:
        self._copy = io.StringIO()

    @contextmanager
    def listening(self) -> Iterator[None]:
        out: Any = _Copying(sys.stdout, self._copy)
        errors: Any = _Copying(sys.stderr, self._copy)
        with redirect_stdout(out), redirect_stderr(errors):
            yield

    def take(self) -> bytes:
        text = self._copy.getvalue()
        self._copy.seek(0)
        self._copy.truncate()
        return text.encode(errors="replace")


class _Copying:
    def __init__(self, stream: TextIO, copy: TextIO) -> None:
        self._stream, self._copy, self._thread = stream, copy, threading.get_ident()

    def write(self, text: str) -> int:
        if threading.get_ident() == self._thread and self._copy.tell() <= MAX_OUTPUT_BYTES:
            self._copy.write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
