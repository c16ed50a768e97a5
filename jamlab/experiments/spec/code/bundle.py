"""The user's modules and data files, as they travel to a host that lacks them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jamlab.experiments.spec.code.modules import Module, closure
from jamlab.files import content_hash, write_atomically

MAX_BYTES = 100_000_000  # of the data files that travel. The others must be on every host already
_FULL = ("/", "~")


@dataclass(frozen=True)
class DataFile:
    path: Path  # absolute
    digest: str

    def is_here(self) -> bool:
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
        sources = [(str(module.path), content_hash(module.source)) for module in self.modules.values()]
        return content_hash([self.working_folder, sources, [vars(file) for file in self.files.values()]], 16)

    def is_here(self) -> bool:
        """On the driver's host, or through shared storage. The modules may have been edited: the bundle's are run."""
        paths = [self.working_folder, *(module.path for module in self.modules.values())]
        compiled = [DataFile(module.path, module.digest) for module in self.modules.values() if not module.is_python]
        exact = [*compiled, *self.files.values()]
        return all(os.access(path, os.R_OK) for path in paths) and all(file.is_here() for file in exact)

    def needs_copy(self) -> bool:
        """A trial that is spread must find a full path on every host, so then all use their copies."""
        return (self.spread and any(text.startswith(_FULL) for text in self.files)) or not self.is_here()

    def unpack(self, root: Path, content: Callable[[str], bytes]) -> None:
        """`content` fetches a carried file, given its hash."""
        moved(self.working_folder, root).mkdir(parents=True, exist_ok=True)
        for module in self.modules.values():
            write_atomically(moved(module.path, root), module.source)
        for file in self.files.values():
            if (copy := DataFile(moved(file.path, root), file.digest)).is_here():
                continue
            if file.digest in self.carried:
                write_atomically(copy.path, content(file.digest))
            elif not copy.path.is_symlink():
                copy.path.parent.mkdir(parents=True, exist_ok=True)
                copy.path.symlink_to(file.path)

    def problem(self) -> str | None:
        """What this host lacks of the things that do not travel."""
        found = closure(self.installed)
        for name, digest in self.installed.items():
            if name not in found or found[name].digest != digest:
                fault = "has another version of" if name in found else "lacks"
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
        if isinstance(value, str) and value.startswith(_FULL) and value in self.files:
            return str(moved(self.files[value].path, root))
        return value


def moved(path: Path, root: Path | None) -> Path:
    return root / os.path.abspath(path).lstrip("/") if root else path  # noqa: PTH100  (it also takes out `..`)
