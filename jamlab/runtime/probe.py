"""A script that asks whether a Ray cluster can be joined from here. If not, it prints why and exits 1.

`ray.init` would retry for minutes, deaf to Ctrl-C. A process of its own can be ended, whatever it is stuck in.
"""

import runpy
import signal
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

SECONDS = 4  # for the port to open, and again for Ray to answer. Then SIGALRM ends the process


def obstacle(host: str, port: int) -> str | None:
    """What keeps this machine from joining the cluster whose head listens there, if anything."""
    signal.alarm(SECONDS)
    try:
        socket.create_connection((host, port)).close()
    except OSError as error:
        return f"{error.strerror}. Check the address, and that the cluster is up"
    signal.alarm(0)  # importing Ray may take longer

    from ray.exceptions import AuthenticationError

    # By its path: the driver may have found jamlab in a folder that this process does not search.
    ray_internals = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("ray_internals.py"))))
    address = ray_internals.join_address(host, port)
    signal.alarm(SECONDS)
    try:
        list_nodes = ray_internals.node_lister(address)
        node_ids = list_nodes()
    except AuthenticationError:
        return "it needs the cluster's token, in ~/.ray/auth_token or in RAY_AUTH_TOKEN, which comes first"
    except Exception:  # Ray raises several kinds
        return "what listens there is not Ray's head. Its port is 6379 by default"
    signal.alarm(0)
    if node_ids.isdisjoint(ray_internals.local_node_ids()):
        return "this machine is not one of its hosts. Send the command there with `jamlab cluster submit`"
    return None


if __name__ == "__main__":
    problem = obstacle(sys.argv[1], int(sys.argv[2]))
    if problem:
        print(problem)
        sys.exit(1)
