"""Experiment files, Tune sweeps, tracking, statistics and reports. Each name loads on first use."""

from typing import TYPE_CHECKING

from jamlab.lazy import lazy_exports

if TYPE_CHECKING:
    from jamlab.experiments.commands.log_model import log_model
    from jamlab.experiments.commands.solve import solve
    from jamlab.experiments.commands.status_and_delete import delete, status
    from jamlab.experiments.commands.sweep import sweep
    from jamlab.experiments.commands.train import train
    from jamlab.experiments.commands.tune_logger import TuneLogger
    from jamlab.experiments.evaluation.comparison import compare
    from jamlab.experiments.evaluation.evaluator_contract import check_evaluator
    from jamlab.experiments.evaluation.single_policy import evaluate
    from jamlab.experiments.evaluation.success_records import trials
    from jamlab.experiments.evaluation.whole_sweep import evaluate_sweep
    from jamlab.experiments.reporting.results import Results, load_results, report
    from jamlab.experiments.run.algorithm_contract import check_algorithm
    from jamlab.experiments.run.saved_algorithm import load_algorithm
    from jamlab.experiments.spec.experiment import Experiment
    from jamlab.experiments.spec.loading import load_experiment
    from jamlab.experiments.spec.shipped import shipped_experiments
    from jamlab.experiments.types import (
        Comparison,
        Evaluation,
        GroupResult,
        LoggedPolicy,
        Solution,
        SuccessRecords,
        SweepEvaluation,
        SweepResult,
        SweepStatus,
        TrainResult,
        TrialResult,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "Comparison",
    "Evaluation",
    "Experiment",
    "GroupResult",
    "LoggedPolicy",
    "Results",
    "Solution",
    "SuccessRecords",
    "SweepEvaluation",
    "SweepResult",
    "SweepStatus",
    "TrainResult",
    "TrialResult",
    "TuneLogger",
    "check_algorithm",
    "check_evaluator",
    "compare",
    "delete",
    "evaluate",
    "evaluate_sweep",
    "load_algorithm",
    "load_experiment",
    "load_results",
    "log_model",
    "report",
    "shipped_experiments",
    "solve",
    "status",
    "sweep",
    "train",
    "trials",
]
