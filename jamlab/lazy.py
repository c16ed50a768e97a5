"""Public names that editors can see, and that are imported only when they are used.

A package lists its exports as imports under `if TYPE_CHECKING:`, which editors read and Python skips. The module-level
`__getattr__` (PEP 562) made here reads those statements from the package's source to learn where each name lives.
"""

import ast
import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any


def lazy_exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package whose exports are its imports under `if TYPE_CHECKING:`."""

    @functools.cache
    def modules_by_name() -> dict[str, str]:
        tree = ast.parse(inspect.getsource(sys.modules[package]))
        modules = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    modules[alias.name] = str(node.module)
        return modules

    def get_export(name: str) -> Any:
        if name not in sys.modules[package].__all__:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        module = importlib.import_module(modules_by_name()[name])
        return getattr(module, name)

    def list_names() -> list[str]:
        module = sys.modules[package]
        return sorted({*vars(module), *module.__all__})

    return get_export, list_names
