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
    log, deadline, awaited = Path(scratch_folder()) / "logs/monitor.out", time.monotonic() + wait, None
    while True:
        joined = {node["NodeManagerAddress"] for node in live_nodes().values()}
        missing = [host for host in expected if socket.gethostbyname(host) not in joined]
        # The autoscaler goes on calling such a host pending, and never tries it again.
        said = log.read_text(errors="replace") if log.exists() else ""
        failed = [host for host in missing if re.search(rf"NodeUpdater: {re.escape(host)}: .* failed", said)]
        if missing == failed or time.monotonic() >= deadline:
            break
        if missing != awaited:
            notify(f"Waiting for {', '.join(awaited := missing)} to install and join; {log} shows how far it is.")
        time.sleep(1)
    problems = dict.fromkeys(missing, "has not joined")
    problems |= dict.fromkeys(failed, f"failed to set up; mend what {log} says, and run `ray up` again")
    absent = [Host(host=host, cpus=0, gpus=0, problem=problem, differences=[]) for host, problem in problems.items()]
    return [*HostCheck().examine(live_nodes()).values(), *absent]


def tear_down(cluster_file: Path) -> list[str]:
    """`ray down`, and what it leaves undone: it stops only the head, and leaves the ssh key and the token behind."""
    config = read_cluster_file(cluster_file)
    if not (hosts := own_hosts(config)):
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
    failures = []
    for connection in (head, *(Connection(config, host) for host in hosts[1:])):
        if (done := connection.shell(clean_up, capture_output=True)).returncode:
            failures.append(f"{connection.host} ({last_line(done.stderr)})")
    if failures:
        raise RunError(f"could not clean up {', '.join(failures)}; run this again when they are back")
    return hosts
