"""The MLflow UI for an output folder."""

import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from jamlab.errors import InputError
from jamlab.runtime import tracking


def serve(out: Path, port: int) -> NoReturn:
    """Become an MLflow server on loopback."""
    uri = tracking.tracking_uri(out)
    if uri.startswith("http"):
        raise InputError(f"MLFLOW_TRACKING_URI names a server, which has its own UI: open {uri}")
    if not os.environ.get("MLFLOW_TRACKING_URI") and not (out / "mlflow.db").exists():
        raise InputError(f"{out}: has no mlflow.db; run something first, or name its folder with --out")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(f"--port {port}: {os.strerror(error.errno or 0)}; choose another") from None
    tracking.connect(out)  # follows the folder if it has moved
    print(f"MLflow UI: http://127.0.0.1:{port}  (Ctrl-C stops it)", file=sys.stderr, flush=True)
    # The defaults start 16 processes, for features that comparing runs does not use.
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    options += ["--no-serve-artifacts", "--default-artifact-root", (out.resolve() / tracking.ARTIFACTS).as_uri()]
    os.execv(
        sys.executable, [sys.executable, "-m", "mlflow", "server", *options, "--uvicorn-opts", "--log-level warning"]
    )
