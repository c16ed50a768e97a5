"""Public names that editors can see, and that are imported only when they are used."""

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
    def homes() -> dict[str, str]:
        nodes = ast.walk(ast.parse(inspect.getsource(sys.modules[package])))
        imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
        return {alias.name: str(node.module) for node in imports for alias in node.names}

    def get(name: str) -> Any:
        if name not in sys.modules[package].__all__:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        return getattr(importlib.import_module(homes()[name]), name)

    return get, lambda: sorted({*vars(sys.modules[package]), *sys.modules[package].__all__})
