"""Arrays that are kept on disk, because importing the library that makes them takes each worker longer than a trial."""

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

    def wrap(make: Maker) -> Maker:
        @functools.lru_cache(maxsize=32)
        @functools.wraps(make)
        def kept(*arguments: Any) -> NDArray[Any]:
            made_with = content_hash(Path(inspect.getfile(make))), [*map(_version, ("numpy", *packages))]
            path = cache_folder() / "arrays" / f"{content_hash([make.__name__, made_with, repr(arguments)], 32)}.npz"
            with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile), np.load(path) as stored:
                return stored["array"]
            np.savez(content := io.BytesIO(), array=(array := make(*arguments)))
            with suppress(OSError):
                write_atomically(path, content.getvalue())
            return array

        return kept

    return wrap


_version = functools.cache(importlib.metadata.version)
