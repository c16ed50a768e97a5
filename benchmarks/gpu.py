"""Seeds of `sac` on CartPole on a GPU, alone and side by side, against one core. Each side has one core to act on."""

import time

import torch

from benchmarks.harness import Round, Row, Side

STEPS = 300


def seeds(count: int, units: int, batch: int, gpus: int) -> Round:
    from jamlab.algorithms import SACConfig
    from jamlab.algorithms.deep.lockstep import Lockstep

    settings = {"hidden": [units] * 2, "batch_size": batch, "warmup": 100, "updates_per_step": 1, "layer_norm": False}
    config = SACConfig().environment("CartPole-v1").training(**settings).learners(num_gpus_per_learner=gpus)
    algorithms = [config.copy(copy_frozen=False).debugging(seed=seed).build_algo() for seed in range(count)]
    lockstep = Lockstep(own_code=False)

    def one_round() -> tuple[float, float]:
        started, end = time.perf_counter(), algorithms[0].env_steps + STEPS
        assert not lockstep.advance(algorithms, end)
        for each in algorithms:
            each.train_until(end)
        return count * STEPS, time.perf_counter() - started

    return one_round


ROWS = [
    Row(
        f"Two layers of {units}, batches of {batch}",
        "updates",
        Side("10 seeds side by side on a GPU", seeds, (10, units, batch, 1)),
        [Side("one seed on a GPU", seeds, (1, units, batch, 1)), Side("one core", seeds, (1, units, batch, 0))],
        rounds=3,
    )
    for units, batch in ((64, 128), (128, 256), (512, 256))
    if torch.cuda.is_available()
]
