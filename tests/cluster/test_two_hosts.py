"""`ray up` on the shipped file, against hosts that exist only in namespaces of this machine."""

import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.cluster

ROOT = Path(__file__).parents[2]
ADDRESSES = {"desk": "10.213.0.1", "head": "10.213.0.2", "worker": "10.213.0.3"}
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


def copy_project(target):
    target.mkdir(parents=True)
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, target / name)


class Host:
    """Its own network, processes, mounts, name and home, with sshd. It borrows this environment's packages."""

    def __init__(self, name, base):
        self.name, self.home = name, base / name
        venv = self.home / "jamlab/venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        packages = next(venv.glob("lib/python*/site-packages"))
        (packages / "borrowed.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
        (packages / "sitecustomize.py").write_text(SITECUSTOMIZE.format(address=ADDRESSES[name]))
        (venv / "bin/ray").write_text(f"#!{venv}/bin/python\nfrom ray.scripts.scripts import main\nmain()\n")
        (venv / "bin/ray").chmod(0o755)
        (self.home / ".bashrc").write_text("export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0\n")  # 0 turns isolation off
        (self.home / ".ssh").mkdir()
        (self.home / "passwd").write_text(f"root:x:0:0::{self.home}:/bin/bash\nsshd:x:99:99::/run/sshd:/bin/false\n")
        (self.home / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in ADDRESSES.items()))
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.home / "host_key"], check=True)
        script = f"""set -e
            hostname {name}; ip link set lo up
            mkdir -p /tmp/ray /run/sshd; mount -t tmpfs none /tmp/ray; mount -t tmpfs none /dev/shm
            mount --bind passwd /etc/passwd; mount --bind hosts /etc/hosts
            /usr/sbin/sshd -f /dev/null -h $PWD/host_key -o StrictModes=no -o UsePAM=yes \\
                -o AuthorizedKeysFile={base}/key.pub
            echo ready; sleep infinity & wait"""
        namespaces = ["--net", "--pid", "--mount", "--uts", "--fork", "--mount-proc", "--kill-child"]
        self.holder = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-c", script], cwd=self.home, stdout=subprocess.PIPE
        )
        assert self.holder.stdout.readline() == b"ready\n"
        [self.init] = psutil.Process(self.holder.pid).children()

    def start(self, command, **options):
        path = f"{self.home}/jamlab/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        enter = ["nsenter", "--target", str(self.init.pid), "--net", "--pid", "--mount", "--uts"]
        variables = {"HOME": str(self.home), "PATH": path, "RAY_USAGE_STATS_ENABLED": "0"}
        script = f"cd ~; cd project 2>/dev/null; {command}"
        return subprocess.Popen([*enter, "bash", "-c", script], env=variables, stdin=subprocess.DEVNULL, **options)

    def run(self, command, status=0):
        with tempfile.TemporaryFile("w+") as output:  # a pipe would stay open in ssh's lingering master process
            code = self.start(command, stdout=output, stderr=output).wait(timeout=900)
            output.seek(0)
            text = output.read()
        assert code == status, text[-4000:]
        return text

    def ray_processes(self):
        alive = [process for process in self.init.children(recursive=True) if process.status() != psutil.STATUS_ZOMBIE]
        return [process for process in alive if process.name() not in ("sshd", "sleep", "ssh")]


@pytest.fixture
def hosts(tmp_path):
    assert os.geteuid() == 0, "making namespaces needs root"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    made = {}
    try:
        for name in ADDRESSES:
            made[name] = Host(name, tmp_path)
        desk = made["desk"]
        desk.run(f"ip link add lan type bridge && ip addr add {ADDRESSES['desk']}/24 dev lan && ip link set lan up")
        for name in ("head", "worker"):
            pair = f"ip link add {name} netns {desk.init.pid} type veth peer name eth0 netns {made[name].init.pid}"
            subprocess.run(pair.split(), check=True)
            desk.run(f"ip link set {name} master lan up")
            made[name].run(f"ip addr add {ADDRESSES[name]}/24 dev eth0 && ip link set eth0 up")
        shutil.copy(tmp_path / "key", desk.home / ".ssh/jamlab_cluster")
        yield made
    finally:
        for host in made.values():
            host.init.kill()
            host.holder.wait()


