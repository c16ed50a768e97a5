"""Importing the source that was hashed, whatever has happened to its files since."""

import importlib
import importlib.util
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType
from typing import Any

import gymnasium

import jamlab
from jamlab.envs.registry import REGISTRATIONS
from jamlab.errors import InputError
from jamlab.experiments.spec.code.modules import Module, meaning
from jamlab.notices import notify

_loaded: dict[str, tuple[Any, str]] = {}  # each module object that was checked, and the hash that it had
_outdated: dict[str, str] = {}  # by the file of a module that may hold old data, why


class SnapshotFinder:
    def __init__(self, modules: Mapping[str, Module]) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        module = self.modules.get(name)
        if module is None or not module.is_python or module.installed:
            return None
        return importlib.util.spec_from_file_location(name, module.path, loader=_SnapshotLoader(module))


class _SnapshotLoader(SourceFileLoader):
    def __init__(self, module: Module) -> None:
        super().__init__(module.name, str(module.path))
        self._source = module.source

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        _outdated.pop(self.path, None)
        _loaded[self.name] = module, meaning(self._source)


@contextmanager
def serving(modules: Mapping[str, Module]) -> Iterator[None]:
    sys.meta_path.insert(0, finder := SnapshotFinder(modules))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def forget_import(file: str, cause: str) -> None:
    """Have the module in this file imported again before its next use, although its source is the same."""
    _outdated[file] = cause


def reload_if_edited(modules: Mapping[str, Module]) -> None:
    """Import these again if one was edited since this process loaded it, as happens in a notebook."""
    held = {name: module for name, module in modules.items() if name in sys.modules and module.is_python}
    held = {name: module for name, module in held.items() if not module.installed}
    outdated = [module for module in held.values() if str(module.path) in _outdated]
    for module in outdated:
        notify(f"{module.file_name} is imported again, since {_outdated.pop(str(module.path))}.")
    if not outdated and all(_is_current(sys.modules[name], module) for name, module in held.items()):
        _loaded.update({name: (sys.modules[name], module.digest) for name, module in held.items()})
        return
    for name in held:
        del sys.modules[name]
    with serving(modules), warnings.catch_warnings(action="ignore"):  # Gymnasium warns of each id registered again
        for name in held:
            try:
                importlib.import_module(name)
            except Exception as error:  # a user's module may raise anything
                raise InputError(f"{held[name].path}: cannot be imported: {type(error).__name__}: {error}") from None

    def renewed(old: Any) -> Any:
        module = getattr(old, "__module__", None)
        return getattr(sys.modules[module], getattr(old, "__qualname__", ""), old) if module in held else old

    # A script may have registered the old classes.
    for spec in gymnasium.registry.values():
        spec.entry_point, spec.vector_entry_point = renewed(spec.entry_point), renewed(spec.vector_entry_point)
    REGISTRATIONS.update({key: old._replace(evaluator=renewed(old.evaluator)) for key, old in REGISTRATIONS.items()})


def _is_current(loaded: Any, module: Module) -> bool:
    if getattr(loaded, "__file__", None) != str(module.path):
        return False
    checked, digest = _loaded.get(module.name, (None, ""))
    return digest == module.digest if checked is loaded else module.path.stat().st_mtime < jamlab._IMPORTED_AT
