import os
import subprocess
import sys

import pytest
from hypothesis import settings

from jamlab.runtime import start_ray
from jamlab.runtime.collector import collect_rarely

collect_rarely()
settings.register_profile("jamlab", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("jamlab")

# Tests never reach a server or a cluster of the person who runs them.
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "JAMLAB_OUT"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def ray_session():
    import ray

    start_ray(cpus=2)
    yield
    ray.shutdown()


@pytest.fixture
def jamlab_command(tmp_path):
    """Run the real command in an empty folder."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "jamlab", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)

    return run
