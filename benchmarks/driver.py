"""`python -m benchmarks.driver`: what a sweep's driver spends on 64 workers. It takes 2 minutes and 6 GB of memory.

Ray, Tune, the store and MLflow are real. Each worker is a process of its own that sleeps in place of training, and then
delivers the checkpoint of a real trial, with one more point on its curve.
"""

import json
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jamlab import experiments
from jamlab.experiments.run import tuner
from jamlab.experiments.run.checkpoint_transfer import ChunkWriter, Parcel
from jamlab.experiments.run.jobs import Dispatcher
from jamlab.experiments.run.worker import Assignment, Briefing, Delivery, Result, Rung, TrialWorker
from jamlab.experiments.store.trial_folder import FINISHED, RECORD, RUN_ID, RUNNING, STATE, Update
from jamlab.runtime.ray_session import environment, start_ray

WORKERS = 64
PHASE_SECONDS = 16
SETTLING_SECONDS = 5
EXPERIMENT = {"env": {"id": "jamlab/ModeDecision-v0", "noise": 0.75}, "algorithm": {"id": "sac-adper"}}
SHORT = 5_000  # steps
LONG = 100_000
# After an idle one: the steps behind a checkpoint, and the least seconds between one worker's checkpoints
PHASES = [(SHORT, 2.0), (LONG, 8.0), (SHORT, 0.0)]


def real_checkpoint(steps: int, out: Path) -> Path:
    """Of two layers of 128. Its size is set by the networks and the replay buffer, so most updates are skipped."""
    settings = {"algorithm.hidden": [128, 128], "algorithm.warmup": steps - 300, "algorithm.buffer_size": LONG}
    return Path(experiments.train(EXPERIMENT, settings | {"steps": steps}, out=out, progress=False)["checkpoint"])


def sleep_until(moment: float) -> None:
    """Sleep until a time of `time.time()`, if that is still to come."""
    time.sleep(max(moment - time.time(), 0))


class SimulatedWorker(TrialWorker):
    """It delivers copies of real checkpoints, by the clock."""

    signal: Path  # appears when all have started
    sources: dict[int, Path]

    def setup(self, config: dict[str, Parcel], briefing: Briefing) -> None:
        """It does not import Torch, for which 64 workers that are not forked would need 20 GB."""
        self._briefing = briefing
        self.reset_config(config)

    def _work(self, assignments: list[Assignment], rungs: list[Rung]) -> Iterator[tuple[Delivery, Result]]:
        record = json.loads((self.sources[SHORT] / RECORD).read_text())
        del record["format"]
        stagger = assignments[0].spec.seed / WORKERS  # the share of a pause by which this worker starts late

        def checkpoint(steps: int, status: str = RUNNING) -> Delivery:
            record["env_steps"] += 1
            record["curve"].append(record["curve"][-1] | {"step": record["env_steps"]})
            writer = ChunkWriter()
            writer.write((self.sources[steps] / STATE).read_bytes())
            files = {"policy.npz": (self.sources[steps] / "policy.npz").read_bytes()}
            return Delivery(0, Update(record | {"status": status}, files), writer.chunks())

        yield checkpoint(SHORT), {}
        while not self.signal.exists():
            time.sleep(0.5)
        start = self.signal.stat().st_mtime + SETTLING_SECONDS
        for phase, (steps, pause) in enumerate(PHASES, 1):
            due = start + phase * PHASE_SECONDS + stagger * pause
            end = start + (phase + 1) * PHASE_SECONDS
            while (due := max(due, time.time())) < end:  # a late checkpoint is not made up for
                sleep_until(due)
                yield checkpoint(steps), {}
                due += pause
        yield checkpoint(SHORT, FINISHED), {"rung": 1.0, "done": True}


def main(folder: Path) -> None:
    """Run the simulated sweep in `folder`, and print what each phase cost the driver."""
    with environment(RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0"):
        start_ray(cpus=WORKERS)
    sources = {steps: real_checkpoint(steps, folder / "real") for steps in (SHORT, LONG)}
    store = Dispatcher._store
    store_seconds = []  # of each checkpoint
    marks = []  # between the phases, and so far: CPU seconds, checkpoints stored, and seconds spent in storing them

    def timed_store(*arguments: Any) -> bool:
        started = time.perf_counter()
        again = store(*arguments)
        store_seconds.append(time.perf_counter() - started)
        return again

    def mark_phases() -> None:
        while len(list(folder.glob(f"*/trials/*/{RUN_ID}"))) < WORKERS:  # all have started, and MLflow knows them
            time.sleep(0.5)
        SimulatedWorker.signal.touch()
        start = time.time() + SETTLING_SECONDS
        for phase in range(len(PHASES) + 2):
            sleep_until(start + phase * PHASE_SECONDS)
            marks.append((time.process_time(), len(store_seconds), sum(store_seconds)))

    SimulatedWorker.signal = folder / "start"
    SimulatedWorker.sources = sources
    tuner.TrialWorker = SimulatedWorker
    Dispatcher._store = timed_store
    watch = threading.Thread(target=mark_phases, daemon=True)
    watch.start()
    sweep = {"seeds": WORKERS, "steps": 10**6}
    trials = experiments.sweep(EXPERIMENT, sweep, out=folder, progress=False)["trials"]
    assert {trial["status"] for trial in trials} == {FINISHED}
    watch.join()

    (idle_seconds, _, _), *busy = np.diff(marks, axis=0).tolist()
    print(f"{WORKERS} workers, no checkpoints: the driver takes {idle_seconds / PHASE_SECONDS:.0%} of a core")
    for (steps, pause), (seconds, count, writing) in zip(PHASES, busy, strict=True):
        size = sum((sources[steps] / name).stat().st_size for name in (STATE, RECORD, "policy.npz"))
        print(
            f"{size / 1e6:.1f} MB, {pause:g} s apart: {count / PHASE_SECONDS:.1f} stored a second, "
            f"{seconds / PHASE_SECONDS:.0%} of a core; each {1000 * seconds / count:.1f} ms of CPU, "
            f"and {1000 * writing / count:.1f} ms to write"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
