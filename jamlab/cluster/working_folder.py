"""The working folder on its way to the head."""

import json
import logging
import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

import jamlab
from jamlab.errors import InputError
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.files import to_json, write_atomically

MAX_BYTES, MAX_FILES = 200_000_000, 20_000
LEFT_OUT = "hidden files, virtual environments, output folders and what .rayignore names"


def pack(folder: Path, stream: IO[bytes]) -> tuple[int, int]:
    """Write a zip file of the folder, without what is `LEFT_OUT`. Returns how many files and bytes it holds."""
    from ray._private.runtime_env.packaging import _dir_travel

    sizes: dict[Path, int] = {}
    total = 0

    def is_left_out(path: Path) -> bool:
        marks = ("pyvenv.cfg", "mlflow.db", "conda-meta")
        own = path.name.startswith((".", "__pycache__")) or path == Path(jamlab.__file__).parent
        return path != folder and (own or any((path / mark).exists() for mark in marks) or SweepFolder(path).is_ours())

    def take(path: Path) -> None:
        nonlocal total
        if path.is_file():
            total += sizes.setdefault(path, path.stat().st_size)
        if total > MAX_BYTES or len(sizes) > MAX_FILES:
            largest = max(sizes, key=sizes.__getitem__).relative_to(folder)
            raise InputError(
                f"{folder}: has more than {MAX_BYTES / 1e6:g} MB or {MAX_FILES:,} files to send, such as {largest}; "
                "name what the job does not need in a file .rayignore"
            )

    quiet = logging.Logger(__name__, logging.CRITICAL)
    _dir_travel(folder, [is_left_out], take, include_gitignore=False, logger=quiet)
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in sizes:
            archive.write(path, path.relative_to(folder))
    return len(sizes), total


def unpack(archive: zipfile.ZipFile, folder: Path) -> None:
    """Bring the head's copy up to date, file by file, since a job may be running in it. What jobs wrote there stays."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        listing, names = folder / ".sent.json", archive.namelist()
        for name in set(json.loads(listing.read_bytes()) if listing.exists() else []) - set(names):
            (folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # an empty folder would still be a package
                os.removedirs((folder / name).parent)
        write_atomically(listing, to_json(names))
        for entry in archive.infolist():
            path, content = folder / entry.filename, archive.read(entry)
            if not path.is_file() or path.read_bytes() != content:
                write_atomically(path, content)
            path.chmod(entry.external_attr >> 16 & 0o777 | 0o600)
