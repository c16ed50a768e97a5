"""Times jamlab and its peers in one run: each in its own process, taking turns.

A benchmark module has a list `ROWS`. A side is a module-level function that sets up and returns one
round of work. The round returns how much work it did, or (work, seconds) if it times itself, or such a pair
for each of several measures, by name.
"""

import logging
import multiprocessing
import os
import statistics
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil

Timed = tuple[float, float]
Round = Callable[[], float | Timed | Mapping[str, Timed]]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Side:
    name: str
    prepare: Callable[..., Round]
    arguments: tuple[Any, ...] = ()
    target: float | Mapping[str, float] | None = None  # for a peer: how many times its rate jamlab should reach
    cores: int | None = None  # by default the row's


@dataclass(frozen=True)
class Row:
    work: str
    unit: str  # what a round counts, such as "updates"
    ours: Side
    peers: Sequence[Side] = ()
    rounds: int = 5
    warm_up: bool = True  # one untimed round first
    cores: int = 1


def run(row: Row) -> None:
    sides = [row.ours, *row.peers]
    workers: list[_Worker] = []
    try:
        for side in sides:
            workers.append(_Worker(side, side.cores or row.cores))
            if row.warm_up:
                workers[-1].rates()
        rounds = [[worker.rates() for worker in workers] for _ in range(row.rounds)]
    finally:
        for worker in workers:
            worker.close()
    for measure in rounds[0][0]:
        print(f"\n{row.work}{measure and ', '}{measure}")
        ours, *peers = ([each[measure] for each in side] for side in zip(*rounds, strict=True))
        for side, worker, rates in zip(sides, workers, [ours, *peers], strict=True):
            rate = statistics.median(rates)
            speed = f"{rate:,.0f} {row.unit}/s" if rate >= 100 else f"{rate:.3g} {row.unit}/s ({1 / rate:.3g} s each)"
            line = f"  {side.name:46}{speed:>40}{worker.peak_bytes / 1e6:7.0f} MB"
            if side is not row.ours:
                ratios = [mine / theirs for mine, theirs in zip(ours, rates, strict=True)]
                ratio = statistics.median(ratios)
                line += f"  ratio {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
                if target := side.target.get(measure) if isinstance(side.target, Mapping) else side.target:
                    line += f"  target {target:g}: {'met' if ratio >= target else 'MISSED'}"
            print(line, flush=True)


class _Worker:
    """Peak memory is sampled: the proportional set size of the process and all it started, Ray included."""

    def __init__(self, side: Side, cores: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        if cores == 1:
            os.environ.update(ONE_THREAD)
        self._process = context.Process(target=_serve, args=(side, cores, theirs))
        self._process.start()
        for name in ONE_THREAD:
            os.environ.pop(name, None)
        theirs.close()
        self.peak_bytes = 0
        self._pipe.recv()

    def rates(self) -> dict[str, float]:
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(done,))
        watcher.start()
        try:
            self._pipe.send(True)
            return self._pipe.recv()
        finally:
            done.set()
            watcher.join()

    def _watch(self, done: threading.Event) -> None:
        pause, finished = 0.1, False
        while not finished:
            finished, pause, total = done.wait(pause), min(2 * pause, 2.0), 0
            try:
                root = psutil.Process(self._process.pid)
                for process in [root, *root.children(recursive=True)]:
                    total += process.memory_full_info().pss
            except psutil.Error:  # a process ended while it was read
                continue
            self.peak_bytes = max(self.peak_bytes, total)

    def close(self) -> None:
        self._pipe.close()
        self._process.join()


def _serve(side: Side, cores: int, pipe: Connection) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
    import jamlab  # noqa: F401  (turns off Ray's and MLflow's reporting, for peers too)

    logging.disable(logging.WARNING)  # stock RLlib's notices would break up the table
    one_round = side.prepare(*side.arguments)
    pipe.send(True)
    try:
        while pipe.recv():
            started = time.perf_counter()
            done = one_round()
            if not isinstance(done, Mapping):
                done = {"": done if isinstance(done, tuple) else (done, time.perf_counter() - started)}
            pipe.send({measure: work / seconds for measure, (work, seconds) in done.items()})
    except EOFError:
        pass
