"""Which files of the working folder go to the head. Ray's own walk reads the `.rayignore` files."""

from pathlib import Path

import jamlab
from jamlab.errors import InputError
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.packing import is_hidden
from jamlab.runtime import ray_internals

MAX_BYTES = 200_000_000
MAX_FILES = 20_000
LEFT_OUT = "hidden files, virtual environments, output folders and what .rayignore names"
_MARKS = ("pyvenv.cfg", "mlflow.db", "conda-meta")  # by which a virtual environment or an output folder is known


def files_to_send(folder: Path) -> dict[Path, int]:
    """The size of each file in the folder, without what is `LEFT_OUT`."""
    sizes: dict[Path, int] = {}
    total = 0

    def is_left_out(path: Path) -> bool:
        if path == folder:
            return False
        if is_hidden(path.name) or path == Path(jamlab.__file__).parent:  # the head has jamlab installed
            return True
        return any((path / mark).exists() for mark in _MARKS) or SweepFolder(path).is_ours()

    def take(path: Path) -> None:
        nonlocal total
        if path.is_file():
            sizes[path] = path.stat().st_size
            total += sizes[path]
        if total > MAX_BYTES or len(sizes) > MAX_FILES:
            largest = max(sizes, key=sizes.__getitem__).relative_to(folder)
            raise InputError(
                f"{folder}: has more than {MAX_BYTES / 1e6:g} MB or {MAX_FILES:,} files to send, such as {largest}; "
                "name what the job does not need in a file .rayignore"
            )

    ray_internals.walk_working_folder(folder, is_left_out, take)
    return sizes
