"""What a sweep's driver spends on 64 workers. Ray, Tune, the store and MLflow are real; only the training is not.

Each worker is a process of its own that sleeps, and then delivers the checkpoint of a real trial with one more point.
"""

import itertools
import json
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Round, Row, Side
from jamlab import experiments
from jamlab.experiments.run import tuning
from jamlab.experiments.run.jobs import Dispatcher
from jamlab.experiments.run.parcels import ChunkWriter
from jamlab.experiments.run.worker import Assignment, Delivery, TrialWorker
from jamlab.experiments.store.trial_folder import FINISHED, RECORD, RUNNING, STATE, Update
from jamlab.runtime.ray_session import environment, start_ray

WORKERS, PHASE_SECONDS, SETTLING_SECONDS = 64, 20, 5
EXPERIMENT = {"env": {"id": "jamlab/ModeDecision-v0", "noise": 0.75}, "algorithm": {"id": "sac-adper"}}
# The steps behind a checkpoint, and the seconds between one worker's checkpoints
PHASES = [(5_000, 2.0), (100_000, 10.0)]


def real_checkpoint(steps: int, out: Path) -> Path:
    """Of two layers of 128. Its size is set by the networks and the replay buffer, so most updates are skipped."""
    settings = {"steps": steps, "algorithm.hidden": [128, 128], "algorithm.warmup": steps - 300}
    settings["algorithm.buffer_size"] = max(steps for steps, _ in PHASES)
    return Path(experiments.train(EXPERIMENT, settings, out=out, progress=False)["checkpoint"])


class SimulatedWorker(TrialWorker):
    folder = Path()  # the driver's notes, and the sign of each worker that is ready

    def _train(self, index: int, assignment: Assignment, until: int, limit: Any) -> Iterator[Delivery]:
        sources = [Path(path) for path in json.loads((self.folder / "sources.json").read_text())]
        record = json.loads((sources[0] / RECORD).read_text()) | {"status": RUNNING}
        steps, files = (
            itertools.count(record["env_steps"] + 1),
            {"policy.npz": (sources[0] / "policy.npz").read_bytes()},
        )
        del record["format"]

        def checkpoint(source: Path, status: str = RUNNING) -> Delivery:
            record["curve"].append(record["curve"][-1] | {"step": (step := next(steps))})
            assignment.record = record | {"status": status, "env_steps": step}
            (writer := ChunkWriter()).write((source / STATE).read_bytes())
            return Delivery(index, Update(assignment.record, files), writer.chunks())

        yield checkpoint(sources[0])
        (self.folder / f"ready-{assignment.spec.seed}").touch()
        while not (self.folder / "start").exists():
            time.sleep(0.5)
        start = (self.folder / "start").stat().st_mtime + SETTLING_SECONDS
        for phase, (source, (_, pause)) in enumerate(zip(sources, PHASES, strict=True), 1):  # phase 0 is idle
            for turn in range(int(PHASE_SECONDS / pause)):
                due = start + phase * PHASE_SECONDS + (turn + assignment.spec.seed / WORKERS) * pause
                time.sleep(max(due - time.time(), 0))
                yield checkpoint(source)
        time.sleep(max(start + (len(PHASES) + 1) * PHASE_SECONDS - time.time(), 0))
        yield checkpoint(sources[0], FINISHED)


def serve_workers() -> Round:
    scratch = tempfile.TemporaryDirectory()
    folder = Path(scratch.name)
    with environment(RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0"):
        start_ray(cpus=WORKERS)
    sources = [real_checkpoint(steps, folder / "real") for steps, _ in PHASES]
    (folder / "sources.json").write_text(json.dumps(list(map(str, sources))))
    tuning.TrialWorker = type("Simulated", (SimulatedWorker,), {"folder": folder})
    stored, store, marks = [], Dispatcher._store, []

    def timed_store(*arguments: Any) -> bool:
        started, again = time.perf_counter(), store(*arguments)
        stored.append(time.perf_counter() - started)
        return again

    def mark_phases() -> None:
        while len(list(folder.glob("ready-*"))) < WORKERS:
            time.sleep(0.5)
        (folder / "start").touch()
        start = time.time() + SETTLING_SECONDS
        for phase in range(len(PHASES) + 2):
            time.sleep(max(start + phase * PHASE_SECONDS - time.time(), 0))
            marks.append((time.process_time(), len(stored), sum(stored)))

    def one_round() -> tuple[float, float]:
        (watch := threading.Thread(target=mark_phases, daemon=True)).start()
        sweep = {"seeds": WORKERS, "steps": 10**6, "lockstep": False}
        trials = experiments.sweep(EXPERIMENT, sweep, out=scratch.name, progress=False)["trials"]
        assert {trial["status"] for trial in trials} == {FINISHED}
        watch.join()
        idle, *busy = ([b - a for a, b in zip(*pair, strict=True)] for pair in itertools.pairwise(marks))
        print(f"  (with no checkpoints the driver takes {idle[0] / PHASE_SECONDS:.0%} of a core)")
        for source, (_, pause), (seconds, count, writing) in zip(sources, PHASES, busy, strict=True):
            size = sum((source / name).stat().st_size for name in (STATE, RECORD, "policy.npz"))
            print(
                f"  ({size / 1e6:.1f} MB every {pause:g} s: {count} of {WORKERS * PHASE_SECONDS / pause:.0f} stored, "
                f"{seconds / PHASE_SECONDS:.0%} of a core, {1000 * (seconds - idle[0]) / count:.1f} ms of CPU each "
                f"above idle, {1000 * writing / count:.1f} ms each to write)"
            )
        return busy[0][1], busy[0][0]

    Dispatcher._store = timed_store
    return one_round


ROWS = [
    Row(
        f"The driver of {WORKERS} simulated workers, per second of its CPU",
        "checkpoints",
        Side("jamlab", serve_workers),
        rounds=1,
        warm_up=False,
        cores=2,
    )
]
