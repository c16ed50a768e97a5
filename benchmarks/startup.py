"""Commands that should answer at once."""

import subprocess
import sys

from benchmarks.harness import Round, Row, Side


def command(status: int, *arguments: str) -> Round:
    """Run Python with these arguments, and expect that exit status."""

    def one_round() -> float:
        process = subprocess.run([sys.executable, *arguments], capture_output=True)
        assert process.returncode == status
        return 1

    return one_round


ROWS = [
    Row(
        f"jamlab {' '.join(arguments)}",
        "calls",
        Side("jamlab", command, (status, "-m", "jamlab", *arguments)),
        [Side("importing RLlib", command, (0, "-c", "import ray.rllib.algorithms"), target=5)],
    )
    for status, arguments in ((0, ["--help"]), (0, ["list"]), (2, ["sweep", "quickstart", "--set", "env.noise=-1"]))
]
