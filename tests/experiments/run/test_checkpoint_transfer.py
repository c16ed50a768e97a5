"""A large state travels between the driver and a worker in pieces, and arrives whole."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jamlab.experiments import sweep, train
from jamlab.experiments.run.checkpoint_transfer import CHUNK_BYTES, ChunkReader, ChunkWriter, pieces

# Each step adds two observations of 4-byte numbers to the buffer, so 50 steps fill more than one piece.
WIDTH = CHUNK_BYTES // 300
WIDE_ENV = f"""
import gymnasium
import numpy as np


class Wide(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 2**24, ({WIDTH},))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0 if seed is not None else self.count + 1
        return self.observe(), {{}}

    def step(self, action):
        self.count += 1
        return self.observe(), float(action), True, False, {{}}

    def observe(self):
        return np.arange(self.count * {WIDTH}, (self.count + 1) * {WIDTH}, dtype=np.float32)


gymnasium.register("Wide-v0", Wide)
"""


@pytest.fixture(scope="module")
def content():
    return np.random.default_rng(0).bytes(3 * CHUNK_BYTES)


# Writes that end just before, at or just after the end of a piece
write_sizes = st.builds(
    lambda halves, more: max(0, halves * CHUNK_BYTES // 2 + more), st.integers(0, 2), st.integers(-1, 1)
)


@settings(max_examples=8)
@given(sizes=st.lists(write_sizes, max_size=2))
@example(sizes=[7, 2 * CHUNK_BYTES + 1, 7])
def test_what_is_written_is_read_back(ray_session, content, sizes):
    writer = ChunkWriter()
    written = 0
    for size in sizes:
        assert writer.write(memoryview(content)[written : written + size]) == size
        written += size
    received = list(pieces(writer.chunks()))
    assert max(map(len, received)) < 2 * CHUNK_BYTES
    # Not inside the `assert`, since pytest would print the difference of megabytes.
    stored_whole = b"".join(received) == content[:written]
    read_whole = io.BufferedReader(ChunkReader(writer.chunks())).read(written + 1) == content[:written]
    assert stored_whole and read_whole


def test_a_state_of_several_pieces_goes_to_a_worker_and_back(ray_session, tmp_path):
    (tmp_path / "wide_env.py").write_text(WIDE_ENV)
    algorithm = {"id": "ddqn", "hidden": [1], "warmup": 40, "buffer_size": 100, "batch_size": 2}
    experiment = {"env": {"id": "wide_env:Wide-v0"}, "algorithm": algorithm, "score_every": 50, "seeds": 1}
    file = tmp_path / "wide.yaml"
    file.write_text(yaml.safe_dump(experiment))

    first = Path(train(file, {"steps": 50}, out=tmp_path, progress=False)["checkpoint"])
    assert (first / "state.pkl").stat().st_size > CHUNK_BYTES
    [trial] = sweep(file, {"steps": 100}, out=tmp_path, progress=False)["trials"]
    longer = Path(trial["checkpoint"])

    # A trial that had started again would have other times at these points.
    curves = [json.loads((folder / "record.json").read_text())["curve"] for folder in (first, longer)]
    assert [point["time"] for point in curves[1][:2]] == [point["time"] for point in curves[0]]
    with (longer / "state.pkl").open("rb") as stream:
        pickle.load(stream)  # the format's version
        rows = pickle.load(stream)["trainee"]["snapshot"]["buffer"]["rows"]
    assert np.array_equal(rows[:, : 2 * WIDTH].ravel(), np.arange(100 * 2 * WIDTH))
