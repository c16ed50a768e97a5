"""What a trial's worker needs: Tune, Torch, RLlib and numba. A private Ray imports this once, and forks its workers."""

import pydantic.v1  # noqa: F401  (Ray's serializer imports it)
import scipy.special  # noqa: F401
from numba.core.registry import cpu_target

import jamlab.algorithms.deep.sac
import jamlab.experiments.run.worker  # noqa: F401

cpu_target.target_context.refresh()  # slow the first time, which is when numba loads a loop from its cache
