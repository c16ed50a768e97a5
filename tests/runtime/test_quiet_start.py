"""Nothing listens or connects beyond loopback, and the user's home stays as it was."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# A plain Tuner never calls jamlab's start-up itself, and Ray is imported first.
SCRIPT = """
import sys

def refuse_outside(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple) and arguments[1][0] not in ("127.0.0.1", "::1"):
        print("OUTSIDE", arguments[1], flush=True)
        raise ConnectionRefusedError
sys.addaudithook(refuse_outside)

import os, psutil, ray
from ray import tune
from jamlab.algorithms import SACConfig

config = SACConfig().environment("CartPole-v1").training(steps_per_iteration=10)
run = tune.RunConfig(stop={"training_iteration": 1}, storage_path=os.getcwd(), verbose=0)
assert tune.Tuner(config.algo_class, param_space=config, run_config=run).fit().num_errors == 0

ends, words, servers = set(), [], []
for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
    try:
        ends |= {end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end}
        words += process.cmdline()
        if process.name() == "gcs_server":
            servers.append(process)
    except psutil.NoSuchProcess:  # the trial's worker is ending
        pass
assert ends and ends <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}, ends
[server] = servers
# The dashboard's process is the one that asks cloud metadata addresses.
assert not any(word.endswith("dashboard.py") for word in words)
assert "dashboard" not in ray._private.worker._global_node.all_processes
assert (server.environ()["RAY_AUTH_MODE"], server.environ()["RAY_USAGE_STATS_ENABLED"]) == ("token", "0")
print(ray._private.worker._global_node.get_temp_dir_path())
"""


@pytest.mark.ray
def test_a_plain_tuner_starts_ray_on_loopback(tmp_path):
    (tmp_path / "home").mkdir()
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    variables["HOME"] = str(tmp_path / "home")
    (scratch := tmp_path / ("too-long-for-a-socket-" * 5)).mkdir()
    variables["TMPDIR"] = str(scratch)
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "OUTSIDE" not in done.stdout
    assert not (tmp_path / "home/.ray/auth_token").exists()
    folder = Path(done.stdout.splitlines()[-1])
    assert folder.name.startswith("jamlab-") and not folder.exists()
