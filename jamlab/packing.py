"""Packing a project's files for another host, and unpacking them there.

Files travel twice: a working folder goes to a cluster's head, and the modules and data that a trial uses go from the
driver to its workers. Both leave hidden files out, and both are unpacked file by file, into a copy that a running
process may be reading. `pack` and `unpack` do that for a whole folder, as a zip file.
"""

import json
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from jamlab.files import to_json, write_atomically

_LISTING = ".sent.json"  # in a copy, the names that were unpacked last


def is_hidden(name: str) -> bool:
    """Whether a file or folder of this name is no part of a project's code or data."""
    return name.startswith((".", "__pycache__"))


def files_under(folder: Path) -> list[Path]:
    """A folder's files at any depth, in order, without hidden ones."""
    files = []
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(map(is_hidden, path.relative_to(folder).parts)):
            files.append(path)
    return files


def pack(files: Iterable[Path], folder: Path, stream: IO[bytes]) -> None:
    """Write these files of a folder as a zip file."""
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in files:
            archive.write(path, path.relative_to(folder))


def unpack(archive: zipfile.ZipFile, folder: Path) -> None:
    """Bring a copy up to date. Files that an earlier archive had and this one lacks go; what jobs wrote there stays."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        listing = folder / _LISTING
        names = archive.namelist()
        earlier_names = json.loads(listing.read_bytes()) if listing.exists() else []
        for name in set(earlier_names) - set(names):
            (folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # an empty folder would still be a package
                os.removedirs((folder / name).parent)
        write_atomically(listing, to_json(names))

        for entry in archive.infolist():
            path = folder / entry.filename
            unpack_file(path, archive.read(entry))
            permissions = (entry.external_attr >> 16) & 0o777  # zip keeps a Unix mode in the upper half
            path.chmod(permissions | 0o600)


def unpack_file(path: Path, content: bytes) -> None:
    """Give one file of a copy this content, in one step. If it has it already, it keeps its time of change too."""
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)
