"""Seeds of `sac` on CartPole on a GPU, alone and side by side, against one core. Each side has one core to act on."""

import torch

from benchmarks.deep import side_by_side
from benchmarks.harness import Round, Row, Side


def seeds(count: int, units: int, batch: int, gpus: int) -> Round:
    settings = {"hidden": [units] * 2, "batch_size": batch, "updates_per_step": 1, "layer_norm": False}
    return side_by_side(count, "CartPole-v1", gpus=gpus, **settings)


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
