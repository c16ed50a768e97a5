"""Fusion methods behind one interface: stages in order of trust go in, a `Fit` comes out."""

from collections.abc import Callable, Sequence

from jamlab.errors import InputError
from jamlab.fusion.methods import paper, per_level, robust
from jamlab.fusion.methods.fit import Fit
from jamlab.fusion.parallel import Executor
from jamlab.fusion.records import Stage
from jamlab.fusion.settings import FitSettings
from jamlab.settings import unknown

Method = Callable[[Sequence[Stage], FitSettings, Executor], Fit]

METHODS: dict[str, Method] = {
    "robust": robust.robust,
    "reference-only": robust.reference_only,
    "pooled": robust.pooled,
    "paper": paper.paper,
    "beta": per_level.beta,
    "ahp": per_level.ahp,
    "bayesnet": per_level.bayesnet,
    "kalman": per_level.kalman,
}


def find_method(name: str) -> Method:
    """The method of this name, or an error that lists the choices."""
    if name not in METHODS:
        raise InputError(f"method: {unknown('method', name, METHODS)}")
    return METHODS[name]


__all__ = ["METHODS", "Fit", "Method", "find_method"]
