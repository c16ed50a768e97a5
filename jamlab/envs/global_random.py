"""The process-wide random generators, which many environments seed and draw from.

They are Python's, NumPy's and Torch's. Saving and restoring them keeps training and scoring from changing each other's
draws. Torch is never imported here: its generators count only once something else has loaded it.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def global_random_state() -> dict[str, Any]:
    """The states of the global generators. Torch's are left out unless they are in use."""
    state: dict[str, Any] = {"python": random.getstate(), "numpy": np.random.get_state()}  # noqa: NPY002
    torch = sys.modules.get("torch")
    if torch:
        state["torch"] = torch.get_rng_state()
    if torch and torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def set_global_random_state(state: dict[str, Any]) -> None:
    """Put back what `global_random_state` returned."""
    if "python" in state:
        random.setstate(state["python"])
    if "numpy" in state:
        np.random.set_state(state["numpy"])  # noqa: NPY002
    if "torch" in state:
        sys.modules["torch"].set_rng_state(state["torch"])
    if "cuda" in state and sys.modules["torch"].cuda.is_initialized():
        sys.modules["torch"].cuda.set_rng_state(state["cuda"])


@contextmanager
def own_global_random(seed: int) -> Iterator[None]:
    """Seed the global generators for a block, and leave them afterwards as if it had never run."""
    before = global_random_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if "torch" in before:
        sys.modules["torch"].default_generator.manual_seed(seed)
    try:
        yield
    finally:
        set_global_random_state(before)
