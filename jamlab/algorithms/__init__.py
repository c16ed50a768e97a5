"""RLlib algorithms, one config class each, and their saved policies. Ray and Torch load on first use."""

from typing import Any

import jamlab.envs  # noqa: F401  (registers the environments)
from jamlab.algorithms.catalog import ALGORITHMS
from jamlab.settings import import_object

_EXPORTS = {entry.config.partition(":")[2]: entry.config for entry in ALGORITHMS.values()} | {
    "ADPERBuffer": "jamlab.algorithms.deep.replay:ADPERBuffer",
    "SACLearner": "jamlab.algorithms.deep.sac:SACLearner",
    "DDQNLearner": "jamlab.algorithms.deep.ddqn:DDQNLearner",
    "SACModule": "jamlab.algorithms.deep.modules:SACModule",
    "DDQNModule": "jamlab.algorithms.deep.modules:DDQNModule",
    "load_policy": "jamlab.algorithms.policies:load_policy",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return import_object(_EXPORTS[name])
