"""Checking and tearing down a cluster of the user's own hosts."""

import platform
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from jamlab import __version__
from jamlab.errors import InputError, RunError
from jamlab.runtime.ray_session import start_ray
from jamlab.runtime.tracking import make_output_folder
from jamlab.yaml_input import read_yaml

HEAD_CONFIG = Path("~/ray_bootstrap_config.yaml")  # `ray up` leaves the cluster file here on the head
PROBE_SECONDS = 120


def check(out: Path, address: str = "auto", wait: float = 300) -> list[dict[str, Any]]:
    """Wait for every host in the cluster file to join, and try the storage from each. One entry per host."""
    import ray

    out = make_output_folder(out)
    config = HEAD_CONFIG.expanduser()
    expected = _hosts(read_yaml(config)) if config.exists() else []
    start_ray(address)
    deadline = time.monotonic() + wait
    while True:
        joined = {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
        missing = [host for host in expected if socket.gethostbyname(host) not in joined]
        if not missing or time.monotonic() >= deadline:
            break
        time.sleep(1)
    return probe_nodes(out) + [{"host": host, "cpus": 0, "gpus": 0, "problem": "has not joined"} for host in missing]


def probe_nodes(folder: Path) -> list[dict[str, Any]]:
    """From every live node, write into a folder that the driver just made. Only shared storage allows that."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes, hosts = [node for node in ray.nodes() if node["Alive"]], []
    with tempfile.TemporaryDirectory(prefix=".probe-", dir=folder, ignore_cleanup_errors=True) as probe:
        task = ray.remote(num_cpus=0)(_probe)
        places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
        answers = [task.options(scheduling_strategy=place).remote(Path(probe), __version__) for place in places]
        for node, answer in zip(nodes, answers, strict=True):
            try:
                problem = ray.get(answer, timeout=PROBE_SECONDS)
            except ray.exceptions.RayTaskError as error:
                problem = f"cannot run jamlab: {str(error).strip().splitlines()[-1]}"
            except ray.exceptions.RayError:
                continue  # it has just died, and gets no trials
            resources = {f"{kind.lower()}s": node["Resources"].get(kind, 0) for kind in ("CPU", "GPU")}
            hosts.append({"host": node["NodeManagerAddress"], **resources, "problem": problem})
    return hosts


def _probe(folder: Path, version: str) -> str | None:
    from jamlab import __version__ as installed

    if installed != version:
        return f"has jamlab {installed}, not {version}"
    try:
        (folder / platform.node()).write_text("written")
    except FileNotFoundError:
        return f"does not share {folder.parent}; it must be storage that every host mounts at that path"
    except OSError as error:
        return f"cannot write to {folder.parent}: {error.strerror}"
    return None


def tear_down(cluster_file: Path) -> list[str]:
    """`ray down`, and what it leaves undone: it stops only the head, and leaves the ssh key and the token behind."""
    config = read_yaml(cluster_file)
    if not isinstance(config, dict) or not _hosts(config) or "ssh_user" not in config.get("auth", {}):
        raise InputError(f"{cluster_file}: names no hosts and ssh user; for a cloud cluster use `ray down`")
    command = [sys.executable, "-m", "ray.scripts.scripts", "down", "--yes", "--", str(cluster_file)]
    subprocess.run(command, stdout=sys.stderr, check=False)
    state = shlex.quote(f"/tmp/ray/cluster-{config.get('cluster_name', 'default')}.state")
    clean_up = (
        f"rm -f ~/ray_bootstrap_key.pem ~/ray_bootstrap_config.yaml ~/.ray/auth_token {state} "
        "&& ~/jamlab/venv/bin/ray stop --force"
    )
    ssh = ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", "-o", "StrictHostKeyChecking=accept-new"]
    if key := config["auth"].get("ssh_private_key"):
        ssh += ["-i", str(Path(key).expanduser())]
    failures = []
    for host in _hosts(config):
        done = subprocess.run(
            [*ssh, "-l", config["auth"]["ssh_user"], "--", host, clean_up], capture_output=True, text=True
        )
        if done.returncode:
            failures.append(f"{host} ({done.stderr.strip().rpartition(chr(10))[2]})")
    if failures:
        raise RunError(f"could not clean up {', '.join(failures)}; run this again when they are back")
    return _hosts(config)


def _hosts(config: dict[str, Any]) -> list[str]:
    provider = config.get("provider", {})
    return [provider["head_ip"], *provider.get("worker_ips", [])] if "head_ip" in provider else []
