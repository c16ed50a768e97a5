"""The driver's side of the work: handing jobs to Tune, storing what comes back, and replacing dead workers."""

import shutil
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import ray
from ray.tune.search import Searcher

from jamlab.errors import RunError
from jamlab.experiments.run.checkpoint_transfer import CHUNK_BYTES, ChunkWriter, Parcel, pieces
from jamlab.experiments.run.monitor import Monitor
from jamlab.experiments.run.printed_output import take_output
from jamlab.experiments.run.provenance import Provenance
from jamlab.experiments.run.time_limit import GRACE_SECONDS, time_is_up
from jamlab.experiments.run.worker import Assignment, Delivery, due, output_path
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.stored_defaults import upgraded
from jamlab.experiments.store.repair import discard_state
from jamlab.experiments.store.trial_folder import ENDED, FAILED, STATE, STOPPED, TrialFolder
from jamlab.files import replacing
from jamlab.runtime.hosts import call_on, live_nodes
from jamlab.runtime.ray_session import is_private

MOST_DEATHS = 4  # of a trial's worker, with no checkpoint between them
LAST_WORDS_SECONDS = 10


@dataclass(eq=False)
class Job:
    """Trials that one worker runs, one after the other."""

    folders: list[TrialFolder]
    name: str = ""
    rung: float = 0.0  # the last one that all of them have reached
    furthest: Counter[int] = field(default_factory=Counter)  # by trial: the step of its last checkpoint
    deaths: Counter[int] = field(default_factory=Counter)  # by trial: of its workers, since that checkpoint


class JobSource(Protocol):
    def jobs(self) -> Iterator[Job | None]:
        """None asks to wait until a running job has ended."""

    def ended(self, job: Job) -> None: ...


@dataclass
class _Attempt:
    job: Job
    id: str
    parcel: Parcel
    heard: float = 0.0  # when it started, or last delivered
    spent: Counter[int] = field(default_factory=Counter)  # milliseconds, by trial
    started: bool = False
    again: bool = False


class Dispatcher(Searcher):
    """Tune's source of work, and the one writer of the trials' folders. A state is read only when its job goes out."""

    def __init__(self, source: JobSource, rungs: list[float], resolver: Resolver, monitor: Monitor) -> None:
        super().__init__()
        self._source, self._fresh, self._rungs, self._monitor = source, source.jobs(), rungs, monitor
        self._provenance, self._time_limit = Provenance(resolver), resolver.experiment.time_limit
        self._repeats: deque[Job] = deque()
        self._attempts: dict[str, _Attempt] = {}

    def suggest(self, trial_id: str) -> Any:
        try:
            job = self._repeats.popleft() if self._repeats else next(self._fresh)
        except StopIteration:
            return None if self._attempts else Searcher.FINISHED  # a running job may have to go out again
        if job is None:
            return None
        job_id = uuid.uuid4().hex
        parcel = Parcel((job_id, [self._assignment(folder) for folder in job.folders]))
        self._attempts[trial_id] = _Attempt(job, job_id, parcel, time.monotonic())
        return {"job": parcel}

    def _assignment(self, folder: TrialFolder) -> Assignment:
        spec, record, state = upgraded(folder.spec()), folder.record(), None
        if record["status"] not in ENDED and (folder.path / STATE).exists():
            with (folder.path / STATE).open("rb") as stream:
                shutil.copyfileobj(stream, writer := ChunkWriter(), CHUNK_BYTES)
            state = writer.chunks()
        return Assignment(spec, record, state, self._provenance.of(spec))

    def started(self, trial_id: str) -> None:
        attempt = self._attempts[trial_id]
        attempt.heard, attempt.started = time.monotonic(), True
        for folder in attempt.job.folders:
            self._monitor.watch(folder)

    def is_busy(self) -> bool:
        return any(attempt.started for attempt in self._attempts.values())

    def received(self, trial_id: str, result: dict[str, Any]) -> None:
        attempt = self._attempts[trial_id]
        attempt.parcel.take()
        job, delivery = attempt.job, result["delivery"].take()
        if delivery:
            attempt.spent[delivery.index] += round(1000 * (time.monotonic() - attempt.heard))
            attempt.again = self._store(job, delivery)
        attempt.heard, job.rung = time.monotonic(), result.get("rung", job.rung)
        if result["done"]:
            if not attempt.again and job.rung < 1:
                for folder in job.folders:
                    folder.end_early(STOPPED, rung=job.rung)
            self._close(trial_id)

    def _store(self, job: Job, delivery: Delivery) -> bool:
        """Returns whether the job must go out again."""
        folder = job.folders[delivery.index]
        if delivery.update is None:
            discard_state(folder, str(delivery.damage))
            return True
        if delivery.state:
            try:
                with replacing(folder.path / STATE) as stream:
                    stream.writelines(pieces(delivery.state))
            except ray.exceptions.ObjectLostError:  # its worker has died since, which Tune is about to report
                return True
            except ray.exceptions.RayError as error:
                raise RunError(f"{folder.path}: its state did not arrive through Ray: {error}") from None
        folder.store(delivery.update)
        if delivery.update.record["env_steps"] > job.furthest[delivery.index]:
            job.furthest[delivery.index], job.deaths[delivery.index] = delivery.update.record["env_steps"], 0
        return False

    def died(self, trial_id: str) -> None:
        """Blame the trial that was being trained. The others of its job go on."""
        if not (attempt := self._attempts.get(trial_id)):
            return
        attempt.parcel.take()
        job = attempt.job
        steps, records = job.folders[0].spec().steps, [folder.record() for folder in job.folders]
        waiting = (index for rung in self._rungs for index, each in enumerate(records) if due(each, steps, rung))
        index = next(waiting, 0)
        folder, silence = job.folders[index], time.monotonic() - attempt.heard
        folder.log(_last_words(attempt.id))
        job.deaths[index] += 1
        if self._time_limit and attempt.spent[index] / 1000 + silence >= self._time_limit + GRACE_SECONDS:
            folder.end_early(FAILED, error=time_is_up(self._time_limit))
        elif job.deaths[index] >= MOST_DEATHS:
            folder.end_early(FAILED, error=f"its worker died {MOST_DEATHS} times: a crash, or too little memory")
        attempt.again = any(each.record()["status"] not in ENDED for each in job.folders)
        self.started(trial_id)
        self._close(trial_id)

    def _close(self, trial_id: str) -> None:
        attempt = self._attempts.pop(trial_id)
        if attempt.again:
            self._repeats.append(attempt.job)
        else:
            self._source.ended(attempt.job)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Tune says this before it hands over the last result, so `received` does the work."""

    def save(self, checkpoint_path: str) -> None:
        """The store is the checkpoint."""


def _last_words(job_id: str) -> bytes:
    """What a job printed before its worker died, from whichever host that was on, if it lives."""
    if is_private():
        return take_output(output_path(job_id))
    answers, found = list(call_on(live_nodes(), take_output, output_path(job_id)).values()), b""
    for answer in ray.wait(answers, num_returns=len(answers), timeout=LAST_WORDS_SECONDS)[0]:
        with suppress(ray.exceptions.RayError):
            found += ray.get(answer)
    return found
