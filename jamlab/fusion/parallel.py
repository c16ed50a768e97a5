"""Run independent jobs in this process or as Ray tasks. Each job carries its own seed, so the results are the same.

This is the only part of fusion that touches Ray, and it imports Ray only when it uses it.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from jamlab.errors import InputError, RunError
from jamlab.progress import counted
from jamlab.runtime.capacity import Need, WaitNotice
from jamlab.runtime.hosts import HostCheck

Result = TypeVar("Result")

SECONDS_THAT_REPAY_RAY = 20.0


@dataclass(frozen=True)
class Executor:
    """`ray=None` uses Ray when an address is given or the work is long enough to repay starting it."""

    ray: bool | None = None
    address: str | None = None
    _hosts: HostCheck = field(default_factory=HostCheck, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.address and self.ray is False:
            raise InputError("--address asks for a Ray cluster and --no-ray forbids one; give one of them")

    def map(self, function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], seconds: float) -> list[Result]:
        """`function(*job)` for each job, in order. `seconds` estimates the whole work on one core."""
        use_ray = self.ray
        if use_ray is None:
            use_ray = bool(self.address) or seconds > SECONDS_THAT_REPAY_RAY
        if use_ray:
            return self._map_on_ray(function, jobs)
        return [function(*job) for job in counted(jobs, "tasks")]

    def _map_on_ray(self, function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]]) -> list[Result]:
        import ray

        from jamlab.runtime import start_ray

        start_ray(self.address)
        self._hosts.require()
        task = ray.remote(num_cpus=1)(_call)
        # No `ray.cancel` to tidy up: on a task that is just finishing it aborts the whole driver (Ray 2.61).
        try:
            results = [task.remote(function, job) for job in jobs]
            pending = results
            notice = WaitNotice("task", "finished", Need())
            # The progress count moves on by one whenever fewer tasks are pending than it has left.
            for remaining in counted(range(len(jobs), 0, -1), "tasks"):
                while len(pending) >= remaining:
                    done, pending = ray.wait(pending, num_returns=len(pending), timeout=1)
                    ray.get(done)  # raises a task's error now, and not after all the others
                    notice.look(progress=bool(done))
                    self._hosts.require()
            return ray.get(results)
        except ray.exceptions.RayError as error:
            raise RunError(f"a Ray task failed: {getattr(error, 'cause', error)}") from error


IN_PROCESS = Executor(ray=False)


def process_name() -> str:
    """The host and process that this runs in, by which a result shows where its work was done."""
    import platform

    return f"{platform.node()}:{os.getpid()}"


def _call(function: Callable[..., Result], job: tuple[Any, ...]) -> Result:
    return function(*job)
