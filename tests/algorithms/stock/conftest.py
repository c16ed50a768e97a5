import importlib
from pathlib import Path

import pytest

from jamlab.experiments.run.algorithm_factory import build_trainee
from jamlab.experiments.spec.loading import load_experiment
from jamlab.experiments.spec.resolver import Resolver


@pytest.fixture
def parts(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return importlib.import_module("stock_parts")


@pytest.fixture
def build(parts, ray_session):
    """The resolved trial of two sections, and the algorithm that a trial would train."""
    built = []

    def build(env, algorithm):
        experiment = {"env": {"id": "stock_parts:StockCue-v0"} | env, "algorithm": algorithm, "steps": 10_000}
        [spec] = Resolver(load_experiment(experiment)).trials({}, [3])
        built.append(build_trainee(spec, 0))
        return spec, built[-1]

    yield build
    for algorithm in built:
        algorithm.stop()
