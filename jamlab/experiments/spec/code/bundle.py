"""The user's modules and data files, as they travel from the driver to a worker's host.

A `Bundle` says what a trial needs, by the driver's paths. A host that has those paths uses them. Any other unpacks a
copy under a root folder, in which each file keeps its full path, so that relative paths between them still hold.
`run/code_transfer.py` does the sending.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jamlab.experiments.spec.code.modules import Module, closure
from jamlab.files import content_hash, full_path
from jamlab.packing import unpack_file

MAX_BYTES = 100_000_000  # of the data files that travel. The others must be on every host already
_FULL_PATH_STARTS = ("/", "~")


@dataclass(frozen=True)
class DataFile:
    """A file, and the hash that it should have."""

    path: Path  # absolute
    digest: str

    def is_here(self) -> bool:
        """Whether this host has it, with that content."""
        return os.access(self.path, os.R_OK) and self.path.is_file() and content_hash(self.path, 12) == self.digest


@dataclass(frozen=True)
class Bundle:
    """Paths are the driver's. A host without them gets a copy under a `root`, in which they keep their layout."""

    working_folder: Path
    import_paths: list[str]
    modules: dict[str, Module]
    installed: dict[str, str]  # the hashes of modules that every host must have installed
    files: dict[str, DataFile]  # by the text that names each
    carried: frozenset[str]  # the hashes of the files whose content travels
    spread: bool = False  # whether one trial has processes on several hosts, which share its settings

    @property
    def digest(self) -> str:
        """A hash of all the paths and contents, which names the folder of a copy."""
        sources = [(str(module.path), content_hash(module.source)) for module in self.modules.values()]
        return content_hash([self.working_folder, sources, [vars(file) for file in self.files.values()]], 16)

    def is_here(self) -> bool:
        """Whether this host has the driver's files. Python modules may have been edited, since the bundle's are run."""
        paths = [self.working_folder, *(module.path for module in self.modules.values())]
        if not all(os.access(path, os.R_OK) for path in paths):
            return False
        compiled = [DataFile(module.path, module.digest) for module in self.modules.values() if not module.is_python]
        return all(file.is_here() for file in [*compiled, *self.files.values()])

    def needs_copy(self) -> bool:
        """Whether this host must unpack the bundle."""
        # A trial that is spread must find a full path on every host, so then all use their copies.
        if self.spread and any(text.startswith(_FULL_PATH_STARTS) for text in self.files):
            return True
        return not self.is_here()

    def unpack(self, root: Path, content: Callable[[str], bytes]) -> None:
        """Make the copy under `root`. `content` fetches a carried file, given its hash."""
        moved(self.working_folder, root).mkdir(parents=True, exist_ok=True)
        for module in self.modules.values():
            unpack_file(moved(module.path, root), module.source)
        for file in self.files.values():
            copy = DataFile(moved(file.path, root), file.digest)
            if copy.is_here():
                continue
            if file.digest in self.carried:
                unpack_file(copy.path, content(file.digest))
            elif not copy.path.is_symlink():  # too large to travel, so the host has it at the driver's path
                copy.path.parent.mkdir(parents=True, exist_ok=True)
                copy.path.symlink_to(file.path)

    def problem(self) -> str | None:
        """What this host lacks of the things that do not travel."""
        modules_here = closure(self.installed)
        for name, digest in self.installed.items():
            if name not in modules_here or modules_here[name].digest != digest:
                fault = "has another version of" if name in modules_here else "lacks"
                return f"{fault} the module {name}. Install its package in the cluster file's setup_commands"
        for file in self.files.values():
            if file.digest not in self.carried and not file.is_here():
                return f"lacks {file.path}, or has another. Only {MAX_BYTES / 1e6:g} MB of data files travel"
        return None

    def search_path(self, root: Path | None) -> list[Path]:
        """The folders that the modules are imported from."""
        folders = [*self.import_paths, *(str(module.folder) for module in self.modules.values())]
        return [moved(Path(folder), root) for folder in dict.fromkeys(folders)]

    def relocated(self, value: Any, root: Path) -> Any:
        """Settings with each full path of a data file led to its copy. The working folder takes care of the rest."""
        if isinstance(value, Mapping):
            return {key: self.relocated(item, root) for key, item in value.items()}
        if isinstance(value, list):
            return [self.relocated(item, root) for item in value]
        if isinstance(value, str) and value.startswith(_FULL_PATH_STARTS) and value in self.files:
            return str(moved(self.files[value].path, root))
        return value


def moved(path: Path, root: Path | None) -> Path:
    """Where one of the driver's paths is in the copy under `root`. Without a root there is no copy."""
    if root is None:
        return path
    return root / full_path(path).lstrip("/")
