import runpy
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def write_sweep():
    return runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/made_up.py"))["write_sweep"]
