"""The files of a report, in a folder that may hold the user's files too.

A hidden list names the files that the last report wrote. Only those are replaced or deleted without `overwrite`.
"""

from collections.abc import Mapping
from pathlib import Path

from jamlab.files import refuse_overwrite, write_atomically
from jamlab.pages.figures import FORMATS

_LIST = ".exported"


def formats_in(folder: Path) -> set[str]:
    """The formats in which the folder's figures were written last."""
    figures = [path for path in _written_last(folder) if path.parent.name == "figures"]
    return {path.suffix.removeprefix(".") for path in figures} & set(FORMATS)


def write_exports(folder: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Write each file that has changed, and delete those of an earlier report that this one does not have."""
    earlier = _written_last(folder)
    wanted = {folder / name: content for name, content in files.items()}
    for path in sorted(wanted.keys() - earlier):
        refuse_overwrite(path, overwrite, wanted[path])
    for path in earlier - wanted.keys():
        path.unlink(missing_ok=True)
    # The list goes first, so that the next report knows these files even if this one is interrupted.
    write_atomically(folder / _LIST, "\n".join(files))
    for path, content in wanted.items():
        if not path.exists() or path.read_bytes() != content:
            write_atomically(path, content)


def _written_last(folder: Path) -> set[Path]:
    """The listed files, among those that a report can write. So an edited list cannot point outside the folder."""
    if not (folder / _LIST).exists():
        return set()
    names = (folder / _LIST).read_text(errors="replace").split()
    present = [*folder.glob("*"), *folder.glob("figures/*"), *folder.glob("tables/*")]
    return {path for path in present if path.is_file()} & {folder / name for name in names}
