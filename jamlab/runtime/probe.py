"""A script that asks whether a Ray cluster can be joined from here. If not, it prints why and exits 1.

`ray.init` would retry for minutes, deaf to Ctrl-C. A process of its own can be ended, whatever it is stuck in.
"""

import signal
import socket
import sys

SECONDS = 4  # for the port to open, and again for Ray to answer. Then SIGALRM ends the process


def obstacle(host: str, port: int) -> str | None:
    signal.alarm(SECONDS)
    try:
        socket.create_connection((host, port)).close()
    except OSError as error:
        return f"{error.strerror}. Check the address, and that the cluster is up"
    signal.alarm(0)

    from ray._common.network_utils import build_address
    from ray._private.services import find_node_ids
    from ray._raylet import GcsClient  # type: ignore[attr-defined]
    from ray.exceptions import AuthenticationError

    signal.alarm(SECONDS)
    try:
        nodes = GcsClient(build_address(host, port)).get_all_node_info()
    except AuthenticationError:
        return "it needs the cluster's token, in ~/.ray/auth_token or in RAY_AUTH_TOKEN, which comes first"
    except Exception:  # Ray raises several kinds
        return "what listens there is not Ray's head. Its port is 6379 by default"
    signal.alarm(0)
    if not {node.hex() for node in nodes} & set(find_node_ids()):
        return "this machine is not one of its hosts. Send the command there with `jamlab cluster submit`"
    return None


if __name__ == "__main__":
    print(found := obstacle(sys.argv[1], int(sys.argv[2])) or "")
    sys.exit(bool(found))
