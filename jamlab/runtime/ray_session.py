"""Start Ray on loopback, or join the cluster that the user named."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jamlab.errors import InputError

# Only small results pass through the store; by default Ray would map 30% of memory for it.
OBJECT_STORE_BYTES = 512 * 2**20


def start_ray(address: str | None = None, cpus: int | None = None) -> None:
    """Make Ray ready; a no-op if it already is.

    With `address`, or `RAY_ADDRESS`, join that cluster. Otherwise start a private Ray that listens on
    loopback, needs a fresh token and contacts nothing. `cpus` caps the cores of a private Ray.
    """
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    # With this on, Ray finds the machine's address by a route probe to a public DNS server, and listens on it.
    ray_constants.ENABLE_RAY_CLUSTER = not address.startswith(("localhost:", "127.", "[::1]")) and address != "local"
    if address != "local":
        try:
            ray.init(address=address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"cannot join Ray at '{address}': {error}") from None
        return
    # Under the private HOME below, workers could not find a token file.
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    real_home = str(Path.home())
    with environment(
        HOME=_private_home(),
        PYTHONUSERBASE=site.getuserbase(),  # or that HOME would hide `pip install --user` packages
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
    ):
        ray.init(
            address="local",
            num_cpus=cpus,
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            runtime_env={"env_vars": {"HOME": real_home}},
            _system_config={"enable_metrics_collection": False},
            **quiet,
        )


def is_private() -> bool:
    """Whether this process started the Ray that it uses, which is then one machine and cannot grow."""
    from ray._private import worker

    return worker._global_node is not None and worker._global_node.head


def guard_implicit_start() -> None:
    """Tune and Ray's API call a bare `ray.init()` when Ray is not running. Send those starts through `start_ray`."""
    from ray._private import auto_init_hook
    from ray.tune import tune

    auto_init_hook.auto_init_ray = start_ray
    tune._ray_auto_init = lambda entrypoint: start_ray()


_homes: list[tempfile.TemporaryDirectory[str]] = []


def _private_home() -> str:
    """Ray asks cloud metadata addresses where it runs, unless HOME holds this file.

    It looks some time after `ray.init` returns, so the folder lives as long as this process.
    """
    _homes.append(tempfile.TemporaryDirectory(prefix="jamlab-ray-"))
    (Path(_homes[-1].name) / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return _homes[-1].name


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
