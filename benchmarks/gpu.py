"""`sac` on CartPole on a GPU against one core. Each side has one core to act on."""

import torch

from benchmarks.deep import sac
from benchmarks.harness import Round, Row, Side


def sized(units: int, batch: int, gpus: int) -> Round:
    """`sac` with two layers of so many units."""
    settings = {"hidden": [units] * 2, "batch_size": batch, "updates_per_step": 1, "layer_norm": False}
    return sac("CartPole-v1", gpus=gpus, **settings)


ROWS = [
    Row(
        f"Two layers of {units}, batches of {batch}",
        "updates",
        Side("a GPU", sized, (units, batch, 1)),
        [Side("one core", sized, (units, batch, 0))],
        rounds=3,
    )
    for units, batch in ((64, 128), (128, 256), (512, 256))
    if torch.cuda.is_available()
]
