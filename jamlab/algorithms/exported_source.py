"""The source of jamlab's own code, for an exported policy that runs on NumPy alone.

An export holds the very functions that training ran, so it cannot drift from them. They are found by following the
global names in a function's syntax tree. The file that takes this source must import NumPy as `np`.
"""

import ast
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any


def plain_source(function: Callable[..., Any]) -> str:
    """`function`, after the numbers and functions that it uses, without decorators or annotations.

    A numba kernel becomes the Python that it was compiled from.
    """
    constants: dict[str, str] = {}
    functions: dict[str, str] = {}

    def collect(python_function: Any) -> None:
        tree = _bare_tree(python_function)
        functions[tree.name] = ast.unparse(tree)
        names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
        for name in names:
            value = _uncompiled(python_function.__globals__.get(name))
            if isinstance(value, int | float):
                constants[name] = f"{name} = {value!r}"
            elif inspect.isfunction(value) and name not in functions:
                collect(value)

    collect(_uncompiled(function))
    return "\n\n\n".join(["\n".join(constants.values()), *functions.values()])


def module_source(module: ModuleType) -> str:
    """A module's source, in which each function or constant that it imports from jamlab stands written out."""
    original = inspect.getsource(module)
    source = original
    for statement in ast.parse(original).body:
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("jamlab."):
            import_text = str(ast.get_source_segment(original, statement))
            definitions = [_definition(alias.name, getattr(module, alias.name)) for alias in statement.names]
            source = source.replace(import_text, "\n".join(definitions))
    return source


def _definition(name: str, value: Any) -> str:
    if inspect.isfunction(value):
        return plain_source(value)
    return f"{name} = {value!r}"


def _uncompiled(value: Any) -> Any:
    return getattr(value, "py_func", value)


def _bare_tree(function: Callable[..., Any]) -> ast.FunctionDef:
    [tree] = ast.parse(inspect.getsource(function)).body
    assert isinstance(tree, ast.FunctionDef)
    tree.decorator_list = []
    tree.returns = None
    for argument in tree.args.args:
        argument.annotation = None
    return tree
