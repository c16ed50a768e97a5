"""One sample of 256 transitions and its priority update, from a full buffer."""

import itertools
from collections.abc import Callable

import numpy as np

from benchmarks.harness import Round, Row, Side

BATCH = 256
FEATURES = 5
ROW_WIDTH = 2 * FEATURES + 3
ERRORS = np.random.default_rng(0).lognormal(-2, 1.5, (101, BATCH)).astype(np.float32)


def repeated(step: Callable[[np.ndarray], None], count: int) -> Round:
    """A round of so many steps, each with other TD errors."""
    errors = itertools.cycle(ERRORS)

    def one_round() -> float:
        for _ in range(count):
            step(next(errors))
        return count

    return one_round


def adper(size: int) -> Round:
    """jamlab's buffer, with another exponent at every draw."""
    from jamlab.algorithms import ADPERBuffer

    buffer = ADPERBuffer(size, alpha=0.6, seed=0)
    buffer.add_rows(np.ones((size, ROW_WIDTH), np.float32))
    buffer.priorities.set(np.arange(size), np.resize(ERRORS, size))

    def step(errors: np.ndarray) -> None:
        buffer.priority_exponent -= 1e-6
        buffer.sample_rows(BATCH, 0.4)
        buffer.update_priorities(errors)

    return repeated(step, 5000)


def compiled_peer(size: int) -> Round:
    """cpprb's buffer, which is a sum tree in C++."""
    from cpprb import PrioritizedReplayBuffer

    buffer = PrioritizedReplayBuffer(size, {"row": {"shape": ROW_WIDTH}}, alpha=0.6)  # one field is its quickest
    buffer.add(row=np.ones((size, ROW_WIDTH), np.float32), priorities=np.resize(ERRORS, size))

    def step(errors: np.ndarray) -> None:
        sample = buffer.sample(BATCH, 0.4)
        buffer.update_priorities(sample["indexes"], errors)

    return repeated(step, 5000)


def in_episodes(size: int, ours: bool) -> Round:
    """Through RLlib's interface, which hands out an episode object for each transition."""
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode
    from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer

    from jamlab.algorithms import ADPERBuffer

    buffer_class = ADPERBuffer if ours else PrioritizedEpisodeReplayBuffer
    buffer = buffer_class(size, alpha=0.6)
    observations = [np.ones(FEATURES, np.float32)] * 101
    steps = {"observations": observations, "actions": [0] * 100, "rewards": [0.0] * 100}
    buffer.add([SingleAgentEpisode(**steps, terminated=True, len_lookback_buffer=0) for _ in range(size // 100)])

    def step(errors: np.ndarray) -> None:
        buffer.sample(BATCH, beta=0.4, n_step=1)
        buffer.update_priorities(errors)

    return repeated(step, 20)


ROWS = [
    Row(
        f"Replay of {size:,} rows",
        "batches",
        Side("jamlab, α changing", adper, (size,)),
        [Side("cpprb, α fixed", compiled_peer, (size,), target=2)],
    )
    for size in (10**4, 10**5, 10**6)
] + [
    Row(
        "Replay of 100,000 steps, as RLlib's episodes",
        "batches",
        Side("jamlab, α changing", in_episodes, (10**5, True)),
        [Side("RLlib, α fixed", in_episodes, (10**5, False), target=2)],
    )
]
