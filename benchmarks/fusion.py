"""Fusion: effective draws a second, command to answer, and growth with trials and levels.

Each side prepares its work and returns a function that does one round of it. The peer is `fusion_pymc`.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, Side

PEER_SCRIPT = Path(__file__).with_name("fusion_pymc.py")
FIXED_BOUNDS = {"floor": 0, "ceiling": 1}  # as in the peer: a prior with a lump at 0 or 1 does not suit its sampler


def effective_draws(inflection, log_steepness):
    """ArviZ's bulk figure for the reference curve's worse parameter: one measure for both sides, and not timed."""
    from arviz_stats.base import array_stats

    return min(float(array_stats.ess(draws, method="bulk")) for draws in (inflection, log_steepness))


def check_same_posterior(theirs, ours):
    """A comparison of speed means nothing unless both sides sample one posterior."""
    deciles = [0.1, 0.9]
    if not np.allclose(np.quantile(theirs, deciles), np.quantile(ours, deciles), atol=0.2 * ours.std()):
        raise AssertionError("the peer samples another posterior; bring fusion_pymc.py up to date")


def jamlab_draws(design):
    """Through `fuse`, so reading, diagnostics and the two comparison fits all count against jamlab."""
    from jamlab.fusion import fuse, generate

    table = generate(design)
    seeds = itertools.count()

    def one_round():
        started = time.perf_counter()
        curves = fuse(table, seed=next(seeds), draws=10_000, **FIXED_BOUNDS).curves
        seconds = time.perf_counter() - started
        return effective_draws(curves.inflection, np.log(-curves.beta)), seconds

    return one_round


def nutpie_draws(design):
    """Compiled beforehand, and given jamlab's own anchor levels."""
    from benchmarks import fusion_pymc
    from jamlab.fusion import fuse, generate
    from jamlab.fusion.methods.robust_model import OffsetModel, Scale
    from jamlab.fusion.sampling.densities import ANCHOR

    table = generate(design)
    seeds = itertools.count()
    ours = fuse(table, **FIXED_BOUNDS)
    target = OffsetModel(ours.stages, Scale.of(ours.stages, "auto"), ours.settings).target
    compiled = fusion_pymc.compile_model(table, target.table[:, ANCHOR])

    def one_round():
        started = time.perf_counter()
        posterior = fusion_pymc.sample(compiled, next(seeds), draws=10_000).posterior
        seconds = time.perf_counter() - started
        inflection, log_steepness = (posterior[name].values[..., 0] for name in ("inflection", "log_steepness"))
        check_same_posterior(inflection[:, :2500], ours.curves.inflection)
        check_same_posterior(log_steepness[:, :2500], np.log(-10 * ours.curves.beta))  # per span of 10 dB
        return effective_draws(inflection, log_steepness), seconds

    return one_round


def command(arguments, until):
    """A fresh process on the shipped example, timed until it prints `until`, or else until it exits."""
    from jamlab.fusion import EXAMPLE

    folder = tempfile.TemporaryDirectory()

    def one_round():
        started = time.perf_counter()
        answered = None
        line = [sys.executable, *map(str, arguments), str(EXAMPLE)]
        with subprocess.Popen(line, cwd=folder.name, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            for text in process.stdout:
                if until and not answered and until.encode() in text:
                    answered = time.perf_counter()
        if process.returncode or (until and not answered):
            raise RuntimeError(f"{' '.join(line)} gave no answer")
        return 1, (answered or time.perf_counter()) - started

    return one_round


def sized(levels, trials, single_rows=False):
    """`fuse` on a file of three stages, each with so many levels and trials a level."""
    from jamlab.fusion import fuse, generate

    sweep = {"start": 0, "stop": 10, "count": levels}
    stages = [
        {"name": name, "inflection": inflection, "steepness": 1, "levels": sweep, "trials": trials}
        for name, inflection in (("MS", 4), ("HWIL", 6), ("FT", 7))
    ]
    table = generate({"stages": stages})
    if single_rows:
        table = table.loc[table.index.repeat(table.trials)]
        succeeded = table.groupby(level=0).cumcount() < table.successes
        table = table.assign(success=succeeded.astype(int))
        table = table[["stage", "sir", "success"]]
    folder = tempfile.TemporaryDirectory()
    table.to_csv(Path(folder.name) / "results.csv", index=False)

    def one_round():
        fuse(Path(folder.name) / "results.csv", ray=False).to_dict()
        return 1

    return one_round


FUSE = ("-m", "jamlab", "fuse")
ROWS = [
    *(
        Row(
            f"Fusion, {work}",
            "effective draws",
            Side("jamlab.fusion.fuse", jamlab_draws, (design,)),
            [Side("nutpie, same parameterisation", nutpie_draws, (design,), target=2)],
        )
        for work, design in (
            ("one stage of 101 levels", "single-stage"),
            ("the robust model on example 2", "example-2"),
        )
    ),
    *(
        Row(
            f"Fusion, {work}",
            "commands",
            Side("jamlab fuse", command, (FUSE, until)),
            [Side("a PyMC and nutpie script, caches warm", command, ([PEER_SCRIPT], peer_until), target=target)],
            rounds=3,
            cores=2,
        )
        for work, until, peer_until, target in (
            ("command to printed answer", "Diagnostics", "r_hat", 4),
            ("command to exit; only jamlab also writes a report and an MLflow run", None, None, None),
        )
    ),
    Row(
        "Fusion, growth: each ratio is that input's time over the first's",
        "fusions",
        Side("3 stages, 100 levels, 30 trials a level", sized, (100, 30)),
        [
            Side("a million times the trials", sized, (100, 30_000_000)),
            Side("10 times the levels", sized, (1000, 30)),
            Side("a million rows of single trials", sized, (100, 3334, True)),
        ],
        rounds=3,
    ),
]
