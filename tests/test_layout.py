"""Imports run one way, and light parts stay light."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jamlab"
FORBIDDEN = {
    "envs": (
        "ray",
        "torch",
        "jamlab.runtime",
        "jamlab.algorithms",
        "jamlab.fusion",
        "jamlab.experiments",
        "jamlab.cli",
    ),
    "fusion": ("torch", "jamlab.algorithms", "jamlab.experiments", "jamlab.cli"),
    "algorithms": ("jamlab.fusion", "jamlab.experiments", "jamlab.cli"),
    "runtime": ("jamlab.envs", "jamlab.algorithms", "jamlab.fusion", "jamlab.experiments", "jamlab.cli"),
    "experiments": ("jamlab.cli",),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", FORBIDDEN)
def test_imports_run_one_way(part):
    found = [(path.name, name) for path in (PACKAGE / part).rglob("*.py") for name in imports(path)]
    banned = tuple(f"{name}." for name in FORBIDDEN[part])
    assert found and [entry for entry in found if f"{entry[1]}.".startswith(banned)] == []
