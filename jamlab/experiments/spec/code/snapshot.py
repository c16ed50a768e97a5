"""All of the user's code that an experiment runs, read once."""

import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium

from jamlab.envs.registry import REGISTRATIONS, evaluator_class, registered_id
from jamlab.errors import InputError
from jamlab.experiments.spec.code.bundle import MAX_BYTES, Bundle, DataFile
from jamlab.experiments.spec.code.file_audit import files_under
from jamlab.experiments.spec.code.importer import reload_if_edited
from jamlab.experiments.spec.code.modules import IMPORT_PATH, Module, closure
from jamlab.experiments.spec.code.objects import LiveObject, is_importable
from jamlab.files import content_hash, user_path

MAX_LISTED_FILES = 5000

Hashes = dict[str, str]  # by the name of a source file, a data file or a registration


class Snapshot:
    """`modules` holds the source of every module that was met, as it was then."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self._sources: dict[str, bytes] = {}
        self._closures: dict[frozenset[str], Hashes] = {}
        self._registrations: dict[str, tuple[Hashes, set[str]]] = {}
        self._files: dict[str, DataFile | None] = {}  # by each text of the settings
        self._listed: dict[str, DataFile] = {}
        self._named: dict[str, str] = {}  # the hashes of both kinds of data file, by their full paths
        self._contents: dict[str, bytes] = {}  # by their hashes

    def add_files(self, names: Iterable[str], folders: Sequence[str]) -> None:
        """Count these files or folders as code, although no setting names them. They are looked for in `folders`."""
        for name in names:
            places = [folder / user_path(name) for folder in folders]
            if not (top := next(filter(Path.exists, places), None)):
                raise InputError(f"files: {places[0]}: no such file or folder")
            for path in [top] if top.is_file() else files_under(top):
                self._listed[f"files: {Path(name) / path.relative_to(top)}"] = DataFile(path, content_hash(path, 12))
                if len(self._listed) > MAX_LISTED_FILES:
                    raise InputError(f"files: names more than {MAX_LISTED_FILES:,} files, which is the limit")
        self._listed = dict(sorted(self._listed.items()))
        self._named |= {_in_full(file.path): file.digest for file in self._listed.values()}

    def load(self, values: Any) -> None:
        """Read the modules that these settings name, and import again those that were edited since they were."""
        texts = set(_texts(values))
        roots = _named_modules(texts).union(*(_registered_modules(text) for text in texts & gymnasium.registry.keys()))
        self._read(roots)

    def hashes(self, env: Mapping[str, Any], algorithm: Mapping[str, Any]) -> Hashes:
        """What a trial with these resolved sections runs, and the files that its options name."""
        if env["id"] not in self._registrations:
            self._registrations[env["id"]] = self._registration(env["id"])
        registration, roots = self._registrations[env["id"]]
        key = frozenset(roots | _named_modules(set(_texts([env, algorithm]))))
        if key not in self._closures:
            modules = self._read(set(key))
            self._closures[key] = {module.file_name: module.digest for module in modules}
            self._sources |= {module.file_name: module.source for module in modules if module.is_python}
        options = [value for name, value in env.items() if name != "id"]
        # A model of the options has read its files into them.
        texts = _texts([algorithm] if evaluator_class(env["id"]).options_model else [options, algorithm])
        files = self._listed | {text: found for text in texts if (found := self._file(text))}
        return self._closures[key] | registration | {name: file.digest for name, file in files.items()}

    def runs_own_code(self, env: Mapping[str, Any]) -> bool:
        """Whether any of this environment is neither jamlab's nor Gymnasium's."""
        return bool(self.hashes(env, {}).keys() - self._listed.keys())

    def named_folders(self, env: Mapping[str, Any]) -> list[Path]:
        """Those that the options of the user's environment name."""
        texts = _texts([value for name, value in env.items() if name != "id"]) if self.runs_own_code(env) else ()
        expanded = (os.path.expanduser(text) for text in texts)  # noqa: PTH111  (most texts are no paths)
        return [Path(text) for text in expanded if os.path.isdir(text)]  # noqa: PTH112

    def named_digest(self, path: str) -> str | None:
        """The hash of a data file that a setting names, as it was when the command began."""
        return self._named.get(_in_full(path))

    def bundle(
        self, import_paths: list[str], with_data: bool, opened: Iterable[Path] = ()
    ) -> tuple[Bundle, dict[str, bytes]]:
        """What the workers need, and by their hashes the contents of the data files that travel: the smallest first.

        Of the files that the code has `opened`, those in the project's folders go too. Others may be keys or passwords.
        """
        files: dict[str, DataFile] = {}
        if with_data:
            files = self._listed | {text: file for text, file in self._files.items() if file}
            for path in (Path(_in_full(path)) for path in opened):
                inside = [path.relative_to(folder) for folder in import_paths if path.is_relative_to(folder)]
                if inside and not any(part.startswith(".") for part in inside[0].parts):
                    files[f"opened: {path}"] = DataFile(path, content_hash(path, 12))
        unread = [file for file in files.values() if file.digest not in self._contents]
        for size, file in sorted(((file.path.stat().st_size, file) for file in unread), key=lambda pair: pair[0]):
            if size + sum(map(len, self._contents.values())) <= MAX_BYTES:
                if content_hash(content := file.path.read_bytes(), 12) != file.digest:
                    raise InputError(f"{file.path}: has changed since this command began; run it again")
                self._contents[file.digest] = content
        own = {name: module for name, module in self.modules.items() if not module.installed}
        installed = {name: module.digest for name, module in self.modules.items() if module.installed}
        return Bundle(Path.cwd(), import_paths, own, installed, files, frozenset(self._contents)), self._contents

    def archive(self, hashes: Hashes) -> bytes | None:
        """The source behind these hashes, as a zip file."""
        if not (names := sorted(hashes.keys() & self._sources.keys())):
            return None
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
            for name in names:
                entry = zipfile.ZipInfo(name if name.endswith(".py") else "script.py")
                archive.writestr(entry, self._sources[name], zipfile.ZIP_DEFLATED)
        return stream.getvalue()

    def _read(self, roots: set[str]) -> list[Module]:
        modules = {name: self.modules.setdefault(name, module) for name, module in closure(roots).items()}
        reload_if_edited(modules)
        return list(modules.values())

    def _registration(self, env_id: str) -> tuple[Hashes, set[str]]:
        """What a script registered for an environment, and the modules behind that."""
        name = registered_id(env_id)
        roots, given = _registered_modules(name), [entry for entry in _entries(name) if not isinstance(entry, str)]
        if ":" in env_id:  # its module holds all but a script's own evaluator
            module = REGISTRATIONS[name].module if name in REGISTRATIONS else ""
            given = [evaluator_class(env_id)] if module == "__main__" else []
        elif spec := gymnasium.registry.get(name):
            given += filter(None, [spec.kwargs, spec.max_episode_steps, spec.additional_wrappers])
            given += [entry for entry in _entries(name) if isinstance(entry, str) and not entry.startswith("jamlab.")]
        if not given:
            return {}, roots
        live, title = LiveObject(given), f"the registration of {name}"
        if live.source:
            self._sources[title] = live.source.encode()
        return {title: live.digest}, roots | live.modules

    def _file(self, text: str) -> DataFile | None:
        if text not in self._files:
            self._files[text] = None
            with suppress(OSError, ValueError, RuntimeError):
                if (path := Path(text).expanduser()).suffix and path.is_file():
                    self._files[text] = file = DataFile(path.absolute(), content_hash(path, 12))
                    self._named[_in_full(path)] = file.digest
        return self._files[text]


def _in_full(path: Path | str) -> str:
    return os.path.abspath(path)  # noqa: PTH100  (it also takes out `..`)


def _entries(name: str) -> list[Any]:
    spec = gymnasium.registry.get(name)
    evaluator = REGISTRATIONS[name].evaluator if name in REGISTRATIONS else None
    return list(filter(None, [*((spec.entry_point, spec.vector_entry_point) if spec else ()), evaluator]))


def _registered_modules(name: str) -> set[str]:
    entries = _entries(name)
    classes = {entry.__module__ for entry in entries if is_importable(entry)}
    return classes | _named_modules({entry for entry in entries if isinstance(entry, str)})


def _named_modules(texts: set[str]) -> set[str]:
    return {named[1] for text in texts if (named := IMPORT_PATH.fullmatch(text))}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
