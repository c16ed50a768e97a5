"""Hosts that exist only in namespaces of this machine: one's own machine, a head and two workers."""

import itertools
import os
import shlex
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

ROOT = Path(__file__).parents[2]
ADDRESSES = {"desk": "10.213.0.1", "head": "10.213.0.2", "first": "10.213.0.3", "second": "10.213.0.4"}
SOURCES = ("jamlab", "cluster", "pyproject.toml", "constraints.txt", "README.md", "LICENSE")

# Ray finds a node's address by a route probe to a public DNS server. Test hosts answer it themselves.
SITECUSTOMIZE = """
import importlib.machinery, sys

class AnswerProbe:
    def find_spec(self, name, path, target=None):
        if name != "ray._common.network_utils":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        run = spec.loader.exec_module
        def run_and_patch(module):
            run(module)
            module.node_ip_address_from_perspective = lambda address=None: {address!r}
        spec.loader.exec_module = run_and_patch
        return spec

sys.meta_path.insert(0, AnswerProbe())
"""
# One CPU a host, since each worker costs its imports. For pip, 0 turns build isolation off.
BASHRC = """export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 RAY_OVERRIDE_RESOURCES='{"CPU": 1}'\n"""


def copy_project(target):
    target.mkdir(parents=True)
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, target / name)


class Host:
    """Its own network, processes, name, /tmp and home, with sshd. It borrows this environment's packages."""

    def __init__(self, name, base):
        self.name, self.address, self.home = name, ADDRESSES[name], base / name
        venv = self.home / "jamlab/venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        self.packages = next(venv.glob("lib/python*/site-packages"))
        (self.packages / "borrowed.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
        (self.packages / "sitecustomize.py").write_text(SITECUSTOMIZE.format(address=self.address))
        (venv / "bin/ray").write_text(f"#!{venv}/bin/python\nfrom ray.scripts.scripts import main\nmain()\n")
        (venv / "bin/ray").chmod(0o755)
        (self.home / ".bashrc").write_text(BASHRC)
        (self.home / ".ssh").mkdir()
        shutil.copy(base / "key.pub", self.home / ".ssh/authorized_keys")
        (self.home / "passwd").write_text(f"root:x:0:0::{self.home}:/bin/bash\nsshd:x:99:99::/run/sshd:/bin/false\n")
        (self.home / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in ADDRESSES.items()))
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.home / "host_key"], check=True)
        kept = shlex.join(map(str, [sys.base_prefix, ROOT, sys.prefix, self.home]))
        script = f"""set -e
            hostname {name}; ip link set lo up
            mount --bind passwd /etc/passwd; mount --bind hosts /etc/hosts
            mount -t tmpfs none /run; mkdir /run/sshd
            for path in {kept}; do mkdir -p "/run/kept$path"; mount --bind "$path" "/run/kept$path"; done
            for path in {base} /tmp /dev/shm; do mount -t tmpfs none $path; done
            for path in {kept}; do mkdir -p "$path"; mount --bind "/run/kept$path" "$path"; done
            /usr/sbin/sshd -f /dev/null -h {self.home}/host_key -o StrictModes=no -o UsePAM=yes
            echo ready; sleep infinity & wait"""
        namespaces = ["--net", "--pid", "--mount", "--uts", "--fork", "--mount-proc", "--kill-child"]
        holder = subprocess.Popen(["unshare", *namespaces, "bash", "-c", script], cwd=self.home, stdout=subprocess.PIPE)
        assert holder.stdout.readline() == b"ready\n"
        self.init = psutil.Process(holder.pid).children()[0].pid

    def start(self, command, **options):
        path = f"{self.home}/jamlab/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        enter = ["nsenter", "--target", str(self.init), "--net", "--pid", "--mount", "--uts"]
        variables = {"HOME": str(self.home), "PATH": path, "RAY_USAGE_STATS_ENABLED": "0"}
        variables["JAMLAB_CLUSTER"] = f"{self.home}/project/cluster.yaml"
        script = f"cd ~; cd study 2>/dev/null; {command}"
        return subprocess.Popen([*enter, "bash", "-c", script], env=variables, stdin=subprocess.DEVNULL, **options)

    def run(self, command, status=0):
        with tempfile.TemporaryFile("w+") as output:  # a pipe would stay open in ssh's lingering master process
            code = self.start(command, stdout=output, stderr=output).wait(timeout=900)
            output.seek(0)
            text = output.read()
        assert code == status, text[-4000:]
        return text

    def processes(self):
        """All that were started over ssh."""
        found = []
        for process in psutil.Process(self.init).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE and process.name() not in ("sshd", "sleep", "ssh"):
                    found.append(process)
        return found

    def crash(self):
        """As a power cut and a new start would leave it."""
        while processes := self.processes():
            for how, process in itertools.product((signal.SIGSTOP, signal.SIGKILL), processes):  # none reports another
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(how)
        self.run("rm -rf /tmp/ray /tmp/ray_ssh_* /tmp/ray-config-*")

    def hold(self, scorings):
        """Let each worker process score fewer policies than this, or with None any number."""
        if scorings is None:
            (self.home / "hold").unlink(missing_ok=True)
        else:
            (self.home / "next hold").symlink_to(str(scorings))
            (self.home / "next hold").replace(self.home / "hold")


@contextmanager
def network(base):
    assert os.geteuid() == 0, "making namespaces needs root"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", base / "key"], check=True)
    made = {}
    try:
        for name in ADDRESSES:
            made[name] = Host(name, base)
        desk, *others = made.values()
        desk.run(f"ip link add lan type bridge && ip addr add {desk.address}/24 dev lan && ip link set lan up")
        for host in others:
            pair = f"ip link add {host.name} netns {desk.init} type veth peer name eth0 netns {host.init}"
            subprocess.run(pair.split(), check=True)
            desk.run(f"ip link set {host.name} master lan up")
            host.run(f"ip addr add {host.address}/24 dev eth0 && ip link set eth0 up")
        shutil.copy(base / "key", desk.home / ".ssh/jamlab_cluster")
        copy_project(desk.home / "project")
        shutil.copytree(Path(__file__).with_name("study"), desk.home / "study")
        (desk.packages / "project.pth").write_text(f"{desk.home}/project\n")
        (command := desk.home / "jamlab/venv/bin/jamlab").write_text('#!/bin/sh\nexec python -P -m jamlab "$@"\n')
        command.chmod(0o755)
        yield SimpleNamespace(**made)
    finally:
        for host in made.values():
            psutil.Process(host.init).kill()


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with network(tmp_path_factory.mktemp("hosts")) as made:
        yield made


@pytest.fixture
def bare_home(tmp_path):
    """With the files that `ray up` sends, and nothing else."""
    copy_project(tmp_path / "jamlab/source")
    return tmp_path
