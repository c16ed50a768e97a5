"""The numerical libraries' threads while an algorithm learns."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that its threads can be limited)
import threadpoolctl
import torch


@contextmanager
def small_network_mode(threads: int) -> Iterator[None]:
    """A fixed thread count keeps results equal across processes, and spare threads would spin on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # the moments of unused weights decay into slow denormal numbers
    try:
        with _blas().limit(limits=threads):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")
