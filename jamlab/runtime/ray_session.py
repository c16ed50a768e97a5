"""Start Ray on loopback, or join the cluster that the user named."""

import atexit
import importlib
import logging
import os
import re
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jamlab.errors import InputError
from jamlab.runtime import probe
from jamlab.runtime.cleanup import Enclosure
from jamlab.runtime.patching import disabled, preceded

# Checkpoints pass through the store in small pieces; by default Ray would map 30% of memory for it.
OBJECT_STORE_BYTES = 512 * 2**20
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
_SET_BY_RAY = ("RAY_", "CUDA_VISIBLE_DEVICES")

_inherited: dict[str, str] = {}  # the variables that a private Ray was started with, and gives to every worker


def start_ray(address: str | None = None, cpus: int | None = None, *, importing: str | None = None) -> None:
    """Make Ray ready; a no-op if it already is.

    Args:
        address: The cluster to join; by default `RAY_ADDRESS`. Without either, a private Ray is started that listens
            on loopback, needs a fresh token and contacts nothing.
        cpus: Caps the cores of a private Ray.
        importing: A module to import while a private Ray's processes start.
    """
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():
        if address and address not in ("auto", "local") and not _is_joined(address):
            state = "runs its own" if is_private() else f"has joined {ray.get_runtime_context().gcs_address}"
            raise InputError(f"cannot join Ray at '{address}': this process already {state}; call ray.shutdown()")
        return
    _forget_token()
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        ray_constants.ENABLE_RAY_CLUSTER = False
        _start_private(cpus, importing)
        return
    try:
        found = _answering(address)
        # With this on, Ray finds the machine's address by a route probe to a public DNS server, and listens on it.
        ray_constants.ENABLE_RAY_CLUSTER = not found.startswith(("localhost:", "127.", "[::1]"))
        ray.init(address=found, **_QUIET)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot join Ray at '{address}': {error}") from None


def variables_changed_since_start() -> dict[str, str | None]:
    """Those that a private Ray's workers would have otherwise than this process, as in a notebook. None is unset."""
    names = [name for name in {*_inherited, *os.environ} if not name.startswith(_SET_BY_RAY)]
    return {name: os.environ.get(name) for name in names if os.environ.get(name) != _inherited.get(name)}


def _answering(address: str) -> str:
    """The address as HOST:PORT, once a cluster that this process can join has answered there."""
    from ray._private import services

    if address == "auto":
        services.find_gcs_addresses.cache_clear()
        address = services.get_ray_address_from_environment(address, None)
    if not (parts := re.fullmatch(r"(?:\[([\w:.%]+)\]|(\w[\w.-]*)):(\d{1,5})", address)) or int(parts[3]) > 65535:
        raise ValueError("give `auto`, or the head's HOST:PORT. From another machine, use `jamlab cluster submit`")
    command = [sys.executable, "-P", probe.__file__, parts[1] or parts[2], parts[3]]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == -signal.SIGALRM:
        raise ConnectionError(f"Ray did not answer in {probe.SECONDS} s. Check the address, and that it is up")
    if done.returncode:
        raise ConnectionError((done.stdout.strip() or done.stderr.strip()).rpartition("\n")[2])
    return address


def _is_joined(address: str) -> bool:
    import ray
    from ray._private.services import canonicalize_bootstrap_address

    with suppress(ValueError):
        return ray.get_runtime_context().gcs_address in (address, canonicalize_bootstrap_address(address))
    return False


def _forget_token() -> None:
    """Ray keeps the token that it read first, which may be that of a Ray since shut down."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def _start_private(cpus: int | None, importing: str | None) -> None:
    import ray
    from ray._private import services
    from ray._private.node import Node

    enclosure, token = Enclosure(), os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
    enclosure.meanwhile.enter_context(environment(RAY_AUTH_MODE="token"))  # Ray reads it for each connection
    with (
        enclosure.starting(),
        # Left in the environment, the token would beat a real cluster's, here and in every command started from here.
        environment(RAY_AUTH_TOKEN=token),
        environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        # Even with the dashboard off, Ray starts its process, which asks cloud metadata addresses where it
        # runs. No option prevents that. If Ray renames these methods, patching fails before anything starts.
        disabled(Node, "start_api_server"),
        # One machine needs no autoscaler, and the workers' output stays in their logs.
        disabled(Node, "start_monitor", "start_log_monitor"),
        preceded(services, "get_node", lambda address, node_id: _await_node(address, importing)),
    ):
        ray.init(
            address="local",
            num_cpus=cpus or _usable_cores(),
            include_dashboard=False,
            # Remote env runners then find a user's modules as this process does. Ray puts each entry first.
            job_config=ray.job_config.JobConfig(_py_driver_sys_path=[path for path in reversed(sys.path) if path]),
            _temp_dir=str(enclosure.folder),
            object_store_memory=OBJECT_STORE_BYTES,
            # Tune's workers have an environment of their own, so it would use none that are started ahead.
            _system_config={"enable_metrics_collection": False, "prestart_worker_first_driver": False},
            **_QUIET,
        )
    _inherited.clear()
    _inherited.update(os.environ)
    enclosure.close_with(ray._private.worker._global_node)
    atexit.register(ray.shutdown)  # before Ray's own hook, which sleeps half a second for logs that are not shown


def _await_node(address: str, importing: str | None) -> None:
    """If its node is not up yet, Ray sleeps for a whole second before it asks again."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    if importing:
        importlib.import_module(importing)
    client, deadline = GcsClient(address=address), time.monotonic() + 5
    while not client.get_all_node_info(timeout=5) and time.monotonic() < deadline:
        time.sleep(0.02)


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
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
