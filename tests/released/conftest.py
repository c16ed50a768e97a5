import json
import sys
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    """A folder with each release's archive unpacked in it, far from where it was written. One for each test file."""
    root = tmp_path_factory.mktemp("released")
    for release in ("first_release", "second_release"):
        with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
            archive.extractall(root / release, filter="data")
    yield root
    sys.modules.pop("released_parts", None)  # the user's module, of which the next file has its own copy


@pytest.fixture
def expected(home, monkeypatch):
    """What the release in `home` gave. The test runs in that folder."""
    monkeypatch.chdir(home)
    return json.loads((home / "expected.json").read_text())
