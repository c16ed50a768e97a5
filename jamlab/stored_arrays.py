"""Arrays that are cached on disk, because importing the library that makes them takes a worker longer than a trial.

A file's name is the hash of all that the array depends on. The cache only saves time: if a file cannot be read or
written, the array is made afresh.
"""

import functools
import importlib.metadata
import inspect
import io
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jamlab.caches import cache_folder
from jamlab.files import content_hash, write_atomically

Maker = Callable[..., NDArray[Any]]


def kept_on_disk(*packages: str) -> Callable[[Maker], Maker]:
    """For a function of numbers and bytes. An array is made again when its module or one of `packages` has changed."""

    def decorate(make: Maker) -> Maker:
        @functools.lru_cache(maxsize=32)
        @functools.wraps(make)
        def load_or_make(*arguments: object) -> NDArray[Any]:
            source_hash = content_hash(Path(inspect.getfile(make)))
            versions = [_version(package) for package in ("numpy", *packages)]
            name = content_hash([make.__name__, [source_hash, versions], repr(arguments)], 32)
            path = cache_folder() / "arrays" / f"{name}.npz"
            with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile), np.load(path) as stored:
                return stored["array"]

            array = make(*arguments)
            content = io.BytesIO()
            np.savez(content, array=array)
            with suppress(OSError):
                write_atomically(path, content.getvalue())
            return array

        return load_or_make

    return decorate


_version = functools.cache(importlib.metadata.version)
