"""Experiment files, Tune sweeps, tracking, statistics and reports. Each function loads on first use."""

import importlib
from typing import Any

_HOMES = {
    "load_experiment": "spec.experiment",
    "shipped_experiments": "spec.shipped",
    "train": "training",
    "sweep": "sweeping",
    "solve": "solving",
    "report": "reporting.page",
    "evaluate": "evaluation.scores",
    "trials": "evaluation.success_records",
    "check_evaluator": "evaluation.evaluator_contract",
    "check_algorithm": "run.algorithm_contract",
    "compare": "evaluation.comparison",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
