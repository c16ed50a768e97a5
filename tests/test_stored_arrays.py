import numpy as np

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
