"""A module and the local modules that it imports, found by reading them. Nothing here runs them."""

import ast
import functools
import importlib.metadata
import importlib.util
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from jamlab.errors import InputError
from jamlab.files import content_hash

MAX_MODULES = 5000
IMPORT_PATH = re.compile(r"([A-Za-z_]\w*(?:\.\w+)*):[\w./-]+")
# A trial records these by their versions.
_LIBRARIES = {"jamlab", "gymnasium", "ray", "torch", "numpy", "scipy", "__main__", *sys.stdlib_module_names}
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


@dataclass(frozen=True)
class Module:
    name: str
    path: Path
    source: bytes
    is_package: bool
    installed: bool  # in the process that read it

    @property
    def is_python(self) -> bool:
        return self.path.suffix == ".py"

    @property
    def file_name(self) -> str:
        """Its path from the folder that it is imported from."""
        return "/".join(self.path.parts[-1 - self.name.count(".") - self.is_package :])

    @property
    def folder(self) -> Path:
        """The one that it is imported from."""
        return self.path.parents[self.name.count(".") + self.is_package]

    @property
    def digest(self) -> str:
        return meaning(self.source) if self.is_python else content_hash(self.source, 12)


def closure(roots: Iterable[str]) -> dict[str, Module]:
    """These modules, and what they import, directly or not. Of installed packages, only the roots' own count."""
    waiting, seen, found = list(roots), set(), {}
    own = {name.partition(".")[0] for name in waiting}
    while waiting:
        name = waiting.pop()
        if name in seen or name.partition(".")[0] in _LIBRARIES:
            continue
        seen.add(name)
        waiting += filter(None, [name.rpartition(".")[0]])
        spec = locate(name)
        if not (spec and spec.has_location and spec.origin and Path(spec.origin).is_file()):
            continue
        if (installed := is_installed(spec.origin)) and name.partition(".")[0] not in own:
            continue
        path = Path(spec.origin)
        module = found[name] = Module(name, path, path.read_bytes(), path.stem == "__init__", installed)
        if len(found) > MAX_MODULES:
            raise InputError(f"{min(own)}: imports more than {MAX_MODULES:,} modules of its own, which is the limit")
        if module.is_python:
            waiting += _imports(module.source, name if module.is_package else name.rpartition(".")[0])
    return dict(sorted(found.items()))


def packages_used(modules: Iterable[Module]) -> list[str]:
    """The installed distributions that these modules import, as far as this process has imported them too."""
    names = {name.partition(".")[0] for module in modules if module.is_python for name in _imports(module.source, "")}
    loaded = [
        name for name in names - _LIBRARIES if is_installed(getattr(sys.modules.get(name), "__file__", None) or "")
    ]
    providers = importlib.metadata.packages_distributions() if loaded else {}
    return sorted({package for name in loaded for package in providers.get(name, ())})


def locate(name: str) -> ModuleSpec | None:
    """Where a fresh import would find a module; for one that it would not, where it was loaded from."""
    parent = name.rpartition(".")[0]
    if parent:
        places = getattr(locate(parent), "submodule_search_locations", None)
        try:
            return PathFinder.find_spec(name, list(places)) if places else None
        except KeyError:  # a folder without __init__.py asks for its parent, which is not imported yet
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(Path(place, name.rpartition(".")[2])) for place in places or ()]
            return spec
    if (found := PathFinder.find_spec(name)) and found.has_location:
        return found
    try:
        return importlib.util.find_spec(name)  # editable installs have finders of their own
    except (ImportError, ValueError):
        return None


def is_installed(file: str) -> bool:
    return any(Path(file).is_relative_to(folder) for folder in _INSTALLED)


@functools.lru_cache(maxsize=MAX_MODULES)
def meaning(source: bytes) -> str:
    """A hash of Python source that comments, docstrings and layout do not change."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # importing it will say where
        return content_hash(source, 12)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _does_nothing(line)] or [ast.Pass()]
    return content_hash(ast.unparse(tree), 12)


def _does_nothing(line: ast.AST) -> bool:
    return isinstance(line, ast.Pass) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))


def _imports(source: bytes, package: str) -> Iterator[str]:
    """Every name that may be an imported module: in statements at any depth, and in texts such as entry points."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                above = package.split(".")[: len(package.split(".")) - level + 1] if level else []
                if base := ".".join(filter(None, [*above, module])):
                    yield from (base, *(f"{base}.{alias.name}" for alias in names))
            case ast.Call(called, [ast.Constant(str(name)), *_]) if "import" in ast.unparse(called).rpartition(".")[2]:
                if re.fullmatch(r"\.?\w+(\.\w+)*", name):
                    yield f"{package}{name}" if name.startswith(".") else name
            case ast.Constant(str(text)) if named := IMPORT_PATH.fullmatch(text):
                yield named[1]
