"""Bayesian fusion of success records from stages of unequal trust: simulation, hardware in the loop, field.

`fuse` reads tables into stages (`input`), orders them by trust (`trust_order`), fits the most trusted stage's success
curve (`methods`, `sampling`), judges requirements by an exact test (`decision`) and returns a result that can be
printed and saved (`reporting`). `plan` works out the trials that a requirement will take. `generate` and `study` draw
synthetic campaigns from `designs`, whose truth is known.
"""

from jamlab.fusion.analysis import fuse
from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.decision.verdict import Verdict
from jamlab.fusion.designs import DESIGNS, Design
from jamlab.fusion.gains import Gain, gain, log_gain
from jamlab.fusion.methods import METHODS
from jamlab.fusion.planner import plan
from jamlab.fusion.reporting.plan import Plan, PlansByCondition
from jamlab.fusion.reporting.result import FusionResult, ResultsByCondition
from jamlab.fusion.reporting.saved_results import save, save_plan, save_study
from jamlab.fusion.reporting.summary import Summary
from jamlab.fusion.studies import StudyResult, study
from jamlab.fusion.synthetic_records import EXAMPLE, generate

__all__ = [
    "DESIGNS",
    "EXAMPLE",
    "METHODS",
    "Design",
    "FusionResult",
    "FusionSettings",
    "Gain",
    "Plan",
    "PlansByCondition",
    "ResultsByCondition",
    "StudyResult",
    "Summary",
    "Verdict",
    "fuse",
    "gain",
    "generate",
    "log_gain",
    "plan",
    "save",
    "save_plan",
    "save_study",
    "study",
]
