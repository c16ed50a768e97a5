"""Start Ray on loopback, or join the cluster that the user named."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from jamlab.errors import InputError
from jamlab.runtime.enclosure import Enclosure
from jamlab.runtime.patching import disabled

# Checkpoints pass through the store in small pieces; by default Ray would map 30% of memory for it.
OBJECT_STORE_BYTES = 512 * 2**20
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


def start_ray(address: str | None = None, cpus: int | None = None) -> None:
    """Make Ray ready; a no-op if it already is.

    Args:
        address: The cluster to join; by default `RAY_ADDRESS`. Without either, a private Ray is started that listens
            on loopback, needs a fresh token and contacts nothing.
        cpus: Caps the cores of a private Ray.
    """
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():
        if address and is_private() and address not in ("auto", "local", ray.get_runtime_context().gcs_address):
            raise InputError(f"cannot join Ray at '{address}': this process already runs its own; call ray.shutdown()")
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    # With this on, Ray finds the machine's address by a route probe to a public DNS server, and listens on it.
    ray_constants.ENABLE_RAY_CLUSTER = address != "local" and not address.startswith(("localhost:", "127.", "[::1]"))
    if address == "local":
        _start_private(cpus)
        return
    try:
        ray.init(address=address, **_QUIET)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot join Ray at '{address}': {error}") from None


def _start_private(cpus: int | None) -> None:
    import ray
    from ray._private.node import Node

    enclosure = Enclosure()
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with (
        enclosure.starting(),
        environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        # Even with the dashboard off, Ray starts its process, which asks cloud metadata addresses where it
        # runs. No option prevents that. If Ray renames these methods, patching fails before anything starts.
        disabled(Node, "start_api_server"),
        # One machine needs no autoscaler, and the workers' output stays in their logs.
        disabled(Node, "start_monitor", "start_log_monitor"),
    ):
        ray.init(
            address="local",
            num_cpus=cpus or _usable_cores(),
            include_dashboard=False,
            # Remote env runners then find a user's modules as this process does. Ray puts each entry first.
            job_config=ray.job_config.JobConfig(_py_driver_sys_path=[path for path in reversed(sys.path) if path]),
            _temp_dir=str(enclosure.folder),
            object_store_memory=OBJECT_STORE_BYTES,
            _system_config={"enable_metrics_collection": False},
            **_QUIET,
        )
    enclosure.close_with(ray._private.worker._global_node)


def _usable_cores() -> int:
    """Ray knows a container's limit, but not the cores that `taskset` or a batch scheduler allowed."""
    from ray._private.utils import get_num_cpus

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(allowed, int(get_num_cpus(override_docker_cpu_warning=True))))


def is_private() -> bool:
    """Whether this process started the Ray that it uses, which is then one machine and cannot grow."""
    from ray._private import worker

    return worker._global_node is not None and worker._global_node.head


def scratch_folder() -> str:
    """Inside Ray's own temporary folder, which a private Ray takes with it."""
    from ray._private import worker

    return worker._global_node.get_session_dir_path()


def guard_implicit_start() -> None:
    """Tune and Ray's API call a bare `ray.init()` when Ray is not running. Send those starts through `start_ray`."""
    from ray._private import auto_init_hook
    from ray.tune import tune

    auto_init_hook.auto_init_ray = start_ray
    tune._ray_auto_init = lambda entrypoint: start_ray()


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
