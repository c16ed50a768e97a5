"""Reaching a cluster's hosts as Ray's launcher does: by ssh and rsync, with the cluster file's user, key and proxy.

`ray exec` and `ray rsync-down` themselves forget a cluster of one's own hosts when this machine's /tmp is cleared.
"""

import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import IO, Any

from jamlab.errors import InputError, RunError
from jamlab.files import user_path
from jamlab.runtime import ray_internals
from jamlab.yaml_input import read_yaml

CONNECT_SECONDS = 10
SSH_FAILED = 255  # ssh's status for a failure of its own, as opposed to the command's
_FILES_VANISHED = 24  # rsync's status when a running sweep has replaced a draft
_STDERR = 2  # the file descriptor


def own_hosts(config: object) -> list[str]:
    """The addresses in a cluster file, the head's first. A cloud's file has none."""
    provider = _section(config, "provider")
    if "head_ip" not in provider:
        return []
    workers = provider.get("worker_ips") or []
    if not isinstance(workers, list):
        workers = [workers]
    return [str(host) for host in (provider["head_ip"], *workers)]


def read_cluster_file(path: Path) -> dict[str, Any]:
    """The content of the file that `ray up` got, checked as far as connecting needs."""
    if not user_path(path).is_file():
        raise InputError(f"{path}: no such file; name the file that `ray up` got, or set JAMLAB_CLUSTER to it")
    config = read_yaml(path)
    for section, key in (("provider", "type"), ("auth", "ssh_user")):
        if not _section(config, section).get(key):
            raise InputError(f"{path}: is no cluster file: it has no {section}.{key}")
    for host in own_hosts(config):
        if host.endswith("_ADDRESS"):
            raise InputError(f"{path}: still says {host}; change the lines marked EDIT")
    return config


def _section(config: object, name: str) -> dict[str, Any]:
    """Empty if the file, whatever it holds, has no such mapping."""
    if isinstance(config, dict) and isinstance(config.get(name), dict):
        return config[name]
    return {}


class Connection:
    """The way to one host. Each call opens a new ssh connection."""

    def __init__(self, config: dict[str, Any], host: str) -> None:
        self.host = host
        auth = config["auth"]
        key = auth.get("ssh_private_key")
        options = ray_internals.ssh_options(
            str(user_path(key)) if key else None,
            CONNECT_SECONDS,
            ProxyCommand=auth.get("ssh_proxy_command"),
            BatchMode="yes",
            LogLevel="ERROR",
        )
        self._ssh = ["ssh", *options, "-l", str(auth["ssh_user"])]

    @classmethod
    def to_head(cls, cluster_file: Path) -> "Connection":
        """To the head that the file names, or that its cloud reports."""
        config = read_cluster_file(cluster_file)
        hosts = own_hosts(config)
        if hosts:
            return cls(config, config["provider"].get("external_head_ip") or hosts[0])
        from ray.autoscaler import sdk

        try:
            with redirect_stdout(sys.stderr):
                return cls(sdk.bootstrap_config(config), sdk.get_head_node_ip(str(user_path(cluster_file))))
        except Exception as error:  # each cloud's SDK has its own
            raise RunError(f"{cluster_file}: cannot find the head: {error}") from None

    def shell(self, script: str, **options: Any) -> "subprocess.CompletedProcess[str]":
        """Run a script there, in a login shell. `options` are those of `subprocess.run`."""
        command = shlex.join(["bash", "--login", "-c", script])
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run([*self._ssh, "--", self.host, command], text=True, errors="replace", **options)

    def ask(self, *arguments: str, stdin: IO[bytes] | int = subprocess.DEVNULL) -> Any:
        """Call `jamlab.cluster.head` there, and return its answer."""
        process = self.shell(_on_head(arguments), stdin=stdin, capture_output=True)
        if process.returncode == SSH_FAILED:
            raise RunError(f"cannot reach the head: {last_line(process.stderr)}")
        if process.returncode:
            raise RunError(
                f"the head, {self.host}, cannot do that: {last_line(process.stderr)}. Has `ray up` been run?"
            )
        answer = json.loads(last_line(process.stdout))  # a login script may print, too
        if "refusal" in answer:
            raise InputError(answer["refusal"])
        return answer

    def stream(self, *arguments: str) -> int:
        """Call `jamlab.cluster.head` there, with its output here, and return its exit status."""
        return self.shell(_on_head(arguments)).returncode

    def download(self, folder: str, target: Path, options: Sequence[str]) -> None:
        # Releases of rsync disagree on how to quote a remote path, so the path is not one of its arguments.
        """Copy a folder from there into `target`, with these further options for rsync."""
        reach = ["--rsh", subprocess.list2cmdline(self._ssh), "--rsync-path", f"cd {shlex.quote(folder)} && rsync"]
        host = f"[{self.host}]" if ":" in self.host else self.host
        rsync([*reach, "--compress", *options], f"{host}:./", target)


def rsync(options: Sequence[str], source: str, target: Path) -> None:
    """Copy files that differ, but keep any that is newer at the target. Times alone miss a change within a second."""
    command = ["rsync", "--recursive", "--times", "--checksum", "--update", "--prune-empty-dirs", *options]
    process = subprocess.run(
        [*command, "--", source, f"{target.absolute()}/"], stdout=_STDERR, stderr=subprocess.PIPE, text=True
    )
    if process.returncode not in (0, _FILES_VANISHED):
        cause = process.stderr.strip().partition("\n")[0]
        raise RunError(f"the copy broke off: {cause}. The same command carries on")


def last_line(text: str) -> str:
    """The last line that is not blank, where a failed command says why."""
    return text.strip().rpartition("\n")[2]


def _on_head(arguments: Sequence[str]) -> str:
    return f". ~/jamlab/environment && exec python -P -m jamlab.cluster.head {shlex.join(arguments)}"
