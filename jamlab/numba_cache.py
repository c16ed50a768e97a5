"""Having numba compile a loop again if its cached file is damaged. `caches.py` imports this right after numba.

Numba raises on a file that is cut short, at every start, and runs the machine code of one whose bytes have changed. So
each file gets a checksum at its end, where numba's `pickle.loads` does not look, and counts as missing without it.
"""

import pickle
import zlib
from pathlib import Path
from typing import Any

from numba.core import caching

_CHECKSUM_BYTES = 4


class _CheckedFiles(caching.IndexDataCacheFile):
    """The index and the data files of one loop. An empty index, or None for data, has numba compile it."""

    def _dump(self, content: Any) -> bytes:
        pickled = super()._dump(content)
        return pickled + _checksum(pickled)

    def _load_index(self) -> dict[Any, str]:
        try:
            with Path(self._index_path).open("rb") as stream:
                pickle.load(stream)  # numba's version
                if not _is_whole(stream.read()):
                    return {}
        except Exception:  # a damaged pickle can raise anything
            return {}
        return super()._load_index()

    def _load_data(self, name: str) -> Any:
        content = Path(self._data_path(name)).read_bytes()
        return pickle.loads(content) if _is_whole(content) else None


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _is_whole(content: bytes) -> bool:
    pickled = content[:-_CHECKSUM_BYTES]
    checksum = content[-_CHECKSUM_BYTES:]
    return len(pickled) > 0 and checksum == _checksum(pickled)


caching.IndexDataCacheFile = _CheckedFiles
