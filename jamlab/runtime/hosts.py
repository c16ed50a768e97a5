"""Seeing that every host of a cluster runs the driver's code, before anything that it computes is believed."""

import functools
import importlib.metadata
import platform
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict

import jamlab
from jamlab.errors import InputError, RunError
from jamlab.files import content_hash
from jamlab.notices import notify
from jamlab.runtime.ray_session import is_private

PACKAGES = ("ray", "torch", "gymnasium", "numpy", "numba", "scipy", "mlflow")
NOTICE_SECONDS, PROBE_SECONDS = 20, 120
_SOURCE = Path(jamlab.__file__).parent


class Host(TypedDict):
    host: str
    cpus: float
    gpus: float
    problem: str | None  # why it must not get work
    differences: list[str]  # of package versions


class HostCheck:
    """Of one piece of work, which also needs these `packages`. `prepare` runs on each host, and returns a problem."""

    def __init__(self, packages: Iterable[str] = (), prepare: Callable[[], str | None] | None = None) -> None:
        self._packages, self._prepare = list(dict.fromkeys([*PACKAGES, *packages])), prepare
        self._passed: dict[str, str] = {}  # addresses, by node id
        self._begun = False

    def require(self) -> None:
        """Examine the hosts that are new since the last call. Other code is refused; other versions get a note."""
        if is_private():
            return
        nodes = live_nodes()
        for node_id in self._passed.keys() - nodes.keys():
            notify(f"Host {self._passed.pop(node_id)} has left the cluster; its work goes on elsewhere.")
        for node_id, host in self.examine(
            {key: node for key, node in nodes.items() if key not in self._passed}
        ).items():
            if host["problem"]:
                kept = " Finished work is kept: mend that host, or take it out, and run the same command." * self._begun
                raise (RunError if self._begun else InputError)(f"host {host['host']} {host['problem']}.{kept}")
            if self._begun:
                notify(f"Host {host['host']} has joined the cluster.")
            if host["differences"]:
                notify(f"Host {host['host']} has {', '.join(host['differences'])}, so its results may differ.")
            self._passed[node_id] = host["host"]
        self._begun = True

    def examine(self, nodes: Mapping[str, Any]) -> dict[str, Host]:
        """By node id. A host that dies meanwhile is left out."""
        import ray

        if not nodes:
            return {}
        answers = call_on(nodes, _examine, source_hashes(), versions(self._packages), self._prepare)
        deadline = time.monotonic() + PROBE_SECONDS
        _, late = ray.wait(list(answers.values()), num_returns=len(answers), timeout=NOTICE_SECONDS)
        if late:
            names = (nodes[key]["NodeManagerAddress"] for key, answer in answers.items() if answer in late)
            notify(f"Waiting for {', '.join(names)} to start a worker.")
        hosts = {}
        for key, node in nodes.items():
            try:
                problem, differences = ray.get(answers[key], timeout=max(deadline - time.monotonic(), 0.1))
            except ray.exceptions.GetTimeoutError:
                problem, differences = f"started no worker in {PROBE_SECONDS} s", []
            except ray.exceptions.RayError as error:
                if key not in live_nodes():
                    continue
                problem, differences = f"cannot run this jamlab: {str(error).strip().splitlines()[-1]}", []
            cpus, gpus = (node["Resources"].get(kind, 0) for kind in ("CPU", "GPU"))
            hosts[key] = Host(
                host=node["NodeManagerAddress"], cpus=cpus, gpus=gpus, problem=problem, differences=differences
            )
        return hosts


def live_nodes() -> dict[str, Any]:
    import ray

    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def call_on(node_ids: Iterable[str], function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Start a task on each of these hosts, busy or not. Returns the references to their results."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_retries=0)(function)
    places = {key: NodeAffinitySchedulingStrategy(key, soft=False) for key in node_ids}
    return {key: task.options(scheduling_strategy=place).remote(*arguments) for key, place in places.items()}


def versions(packages: Iterable[str] = PACKAGES) -> dict[str, str]:
    """Of Python, and of those of these packages that are installed."""
    found = {name: each.version for name in packages for each in [*importlib.metadata.distributions(name=name)][:1]}
    return {"python": platform.python_version(), **found}


@functools.cache
def source_hashes() -> dict[str, str]:
    """Of jamlab's own modules. Its version does not change with every edit."""
    return {path.relative_to(_SOURCE).as_posix(): content_hash(path, 12) for path in sorted(_SOURCE.rglob("*.py"))}


def other_source(expected: Mapping[str, str]) -> str | None:
    """Says so if this machine's jamlab is not the one with these `source_hashes`."""
    if name := next((name for name, digest in expected.items() if source_hashes().get(name) != digest), None):
        return f"has another jamlab: jamlab/{name} differs. `ray up` installs the same one on every host"
    return None


def _examine(
    source: dict[str, str], expected: dict[str, str], prepare: Callable[[], str | None] | None
) -> tuple[str | None, list[str]]:
    here = versions(expected.keys() - {"python"})
    missing = [name for name in expected if name not in here]
    differences = [
        f"{name} {here[name]} (the driver has {version})"
        for name, version in expected.items()
        if here.get(name, version).partition("+")[0] != version.partition("+")[0]  # +cpu names a build
    ]
    lacking = f"lacks {', '.join(missing)}. Install it in the cluster file's setup_commands" if missing else None
    return other_source(source) or lacking or (prepare() if prepare else None), differences
