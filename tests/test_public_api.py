"""Every public name is documented, and the lazy ones can be listed and imported."""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from jamlab.algorithms.catalog import ALGORITHMS

PACKAGES = ["jamlab.algorithms", "jamlab.envs", "jamlab.experiments", "jamlab.reproduction", "jamlab.runtime"]


def public(package):
    module = importlib.import_module(package)
    return {name: getattr(module, name) for name in module.__all__}


@pytest.mark.parametrize("package", PACKAGES)
def test_each_function_describes_its_arguments(package):
    functions = {name: value for name, value in public(package).items() if inspect.isfunction(value)}
    missing = [
        f"{name}({argument})"
        for name, function in functions.items()
        for argument in inspect.signature(function).parameters
        if f"\n    {argument}: " not in inspect.getdoc(function)
    ]
    assert functions and missing == []


def test_every_shipped_algorithm_has_its_config_among_the_names():
    assert {entry.config.partition(":")[2] for entry in ALGORITHMS.values()} <= public("jamlab.algorithms").keys()


@pytest.mark.parametrize("package", ["jamlab.algorithms", "jamlab.experiments"])
def test_lazy_packages_list_their_names_and_import_nothing_heavy(package):
    code = f"import sys, {package} as p; assert set(p.__all__) <= set(dir(p)); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[1]).split()
    assert package in loaded and not {"ray", "torch", "mlflow", "numba"} & set(loaded)
    with pytest.raises(AttributeError, match="no_such_name"):
        _ = importlib.import_module(package).no_such_name
