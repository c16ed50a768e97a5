"""All of the user's code that an experiment runs, read once.

Code is whatever the settings lead to: the modules that they name with all that those import, what a script registered
for the environment, and the data files that an option names or the experiment lists. `Snapshot.hashes` gives the hashes
that go into a trial's key. The same bytes are then imported, sent to workers and archived, so an edit cannot come
between.
"""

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
from jamlab.experiments.spec.code.importer import reload_if_edited
from jamlab.experiments.spec.code.modules import IMPORT_PATH, Module, closure
from jamlab.experiments.spec.code.objects import LiveObject, is_importable
from jamlab.files import content_hash, full_path, user_path
from jamlab.packing import files_under

MAX_LISTED_FILES = 5000

Hashes = dict[str, str]  # by the name of a source file, a data file or a registration


class Snapshot:
    """`modules` holds the source of every module that was met, as it was then."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self._sources: dict[str, bytes] = {}  # by the names that `Hashes` uses
        self._closures: dict[frozenset[str], Hashes] = {}  # by the modules that they start from
        self._registrations: dict[str, tuple[Hashes, set[str]]] = {}  # by the environment's id
        self._files: dict[str, DataFile | None] = {}  # by each text of the settings, the file that it names
        self._listed: dict[str, DataFile] = {}  # under the experiment's `files`
        self._named: dict[str, str] = {}  # the hashes of both kinds of data file, by their full paths
        self._contents: dict[str, bytes] = {}  # by their hashes

    def add_files(self, names: Iterable[str], folders: Sequence[str]) -> None:
        """Count these files or folders as code, although no setting names them. They are looked for in `folders`."""
        for name in names:
            places = [folder / user_path(name) for folder in folders]
            top = next(filter(Path.exists, places), None)
            if top is None:
                raise InputError(f"files: {places[0]}: no such file or folder")
            paths = [top] if top.is_file() else files_under(top)
            for path in paths:
                self._listed[f"files: {Path(name) / path.relative_to(top)}"] = DataFile(path, content_hash(path, 12))
                if len(self._listed) > MAX_LISTED_FILES:
                    raise InputError(f"files: names more than {MAX_LISTED_FILES:,} files, which is the limit")
        self._listed = dict(sorted(self._listed.items()))
        self._named |= {full_path(file.path): file.digest for file in self._listed.values()}

    def load(self, values: object) -> None:
        """Read the modules that these settings name, and import again those that were edited since they were."""
        texts = set(_texts(values))
        roots = _named_modules(texts)
        for env_id in texts & gymnasium.registry.keys():
            roots |= _registered_modules(env_id)
        self._read(roots)

    def hashes(self, env: Mapping[str, Any], algorithm: Mapping[str, Any]) -> Hashes:
        """What a trial with these resolved sections runs, and the files that its options name."""
        if env["id"] not in self._registrations:
            self._registrations[env["id"]] = self._registration(env["id"])
        registration_hashes, registered_modules = self._registrations[env["id"]]
        roots = registered_modules | _named_modules(_texts([env, algorithm]))
        return self._module_hashes(roots) | registration_hashes | self._file_hashes(env, algorithm)

    def runs_own_code(self, env: Mapping[str, Any]) -> bool:
        """Whether any of this environment is neither jamlab's nor Gymnasium's."""
        return bool(self.hashes(env, {}).keys() - self._listed.keys())

    def named_folders(self, env: Mapping[str, Any]) -> list[Path]:
        """The folders that the options of the user's environment name."""
        if not self.runs_own_code(env):
            return []
        expanded = [os.path.expanduser(text) for text in _texts(_options(env))]  # noqa: PTH111  (most texts are no paths)
        return [Path(text) for text in expanded if os.path.isdir(text)]  # noqa: PTH112

    def named_digest(self, path: str) -> str | None:
        """The hash of a data file that a setting names, as it was when the command began."""
        return self._named.get(full_path(path))

    def bundle(
        self, import_paths: list[str], with_data: bool, opened: Iterable[Path] = ()
    ) -> tuple[Bundle, dict[str, bytes]]:
        """What the workers need, and by their hashes the contents of the data files that travel: the smallest first.

        Of the files that the code has `opened`, those in the project's folders go too. Others may be keys or passwords.
        """
        files: dict[str, DataFile] = {}
        if with_data:
            files = self._listed | {text: file for text, file in self._files.items() if file}
            for name in opened:
                path = Path(full_path(name))
                if _is_project_file(path, import_paths):
                    files[f"opened: {path}"] = DataFile(path, content_hash(path, 12))
        self._read_contents(files.values())
        bundle = Bundle(
            working_folder=Path.cwd(),
            import_paths=import_paths,
            modules={name: module for name, module in self.modules.items() if not module.installed},
            installed={name: module.digest for name, module in self.modules.items() if module.installed},
            files=files,
            carried=frozenset(self._contents),
        )
        return bundle, self._contents

    def archive(self, hashes: Hashes) -> bytes | None:
        """The source behind these hashes, as a zip file."""
        names = sorted(hashes.keys() & self._sources.keys())
        if not names:
            return None
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            for name in names:
                entry = zipfile.ZipInfo(name if name.endswith(".py") else "script.py")  # a registration has no file
                archive.writestr(entry, self._sources[name], zipfile.ZIP_DEFLATED)
        return stream.getvalue()

    def _read(self, roots: set[str]) -> list[Module]:
        """These modules and all that they import. One that was read before keeps the source that it had then."""
        modules = {name: self.modules.setdefault(name, module) for name, module in closure(roots).items()}
        reload_if_edited(modules)
        return list(modules.values())

    def _read_contents(self, files: Iterable[DataFile]) -> None:
        """Read as many of these as may travel, the smallest first."""
        sizes = {file: file.path.stat().st_size for file in files if file.digest not in self._contents}
        for file in sorted(sizes, key=sizes.__getitem__):
            carried_bytes = sum(len(content) for content in self._contents.values())
            if carried_bytes + sizes[file] > MAX_BYTES:
                break
            content = file.path.read_bytes()
            if content_hash(content, 12) != file.digest:
                raise InputError(f"{file.path}: has changed since this command began; run it again")
            self._contents[file.digest] = content

    def _module_hashes(self, roots: set[str]) -> Hashes:
        key = frozenset(roots)
        if key not in self._closures:
            modules = self._read(roots)
            self._closures[key] = {module.file_name: module.digest for module in modules}
            self._sources |= {module.file_name: module.source for module in modules if module.is_python}
        return self._closures[key]

    def _file_hashes(self, env: Mapping[str, Any], algorithm: Mapping[str, Any]) -> Hashes:
        texts = list(_texts(algorithm))
        if not evaluator_class(env["id"]).options_model:  # a model has read its files into the options
            texts = [*_texts(_options(env)), *texts]
        hashes = {name: file.digest for name, file in self._listed.items()}
        for text in texts:
            file = self._file(text)
            if file:
                hashes[text] = file.digest
        return hashes

    def _registration(self, env_id: str) -> tuple[Hashes, set[str]]:
        """The hash of what a script registered for an environment, and the modules behind the registration."""
        name = registered_id(env_id)
        roots = _registered_modules(name)
        objects = _registered_objects(env_id)
        if not objects:
            return {}, roots
        live = LiveObject(objects)
        title = f"the registration of {name}"
        if live.source:
            self._sources[title] = live.source.encode()
        return {title: live.digest}, roots | live.modules

    def _file(self, text: str) -> DataFile | None:
        """The data file that a text of the settings names, if it names one."""
        if text not in self._files:
            self._files[text] = None
            with suppress(OSError, ValueError, RuntimeError):  # a text that cannot be a path
                path = Path(text).expanduser()
                if path.suffix and path.is_file():
                    file = DataFile(path.absolute(), content_hash(path, 12))
                    self._files[text] = file
                    self._named[full_path(path)] = file.digest
        return self._files[text]


