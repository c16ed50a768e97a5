"""Carrying large things between the driver and a worker, inside Tune's configs and results.

A state is cut into chunks, which go through Ray's object store one by one, and only their references travel with Tune.
A small state is a single chunk of plain bytes, and needs no object store.
"""

import io
import pickle
from collections.abc import Iterator
from typing import Any, Self

import ray

CHUNK_BYTES = 16 * 2**20

Chunks = list[Any]  # bytes, or references to bytes in Ray's object store, which spills to disk


class Parcel:
    """Tune copies configs and results, and keeps them to the end. A parcel is never copied, and is emptied once."""

    def __init__(self, content: Any) -> None:
        self._content = content

    def take(self) -> Any:
        """The content, or None if it was taken before."""
        content = self._content
        self._content = None
        return content

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return "parcel"


class ChunkWriter(io.RawIOBase):
    """A stream that goes to Ray's object store piece by piece, so that a large state is never held twice."""

    def __init__(self) -> None:
        self._chunks: Chunks = []
        self._rest = bytearray()

    def write(self, data: Any) -> int:
        # Pickle hands over an array's memory as a `PickleBuffer`, which may be in Fortran's order.
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data).cast("B")
        for start in range(0, len(view), CHUNK_BYTES):
            self._rest += view[start : start + CHUNK_BYTES]
            if len(self._rest) >= CHUNK_BYTES:
                self._chunks.append(ray.put(bytes(self._rest)))
                self._rest.clear()
        return len(view)

    def chunks(self) -> Chunks:
        """All that was written."""
        return [*self._chunks, bytes(self._rest)]


class ChunkReader(io.RawIOBase):
    """A stream of what a `ChunkWriter` was given. It fetches one piece at a time."""

    def __init__(self, chunks: Chunks) -> None:
        self._pieces = pieces(chunks)
        self._piece = memoryview(b"")  # what is unread of the current one

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        if not self._piece:
            self._piece = memoryview(next(self._pieces, b""))
        size = min(len(target), len(self._piece))
        target[:size] = self._piece[:size]
        self._piece = self._piece[size:]
        return size


def pieces(chunks: Chunks) -> Iterator[bytes]:
    """The bytes of each chunk, fetched when its turn comes."""
    for chunk in chunks:
        yield chunk if isinstance(chunk, bytes) else ray.get(chunk)
