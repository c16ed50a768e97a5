"""From a sweep's folder to its whole report.

`python -m benchmarks.reports` counts how often the comparisons name a winner among settings that are all equal.
"""

import itertools
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Round, Row, Side
from benchmarks.made_up import write_sweep
from jamlab.experiments import load_results
from jamlab.experiments.statistics import at_least_typical, iqm, iqm_error, welch_test

REPETITIONS = 4000


def reporting(settings: int, seeds: int, formats: tuple[str, ...]) -> Round:
    scratch, random = tempfile.TemporaryDirectory(), np.random.default_rng(0)
    axes = {"env.noise": [0, 1], "algorithm.batch_size": list(range(1, settings // 2 + 1))}
    folder = write_sweep(Path(scratch.name, "sweep"), {"sweep": axes, "seeds": seeds}, lambda *_: random.normal(10))

    def one_round() -> float:
        shutil.rmtree(to := Path(scratch.name, "report"), ignore_errors=True)
        load_results(folder).save(to, formats)
        return 1

    return one_round


def share_with_a_winner(returns: Any) -> float:
    """Of returns by repetition, setting and seed: how often some pair differs after the correction."""
    scores, errors = iqm(returns), at_least_typical(np.apply_along_axis(iqm_error, -1, returns), returns.shape[2])
    pairs = np.array(list(itertools.combinations(range(returns.shape[1]), 2)))
    differences = scores[:, pairs[:, 0]] - scores[:, pairs[:, 1]]
    p_values, _ = welch_test(differences, errors[:, pairs], returns.shape[2], len(pairs))
    return float((p_values < 0.05).any(axis=1).mean())


def error_rates() -> None:
    random = np.random.default_rng(0)
    kinds = {
        "normal": lambda size: random.normal(size=size),
        "skewed": lambda size: -random.exponential(size=size),
        "a fifth of the seeds collapse": lambda size: random.normal(size=size) - 20 * (random.random(size) < 0.2),
        "half of the seeds collapse": lambda size: random.normal(size=size) - 20 * (random.random(size) < 0.5),
    }
    for (name, draw), seeds in itertools.product(kinds.items(), (5, 10)):
        shares = {k: share_with_a_winner(draw((REPETITIONS // (1 + k // 10), k, seeds))) for k in (2, 6, 40)}
        print(f"{name}, {seeds} seeds: " + ", ".join(f"{share:.1%} among {k}" for k, share in shares.items()))
    for gap, seeds in itertools.product((1, 2, 3), (5, 10)):
        found = share_with_a_winner(random.normal([[0], [gap]], size=(REPETITIONS, 2, seeds)))
        print(f"a true gap of {gap} standard deviations, {seeds} seeds: found in {found:.0%}")


ROWS = [
    Row(
        f"The report of {settings * seeds:,} trials: {settings} settings of {seeds} seeds",
        "reports",
        Side("as a sweep writes it, with SVG", reporting, (settings, seeds, ())),
        [Side("with PDF and PNG too", reporting, (settings, seeds, ("pdf", "png")))],
        rounds=3,
    )
    for settings, seeds in ((6, 5), (40, 50), (400, 5))
]

if __name__ == "__main__":
    error_rates()
