"""Bayesian fusion of success records from stages of unequal trust: simulation, hardware in the loop, field."""

from jamlab.fusion.analysis import fuse
from jamlab.fusion.comparing import gain
from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.designs import DESIGNS, Design
from jamlab.fusion.generating import EXAMPLE, generate
from jamlab.fusion.methods import METHODS
from jamlab.fusion.reporting.result import FusionResult
from jamlab.fusion.reporting.saving import save, save_study
from jamlab.fusion.studies import StudyResult, study

__all__ = [
    "DESIGNS",
    "EXAMPLE",
    "METHODS",
    "Design",
    "FusionResult",
    "FusionSettings",
    "StudyResult",
    "fuse",
    "gain",
    "generate",
    "save",
    "save_study",
    "study",
]