def statuses(shared):
    return [json.loads(path.read_text()) for path in shared.glob("quickstart-*/trials/*/record.json")]


def test_launch_sweep_lose_a_worker_and_tear_down(hosts, tmp_path):
    desk, head, worker = hosts.values()
    shared = tmp_path / "shared"
    copy_project(desk.home / "project")
    marked = {
        "HEAD_ADDRESS": ADDRESSES["head"],
        "WORKER_ADDRESS": ADDRESSES["worker"],
        "SSH_USER": "root",
        "SHARED_FOLDER": str(shared),
    }
    text = (ROOT / "cluster.yaml").read_text()
    for placeholder, value in marked.items():
        text = text.replace(placeholder, value)
    (desk.home / "project/cluster.yaml").write_text(text)

    def on_head(command):
        return f"ray exec cluster.yaml {shlex.quote(command)}"

    desk.run("ray up -y cluster.yaml")
    assert desk.run(on_head("jamlab cluster check")).count("ready") == 2
    assert "does not share" in desk.run(on_head("jamlab cluster check --out /dev/shm/private"), status=1)
    stranger = f"import ray; ray.init('{ADDRESSES['head']}:6379')"
    assert "token" in worker.run(f'HOME=/tmp/ray python -c "{stranger}"', status=1).lower()

    study = "from jamlab.fusion import study; done = study('example-2', ['robust'], 40, address='auto')"
    where = "print(sorted({worker.partition(':')[0] for worker in done.workers}))"
    assert "['head', 'worker']" in desk.run(on_head(f'python -c "{study}; {where}"'))

    sweep = desk.start(
        on_head(f"jamlab sweep quickstart --set seeds=2 --set steps=9000 --address auto --json >{shared}/sweep.json")
    )

    def worker_is_midway():
        seen = {record["status"] for record in statuses(shared) if record.get("host") == "worker"}
        return seen >= {"finished", "running"}

    while not worker_is_midway():
        assert sweep.poll() is None
        time.sleep(0.1)
    for process in worker.ray_processes():
        process.kill()
    assert sweep.wait(timeout=900) == 0
    trials = json.loads((shared / "sweep.json").read_text())["trials"]
    assert [trial["status"] for trial in trials] == ["finished"] * 12
    assert {trial["host"] for trial in trials} == {"head", "worker"}

    desk.run(f"ray rsync-down cluster.yaml {shared}/ fetched/ && python -m jamlab report fetched")
    desk.run(on_head("jamlab cluster check"))  # the head has brought the worker back
    assert worker.ray_processes()
    desk.run("python -m jamlab cluster down cluster.yaml")
    key = (tmp_path / "key").read_text().splitlines()[1]
    for host in (head, worker):
        assert host.ray_processes() == []
        assert not (host.home / ".ray/auth_token").exists()
        host.run(f"grep -rlF {shlex.quote(key)} ~ /tmp/ray --exclude=host_key --devices=skip", status=1)


def test_install_command_on_a_bare_host(tmp_path):
    """With the package index, which the hosts above cannot reach."""
    copy_project(tmp_path / "jamlab/source")
    variables = os.environ | {"HOME": str(tmp_path), "PYTHON": sys.executable}
    script = tmp_path / "jamlab/source/cluster/install.sh"
    subprocess.run(["bash", script, tmp_path / "shared folder", "http://127.0.0.1:5000"], env=variables, check=True)
    login = 'source ~/.bashrc; jamlab solve quickstart; command -v ray; echo "$JAMLAB_OUT $MLFLOW_TRACKING_URI"'
    output = subprocess.run(["bash", "-c", login], env=variables, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "17.3391" in output
    assert output.splitlines()[-2:] == [
        f"{tmp_path}/jamlab/venv/bin/ray",
        f"{tmp_path}/shared folder http://127.0.0.1:5000",
    ]
