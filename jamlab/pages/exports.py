"""The files of a report. A list of them tells them from any that the user put in the same folder."""

from collections.abc import Mapping
from pathlib import Path

from jamlab.files import refuse_overwrite, write_atomically
from jamlab.pages.figures import FORMATS

_LIST = ".exported"


def formats_in(folder: Path) -> set[str]:
    """The formats in which the folder's figures were written last."""
    return {path.suffix[1:] for path in _written(folder) if path.parent.name == "figures"} & set(FORMATS)


def write_exports(folder: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Write each file that has changed, and delete those of an earlier report that this one does not have."""
    earlier, wanted = _written(folder), {folder / name: content for name, content in files.items()}
    for path in sorted(wanted.keys() - earlier):
        refuse_overwrite(path, overwrite, wanted[path])
    for path in earlier - wanted.keys():
        path.unlink(missing_ok=True)
    write_atomically(folder / _LIST, "\n".join(files))
    for path, content in wanted.items():
        if not path.exists() or path.read_bytes() != content:
            write_atomically(path, content)


def _written(folder: Path) -> set[Path]:
    listed = (folder / _LIST).read_text(errors="replace").split() if (folder / _LIST).exists() else []
    present = {path for pattern in ("*", "figures/*", "tables/*") for path in folder.glob(pattern) if path.is_file()}
    return present & {folder / name for name in listed}
