"""The process-wide random generators, which many environments seed and draw from."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def global_random_state() -> dict[str, Any]:
    """The state of Python's and NumPy's global generators, and of Torch's if it is loaded."""
    state: dict[str, Any] = {"python": random.getstate(), "numpy": np.random.get_state()}  # noqa: NPY002
    return state | ({"torch": torch.get_rng_state()} if (torch := sys.modules.get("torch")) else {})


def set_global_random_state(state: dict[str, Any]) -> None:
    """Put back what `global_random_state` returned."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])  # noqa: NPY002
    if "torch" in state:
        sys.modules["torch"].set_rng_state(state["torch"])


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
