import os
import subprocess
import sys

import numpy as np
import pytest

from jamlab.caches import drop_stale_loops
from jamlab.stored_arrays import kept_on_disk


def test_an_array_is_made_once_for_its_arguments_unless_its_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    made = []

    def count(end):
        made.append(end)
        return np.arange(end)

    def in_a_new_process(end):
        return kept_on_disk("scipy")(count)(end).tolist()

    assert [in_a_new_process(end) for end in (2, 3, 2)] == [[0, 1], [0, 1, 2], [0, 1]] and made == [2, 3]
    for damage in (lambda content: content[:40], lambda content: content.replace(b"\1\0\0\0\0\0\0\0", b"\7" * 8)):
        for path in tmp_path.rglob("*.npz"):
            path.write_bytes(damage(path.read_bytes()))
        assert in_a_new_process(2) == [0, 1]
    assert made == [2, 3, 2, 2]


def test_compiled_loops_older_than_any_source_beside_them_are_dropped(tmp_path):
    (tmp_path / "__pycache__").mkdir()
    for name, when in (("caller.py", 1), ("__pycache__/old.nbi", 2), ("called.py", 3), ("__pycache__/new.nbi", 4)):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (when, when))
    drop_stale_loops(tmp_path)
    assert [path.name for path in tmp_path.rglob("*.nbi")] == ["new.nbi"]


@pytest.mark.slow
def test_damaged_files_of_compiled_loops_are_written_anew(tmp_path):
    loops = "".join(f"@numba.njit(cache=True)\ndef loop{n}(x):\n    return x + {n}\n" for n in range(5))
    report = "for n in range(5):\n    loop = globals()[f'loop{n}']\n    print(loop(1), len(loop.stats.cache_hits))"
    (tmp_path / "loops.py").write_text(f"import jamlab, numba\n{loops}{report}")

    def run():
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run([sys.executable, tmp_path / "loops.py"], env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    run()
    damages = {
        "loop0*.nbi": lambda content: b"",
        "loop1*.nbi": lambda content: content[:-20],
        "loop2*.nbc": lambda content: content[:100],
        "loop3*.nbc": lambda content: content[:500] + bytes(200) + content[700:],
    }
    for pattern, damage in damages.items():
        [path] = tmp_path.rglob(f"*{pattern}")
        path.write_bytes(damage(path.read_bytes()))
    assert run() == ["1 0", "2 0", "3 0", "4 0", "5 1"]
    assert run() == ["1 1", "2 1", "3 1", "4 1", "5 1"]
