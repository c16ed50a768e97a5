"""Run independent jobs in this process or as Ray tasks. Each job carries its own seed, so the results are the same."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from jamlab.errors import InputError, RunError

Result = TypeVar("Result")

SECONDS_THAT_REPAY_RAY = 20.0


@dataclass(frozen=True)
class Executor:
    """`ray=None` uses Ray when an address is given or the work is long enough to repay starting it."""

    ray: bool | None = None
    address: str | None = None

    def __post_init__(self) -> None:
        if self.address and self.ray is False:
            raise InputError("--address asks for a Ray cluster and --no-ray forbids one; give one of them")

    def map(self, function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], seconds: float) -> list[Result]:
        """`function(*job)` for each job, in order. `seconds` estimates the whole work on one core."""
        wanted = self.ray if self.ray is not None else bool(self.address) or seconds > SECONDS_THAT_REPAY_RAY
        if not wanted:
            return [function(*job) for job in jobs]
        import ray

        from jamlab.runtime import start_ray

        start_ray(self.address)
        task = ray.remote(num_cpus=1)(_call)
        # No `ray.cancel` to tidy up: on a task that is just finishing it aborts the whole driver (Ray 2.61).
        try:
            return ray.get([task.remote(function, job) for job in jobs])
        except ray.exceptions.RayError as error:
            raise RunError(f"a Ray task failed: {getattr(error, 'cause', error)}") from error


IN_PROCESS = Executor(ray=False)


def process_name() -> str:
    import platform

    return f"{platform.node()}:{os.getpid()}"


def _call(function: Callable[..., Result], job: tuple[Any, ...]) -> Result:
    return function(*job)
