"""Seeing that every host of a cluster runs the driver's code, before anything that it computes is believed.

The driver sends each host a task with the hashes of jamlab's source and the versions of its packages, and the host
compares them with its own. Other source, or a missing package, is a problem that stops the work. Another version of a
package only gets a note.
"""

import functools
import importlib.metadata
import platform
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

import jamlab
from jamlab.errors import InputError, RunError
from jamlab.files import content_hash
from jamlab.notices import notify
from jamlab.runtime.ray_session import is_private

PACKAGES = ("ray", "torch", "gymnasium", "numpy", "numba", "scipy", "mlflow")
NOTICE_SECONDS = 20  # after which the user is told that a host has not answered
PROBE_SECONDS = 120  # after which it is given up
_SOURCE = Path(jamlab.__file__).parent

Node = Mapping[str, Any]  # an entry of `ray.nodes()`


class Host(TypedDict):
    """What examining one host has shown."""

    host: str
    cpus: float
    gpus: float
    problem: str | None  # why it must not get work
    differences: list[str]  # of package versions


class HostCheck:
    """Examines the hosts for one piece of work, which also needs these `packages`.

    `prepare` runs on each host, and returns a problem or None.
    """

    def __init__(self, packages: Iterable[str] = (), prepare: Callable[[], str | None] | None = None) -> None:
        self._packages = list(dict.fromkeys([*PACKAGES, *packages]))
        self._prepare = prepare
        self._passed: dict[str, str] = {}  # addresses, by node id
        self._begun = False

    def require(self) -> None:
        """Examine the hosts that are new since the last call. Other code is refused; other versions get a note."""
        if is_private():
            return
        nodes = live_nodes()
        for node_id in self._passed.keys() - nodes.keys():
            address = self._passed.pop(node_id)
            notify(f"Host {address} has left the cluster; its work goes on elsewhere.")
        new_nodes = {node_id: node for node_id, node in nodes.items() if node_id not in self._passed}
        for node_id, host in self.examine(new_nodes).items():
            self._admit(host)
            self._passed[node_id] = host["host"]
        self._begun = True

    def _admit(self, host: Host) -> None:
        if host["problem"]:
            problem = f"host {host['host']} {host['problem']}."
            if not self._begun:
                raise InputError(problem)
            raise RunError(
                f"{problem} Finished work is kept: mend that host, or take it out, and run the same command."
            )
        if self._begun:
            notify(f"Host {host['host']} has joined the cluster.")
        if host["differences"]:
            notify(f"Host {host['host']} has {', '.join(host['differences'])}, so its results may differ.")

    def examine(self, nodes: Mapping[str, Node]) -> dict[str, Host]:
        """The state of these hosts, by node id. A host that dies meanwhile is left out."""
        import ray

        if not nodes:
            return {}
        answers = call_on(nodes, _examine, source_hashes(), versions(self._packages), self._prepare)
        deadline = time.monotonic() + PROBE_SECONDS
        _, late = ray.wait(list(answers.values()), num_returns=len(answers), timeout=NOTICE_SECONDS)
        if late:
            addresses = [nodes[node_id]["NodeManagerAddress"] for node_id in nodes if answers[node_id] in late]
            notify(f"Waiting for {', '.join(addresses)} to start a worker.")
        hosts = {}
        for node_id, node in nodes.items():
            differences: list[str] = []
            try:
                problem, differences = ray.get(answers[node_id], timeout=max(deadline - time.monotonic(), 0.1))
            except ray.exceptions.GetTimeoutError:
                problem = f"started no worker in {PROBE_SECONDS} s"
            except ray.exceptions.RayError as error:
                if node_id not in live_nodes():
                    continue
                last_line = str(error).strip().splitlines()[-1]
                problem = f"cannot run this jamlab: {last_line}"
            hosts[node_id] = Host(
                host=node["NodeManagerAddress"],
                cpus=node["Resources"].get("CPU", 0),
                gpus=node["Resources"].get("GPU", 0),
                problem=problem,
                differences=differences,
            )
        return hosts


def live_nodes() -> dict[str, Node]:
    """The cluster's hosts, by node id."""
    import ray

    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def call_on(node_ids: Iterable[str], function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Start a task on each of these hosts, busy or not. Returns the references to their results."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_retries=0)(function)
    answers = {}
    for node_id in node_ids:
        on_that_host = NodeAffinitySchedulingStrategy(node_id, soft=False)
        answers[node_id] = task.options(scheduling_strategy=on_that_host).remote(*arguments)
    return answers


def versions(packages: Iterable[str] = PACKAGES) -> dict[str, str]:
    """The versions of Python, and of those of these packages that are installed."""
    installed = {"python": platform.python_version()}
    for name in packages:
        with suppress(importlib.metadata.PackageNotFoundError):
            installed[name] = importlib.metadata.version(name)
    return installed


@functools.cache
def source_hashes() -> dict[str, str]:
    """The hash of each of jamlab's own modules. Its version does not change with every edit."""
    return {path.relative_to(_SOURCE).as_posix(): content_hash(path, 12) for path in sorted(_SOURCE.rglob("*.py"))}


def other_source(expected: Mapping[str, str]) -> str | None:
    """Says so if this machine's jamlab is not the one with these `source_hashes`."""
    for name, digest in expected.items():
        if source_hashes().get(name) != digest:
            return f"has another jamlab: jamlab/{name} differs. `ray up` installs the same one on every host"
    return None


def _examine(
    source: dict[str, str], expected: dict[str, str], prepare: Callable[[], str | None] | None
) -> tuple[str | None, list[str]]:
    """On a host: its first problem, if any, and the packages whose versions are not the `expected` ones."""
    here = versions(expected.keys() - {"python"})
    missing = []
    differences = []
    for name, version in expected.items():
        if name not in here:
            missing.append(name)
        elif _release(here[name]) != _release(version):
            differences.append(f"{name} {here[name]} (the driver has {version})")
    problem = other_source(source)
    if not problem and missing:
        problem = f"lacks {', '.join(missing)}. Install it in the cluster file's setup_commands"
    if not problem and prepare:
        problem = prepare()
    return problem, differences


def _release(version: str) -> str:
    """Without the name of the build, such as +cpu."""
    return version.partition("+")[0]
