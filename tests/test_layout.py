"""Imports run one way, inside packages too. An import in a function or under `TYPE_CHECKING` counts."""

import ast
import graphlib
import itertools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each part may import only those after it. A part that is not listed must still be in no circle.
ORDER = {
    "jamlab": [
        "cli",
        "cluster",
        "reproduction",
        "experiments",
        "algorithms",
        "fusion",
        "envs",
        "tracking",
        "runtime",
        "pages",
    ],
    "jamlab.experiments": ["commands", "evaluation", "reporting", "run", "tracking", "store", "spec"],
    "jamlab.fusion": ["reporting", "decision", "methods", "sampling", "input"],
}
FORBIDDEN = {
    "jamlab": ["unittest"],
    "jamlab.envs": ["ray", "torch", "jamlab.runtime", "jamlab.tracking"],
    "jamlab.fusion": ["torch"],
    "jamlab.algorithms": ["jamlab.fusion"],
}
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "jamlab").rglob("*.py")}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES or f"{name}.__init__" in MODULES else node.module


EDGES = {
    (module, f"{name}.__init__" if f"{name}.__init__" in MODULES else name)
    for module, path in MODULES.items()
    for name in imports(path)
}


def inside(name, package):
    return f"{name}.".startswith(f"{package}.")


def between_parts(package):
    """For each pair of the package's modules and subpackages, an import that leads from one to the other."""
    depth = package.count(".") + 1
    edges = [edge for edge in sorted(EDGES) if all(inside(end, package) for end in edge)]
    pairs = {tuple(end.split(".")[depth] for end in edge): edge for edge in edges}
    return {pair: edge for pair, edge in pairs.items() if pair[0] != pair[1]}


@pytest.mark.parametrize("package", sorted(name[:-9] for name in MODULES if name.endswith(".__init__")))
def test_no_circle(package):
    pairs, sorter = between_parts(package), graphlib.TopologicalSorter()
    for importer, imported in pairs:
        sorter.add(imported, importer)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        circle = error.args[1]
        pytest.fail("\n".join(" imports ".join(pairs[pair]) for pair in itertools.pairwise(circle)))


@pytest.mark.parametrize("package", ORDER)
def test_imports_run_down_the_list(package):
    place = {part: index for index, part in enumerate(ORDER[package])}
    assert all(f"{package}.{part}.__init__" in MODULES for part in place)
    listed = {pair: edge for pair, edge in between_parts(package).items() if place.keys() >= set(pair)}
    assert listed and [edge for (first, second), edge in listed.items() if place[first] > place[second]] == []


@pytest.mark.parametrize("package", FORBIDDEN)
def test_light_parts_stay_light(package):
    found = [edge for edge in EDGES if inside(edge[0], package)]
    assert found and [edge for edge in found if any(inside(edge[1], name) for name in FORBIDDEN[package])] == []


def test_generic_code_names_no_environment():
    particular = ("jamlab.algorithms.belief", "jamlab.algorithms.tabular.factored")  # each is made for one
    generic = [name for name in MODULES if inside(name, "jamlab.experiments") or inside(name, "jamlab.algorithms")]
    named = re.compile(r"mode.?decision|uav.?network", re.IGNORECASE)
    found = [name for name in generic if named.search(MODULES[name].read_text())]
    assert [name for name in found if not name.startswith(particular)] == []
