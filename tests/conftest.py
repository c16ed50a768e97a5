import os
import subprocess
import sys

import pytest
import threadpoolctl
from hypothesis import settings

from jamlab.garbage_collection import collect_rarely
from jamlab.runtime import start_ray

collect_rarely()
settings.register_profile("jamlab", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("jamlab")

# Tests share the cores. BLAS threads that spin while they wait then make small products many times as slow.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpoolctl.threadpool_limits(1)

# Tests never reach a server or a cluster of the person who runs them.
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "JAMLAB_OUT"):
    os.environ.pop(name, None)


def pytest_addoption(parser):
    parser.addoption("--no-ray", action="store_true", help="leave out the tests that start Ray")
    parser.addoption("--no-slow", action="store_true", help="leave out the tests that are marked slow")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes more than about a second, so `make test-quick` leaves it out")
    if config.getoption("no_ray"):
        # Ray refuses to start with this, in any process, so a test that should have been left out fails and says why.
        os.environ["RAY_OVERRIDE_RESOURCES"] = "this test needs the mark `ray`"


def pytest_collection_modifyitems(config, items):
    needy = {item for item in items if item.get_closest_marker("ray") or "ray_session" in item.fixturenames}
    left_out = set()
    if config.getoption("no_ray"):
        left_out |= needy
    if config.getoption("no_slow"):
        left_out |= {item for item in items if item.get_closest_marker("slow")}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
    # The long files go first, so that neither process ends on one while the other idles.
    long_files = {item.path for item in needy}
    items.sort(key=lambda item: item.path not in long_files)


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
