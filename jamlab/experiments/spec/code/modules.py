"""A module and the local modules that it imports, found by reading them. Nothing here runs them.

`closure` follows import statements through the syntax tree of each module. `meaning` hashes that tree, so that a new
comment is no change of code. Stored trials hold these hashes, so `meaning` must stay the same from release to release.
"""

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
IMPORT_PATH = re.compile(r"([A-Za-z_]\w*(?:\.\w+)*):[\w./-]+")  # `package.module:Name`; the group is the module
# A trial records these by their versions.
_LIBRARIES = {"jamlab", "gymnasium", "ray", "torch", "numpy", "scipy", "__main__", *sys.stdlib_module_names}
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


@dataclass(frozen=True)
class Module:
    """One file of code, with its content as it was read."""

    name: str
    path: Path
    source: bytes
    is_package: bool
    installed: bool  # in the process that read it

    @property
    def is_python(self) -> bool:
        """False for a compiled extension."""
        return self.path.suffix == ".py"

    @property
    def file_name(self) -> str:
        """Its path from the folder that it is imported from."""
        return self.path.relative_to(self.folder).as_posix()

    @property
    def folder(self) -> Path:
        """The one that it is imported from."""
        return import_folder(self.name, self.path)

    @property
    def digest(self) -> str:
        """The hash that a trial records for it."""
        return meaning(self.source) if self.is_python else content_hash(self.source, 12)


def import_folder(name: str, path: Path) -> Path:
    """The entry of `sys.path` under which the module `name` has this file."""
    packages_above = name.count(".")
    if path.stem == "__init__":
        packages_above += 1
    return path.parents[packages_above]


def closure(roots: Iterable[str]) -> dict[str, Module]:
    """These modules, and what they import, directly or not. Of installed packages, only the roots' own count."""
    waiting = list(roots)
    root_packages = {_top_package(name) for name in waiting}
    seen = set()
    modules = {}
    while waiting:
        name = waiting.pop()
        if name in seen or _top_package(name) in _LIBRARIES:
            continue
        seen.add(name)
        parent = name.rpartition(".")[0]
        if parent:  # importing a module runs its packages first
            waiting.append(parent)

        spec = locate(name)
        if not (spec and spec.has_location and spec.origin and Path(spec.origin).is_file()):
            continue
        installed = is_installed(spec.origin)
        if installed and _top_package(name) not in root_packages:
            continue

        path = Path(spec.origin)
        module = Module(name, path, path.read_bytes(), is_package=path.stem == "__init__", installed=installed)
        modules[name] = module
        if len(modules) > MAX_MODULES:
            raise InputError(
                f"{min(root_packages)}: imports more than {MAX_MODULES:,} modules of its own, which is the limit"
            )
        if module.is_python:
            waiting += _imports(module.source, package=name if module.is_package else parent)
    return dict(sorted(modules.items()))


def packages_used(modules: Iterable[Module]) -> list[str]:
    """The installed distributions that these modules import, as far as this process has imported them too."""
    names: set[str] = set()
    for module in modules:
        if module.is_python:
            names.update(_top_package(name) for name in _imports(module.source, package=""))
    loaded = []
    for name in names - _LIBRARIES:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and is_installed(file):
            loaded.append(name)
    if not loaded:
        return []  # and spare the look through every distribution
    providers = importlib.metadata.packages_distributions()
    distributions: set[str] = set()
    for name in loaded:
        distributions.update(providers.get(name, ()))
    return sorted(distributions)


def locate(name: str) -> ModuleSpec | None:
    """Where a fresh import would find a module; for one that it would not, where it was loaded from."""
    parent, _, child = name.rpartition(".")
    if parent:
        folders = getattr(locate(parent), "submodule_search_locations", None)
        if not folders:
            return None
        try:
            return PathFinder.find_spec(name, list(folders))
        except KeyError:  # a folder without __init__.py asks for its parent, which is not imported yet
            namespace = ModuleSpec(name, None, is_package=True)
            namespace.submodule_search_locations = [str(Path(folder, child)) for folder in folders]
            return namespace
    spec = PathFinder.find_spec(name)
    if spec and spec.has_location:
        return spec
    try:
        return importlib.util.find_spec(name)  # editable installs have finders of their own
    except (ImportError, ValueError):
        return None


def is_installed(file: str) -> bool:
    """Whether a file is in the standard library, or among the installed packages."""
    path = Path(file)
    if not _PACKAGE_FOLDERS.isdisjoint(path.parts):  # also those of another environment, which a .pth file adds
        return True
    return any(path.is_relative_to(folder) for folder in _INSTALLED)


@functools.lru_cache(maxsize=MAX_MODULES)
def meaning(source: bytes) -> str:
    """A hash of Python source that comments, docstrings and layout do not change."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # importing it will say where
        return content_hash(source, 12)
    for node in ast.walk(tree):
        body = getattr(node, "body", None)
        if isinstance(body, list):
            body[:] = [line for line in body if not _does_nothing(line)] or [ast.Pass()]
    return content_hash(ast.unparse(tree), 12)


def _top_package(name: str) -> str:
    return name.partition(".")[0]


def _does_nothing(line: ast.AST) -> bool:
    """`pass`, or a constant by itself, such as a docstring."""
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
                base = _absolute_name(module, level, package)
                if base:
                    yield base
                    yield from (f"{base}.{alias.name}" for alias in names)  # each may be a submodule
            case ast.Call(function, [ast.Constant(str(name)), *_]):  # such as `importlib.import_module("name")`
                function_name = ast.unparse(function).rpartition(".")[2]
                if "import" in function_name and re.fullmatch(r"\.?\w+(\.\w+)*", name):
                    yield f"{package}{name}" if name.startswith(".") else name
            case ast.Constant(str(text)):
                import_path = IMPORT_PATH.fullmatch(text)
                if import_path:
                    yield import_path[1]


def _absolute_name(module: str | None, level: int, package: str) -> str:
    """The module of a `from` import in `package`. `level` is the number of dots before it."""
    above = []
    if level:
        parts = package.split(".")
        above = parts[: len(parts) - level + 1]
    return ".".join(part for part in [*above, module] if part)