def _is_project_file(path: Path, import_paths: Iterable[str]) -> bool:
    """Whether a file lies in one of the project's folders, and is not hidden there."""
    for folder in import_paths:
        if path.is_relative_to(folder):
            return not any(part.startswith(".") for part in path.relative_to(folder).parts)
    return False


def _options(env: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in env.items() if name != "id"}


def _entries(name: str) -> list[Any]:
    """An environment's entry points and its evaluator, each as an object or as an import path."""
    entries: list[Any] = []
    spec = gymnasium.registry.get(name)
    if spec:
        entries += [spec.entry_point, spec.vector_entry_point]
    if name in REGISTRATIONS:
        entries.append(REGISTRATIONS[name].evaluator)
    return [entry for entry in entries if entry]


def _registered_objects(env_id: str) -> list[object]:
    """The parts of a registration that no module's source need show, since a script may have given them."""
    name = registered_id(env_id)
    if ":" in env_id:  # its module holds all but a script's own evaluator
        if name in REGISTRATIONS and REGISTRATIONS[name].module == "__main__":
            return [evaluator_class(env_id)]
        return []
    entries = _entries(name)
    objects = [entry for entry in entries if not isinstance(entry, str)]
    spec = gymnasium.registry.get(name)
    if spec:
        objects += [part for part in (spec.kwargs, spec.max_episode_steps, spec.additional_wrappers) if part]
        objects += [entry for entry in entries if isinstance(entry, str) and not entry.startswith("jamlab.")]
    return objects


def _registered_modules(name: str) -> set[str]:
    """The modules that hold an environment's entry points and its evaluator."""
    entries = _entries(name)
    classes = {entry.__module__ for entry in entries if is_importable(entry)}
    return classes | _named_modules({entry for entry in entries if isinstance(entry, str)})


def _named_modules(texts: Iterable[str]) -> set[str]:
    """The module of each text that reads `package.module:Name`."""
    matches = (IMPORT_PATH.fullmatch(text) for text in texts)
    return {match[1] for match in matches if match}


def _texts(value: object) -> Iterator[str]:
    """Every text among nested settings, keys aside."""
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, Mapping):
        yield from _texts(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
