"""Checking a cluster after `ray up`, and tearing it down."""

import re
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

from jamlab.cluster.connection import Connection, last_line, own_hosts, read_cluster_file
from jamlab.errors import InputError, RunError
from jamlab.notices import notify
from jamlab.runtime.hosts import Host, HostCheck, live_nodes
from jamlab.runtime.ray_session import scratch_folder, start_ray
from jamlab.tracking.connection import make_output_folder
from jamlab.yaml_input import read_yaml

HEAD_CONFIG = Path("~/ray_bootstrap_config.yaml")  # `ray up` leaves the cluster file here on the head


def check(out: Path, address: str = "auto", wait: float = 300) -> list[Host]:
    """On the head: wait for every host in the cluster file to join, and examine each."""
    make_output_folder(out)
    config = HEAD_CONFIG.expanduser()
    expected = own_hosts(read_yaml(config)) if config.exists() else []
    start_ray(address)
    log = Path(scratch_folder()) / "logs/monitor.out"
    deadline = time.monotonic() + wait
    announced = None
    while True:
        joined = {node["NodeManagerAddress"] for node in live_nodes().values()}
        missing = [host for host in expected if socket.gethostbyname(host) not in joined]
        failed = _failed_to_set_up(missing, log)
        if missing == failed or time.monotonic() >= deadline:
            break
        if missing != announced:
            notify(f"Waiting for {', '.join(missing)} to install and join; {log} shows how far it is.")
            announced = missing
        time.sleep(1)

    problems = dict.fromkeys(missing, "has not joined")
    problems |= dict.fromkeys(failed, f"failed to set up; mend what {log} says, and run `ray up` again")
    absent = [Host(host=host, cpus=0, gpus=0, problem=problem, differences=[]) for host, problem in problems.items()]
    return [*HostCheck().examine(live_nodes()).values(), *absent]


def _failed_to_set_up(hosts: list[str], log: Path) -> list[str]:
    """Only the autoscaler's log tells. It goes on calling such a host pending, and never tries it again."""
    if not log.exists():
        return []
    text = log.read_text(errors="replace")
    return [host for host in hosts if re.search(rf"NodeUpdater: {re.escape(host)}: .* failed", text)]


def tear_down(cluster_file: Path) -> list[str]:
    """`ray down`, and what it leaves undone: it stops only the head, and leaves the ssh key and the token behind."""
    config = read_cluster_file(cluster_file)
    hosts = own_hosts(config)
    if not hosts:
        raise InputError(f"{cluster_file}: names no hosts; for a cloud cluster, fetch the results and use `ray down`")
    head = Connection.to_head(cluster_file)
    try:
        head.ask("stop")
    except RunError as error:
        notify(f"Jobs could not be stopped: {error}")
    command = [sys.executable, "-m", "ray.scripts.scripts", "down", "--yes", "--", str(cluster_file)]
    subprocess.run(command, stdout=sys.stderr, check=False)
    state = shlex.quote(f"/tmp/ray/cluster-{config.get('cluster_name', 'default')}.state")
    clean_up = (
        f"rm -f ~/ray_bootstrap_key.pem ~/ray_bootstrap_config.yaml ~/.ray/auth_token {state} "
        "&& if [ -e ~/jamlab/venv/bin/ray ]; then ~/jamlab/venv/bin/ray stop --force; fi"
    )
    workers = [Connection(config, host) for host in hosts[1:]]
    failures = []
    for connection in [head, *workers]:
        process = connection.shell(clean_up, capture_output=True)
        if process.returncode:
            failures.append(f"{connection.host} ({last_line(process.stderr)})")
    if failures:
        raise RunError(f"could not clean up {', '.join(failures)}; run this again when they are back")
    return hosts
