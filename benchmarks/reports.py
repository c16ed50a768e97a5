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
    """Read a made-up sweep and write its report, with figures in these further formats."""
    scratch = tempfile.TemporaryDirectory()
    random = np.random.default_rng(0)
    axes = {"env.noise": [0, 1], "algorithm.batch_size": list(range(1, settings // 2 + 1))}
    folder = write_sweep(Path(scratch.name, "sweep"), {"sweep": axes, "seeds": seeds}, lambda *_: random.normal(10))

    def one_round() -> float:
        report = Path(scratch.name, "report")
        shutil.rmtree(report, ignore_errors=True)
        load_results(folder).save(report, formats)
        return 1

    return one_round


def share_with_a_winner(returns: Any) -> float:
    """Of returns by repetition, setting and seed: how often some pair differs after the correction."""
    _, settings, seeds = returns.shape
    scores = iqm(returns)
    errors = at_least_typical(np.apply_along_axis(iqm_error, -1, returns), seeds)
    pairs = np.array(list(itertools.combinations(range(settings), 2)))
    differences = scores[:, pairs[:, 0]] - scores[:, pairs[:, 1]]
    p_values, _ = welch_test(differences, errors[:, pairs], seeds, len(pairs))
    return float((p_values < 0.05).any(axis=1).mean())


def error_rates() -> None:
    """Print how often a winner is named among equal settings, and how often a true gap is found."""
    random = np.random.default_rng(0)

    def collapsing(size: tuple[int, ...], share: float) -> np.ndarray:
        returns = random.normal(size=size)
        returns[random.random(size) < share] -= 20
        return returns

    kinds = {
        "normal": lambda size: random.normal(size=size),
        "skewed": lambda size: -random.exponential(size=size),
        "a fifth of the seeds collapse": lambda size: collapsing(size, 0.2),
        "half of the seeds collapse": lambda size: collapsing(size, 0.5),
    }
    for (name, draw), seeds in itertools.product(kinds.items(), (5, 10)):
        shares = []
        for settings in (2, 6, 40):
            repetitions = REPETITIONS // (1 + settings // 10)  # fewer where there are many pairs to test
            share = share_with_a_winner(draw((repetitions, settings, seeds)))
            shares.append(f"{share:.1%} among {settings}")
        print(f"{name}, {seeds} seeds: {', '.join(shares)}")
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
