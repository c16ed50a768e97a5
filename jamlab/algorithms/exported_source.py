"""The source of jamlab's own functions, for an exported policy that runs on NumPy alone."""

import ast
import inspect
from collections.abc import Callable
from typing import Any


def plain_source(function: Callable[..., Any]) -> str:
    """`function`, after the constants and functions that it uses, without decorators or annotations.

    A numba kernel becomes the Python that it was compiled from. NumPy must be imported as `np`.
    """
    constants: dict[str, str] = {}
    functions: dict[str, str] = {}

    def collect(compiled: Any) -> None:
        plain = getattr(compiled, "py_func", compiled)
        [tree] = ast.parse(inspect.getsource(plain)).body
        assert isinstance(tree, ast.FunctionDef)
        tree.decorator_list, tree.returns = [], None
        for argument in tree.args.args:
            argument.annotation = None
        functions[tree.name] = ast.unparse(tree)
        for name in (node.id for node in ast.walk(tree) if isinstance(node, ast.Name)):
            value = plain.__globals__.get(name)
            if isinstance(value, int | float):
                constants[name] = f"{name} = {value!r}"
            elif inspect.isfunction(getattr(value, "py_func", value)) and name not in functions:
                collect(value)

    collect(function)
    return "\n\n\n".join(["\n".join(constants.values()), *functions.values()])
