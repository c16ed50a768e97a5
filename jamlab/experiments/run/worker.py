"""What Tune runs on a worker. It gets its trials from the driver, hands everything back, and never sees the store."""

import faulthandler
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune

from jamlab.errors import DamagedFile
from jamlab.experiments.run.checkpoint_transfer import ChunkReader, Chunks, ChunkWriter, Parcel
from jamlab.experiments.run.printed_output import redirected, take_output
from jamlab.experiments.run.time_limit import TimeLimit
from jamlab.experiments.run.trial import Trial
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.spec.user_modules import unpack_registrations
from jamlab.experiments.statistics import iqm
from jamlab.experiments.store.trial_folder import ENDED, FAILED, STOPPED, Update, dump_state, load_state
from jamlab.garbage_collection import lasting
from jamlab.runtime import ray_internals

FAILED_SCORE = -1e30  # searches need a number, and only its rank matters


@dataclass
class Assignment:
    """One trial, as far as it has got."""

    spec: TrialSpec
    record: dict[str, Any]
    state: Chunks | None
    made_with: dict[str, Any]


@dataclass
class Delivery:
    """One checkpoint or ending of a job's trial number `index`, or the news that its state does not load."""

    index: int
    update: Update | None
    state: Chunks | None = None
    damage: str | None = None


def output_path(job_id: str) -> Path:
    """In Ray's own folder on this host, where the driver looks for it after a crash."""
    return ray_internals.logs_folder() / f"jamlab-{job_id}.log"


def due(record: dict[str, Any], steps: int, rung: float) -> bool:
    """Whether a trial has work to do for a rung. At the last, so has one that failed after its final step."""
    return record["status"] not in ENDED and (rung == 1 or record["env_steps"] < math.ceil(rung * steps))


def job_score(records: list[dict[str, Any]], steps: int, rung: float) -> float:
    if any(record["status"] == FAILED for record in records):
        return FAILED_SCORE
    until = math.ceil(rung * steps)
    reached = [next((row for row in each["curve"] if row["step"] >= until), each["curve"][-1]) for each in records]
    return float(iqm([FAILED_SCORE if row["return"] is None else row["return"] for row in reached]))


class TrialWorker(tune.Trainable):
    """One job: seeds of one setting, taken to each rung in turn.

    A `step` ends at the next checkpoint. Its result has a `rung` if all of the job's trials have now reached one.
    """

    def setup(self, config: dict[str, Any], shared: dict[str, Any] | None = None) -> None:
        with lasting():
            import jamlab.algorithms.base  # noqa: F401  (Torch and RLlib)
        faulthandler.enable(file=2)
        self._shared, self._registered = shared or {}, False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        job_id, assignments = new_config["job"].take()
        self._output_path = output_path(job_id)
        self._results = self._work(assignments)
        return True

    def step(self) -> dict[str, Any]:
        with redirected(self._output_path):
            delivery, result = next(self._results)
        output = take_output(self._output_path)
        if delivery and delivery.update:
            delivery.update.output = output
        return {"delivery": Parcel(delivery), "done": False, **result}

    def _work(self, assignments: list[Assignment]) -> Iterator[tuple[Delivery | None, dict[str, Any]]]:
        limits = [TimeLimit(self._shared["run_options"]["time_limit"], end_process=True) for _ in assignments]
        steps = assignments[0].spec.steps
        for rung in self._shared["rungs"]:
            last = None
            waiting = [index for index, each in enumerate(assignments) if due(each.record, steps, rung)]
            for index in waiting:
                for delivery in self._train(index, assignments[index], math.ceil(rung * steps), limits[index]):
                    if delivery.damage:  # the driver sets the state aside, and hands the job out again
                        yield delivery, {"done": True}
                    elif any(due(other.record, steps, rung) for other in assignments):
                        yield delivery, {}
                    else:
                        last = delivery
            records = [each.record for each in assignments]
            stopped_here = any(record["status"] == STOPPED and record["rung"] <= rung for record in records)
            score = {"score": job_score(records, steps, rung)} if rung < 1 else {}  # for the scheduler
            yield last, {"rung": rung, "done": rung == 1 or stopped_here, **score}

    def _train(self, index: int, assignment: Assignment, until: int, limit: TimeLimit) -> Iterator[Delivery]:
        unsent: list[Chunks] = []

        def save_state(state: dict[str, Any]) -> None:
            dump_state(state, writer := ChunkWriter())  # type: ignore[arg-type]
            unsent.append(writer.chunks())

        options = {name: value for name, value in self._shared["run_options"].items() if name != "time_limit"}
        trial = Trial(assignment.spec, assignment.record, assignment.made_with, save_state, limit, **options)
        try:
            self._register()
            state = assignment.state and io.BufferedReader(ChunkReader(assignment.state))
            for update in trial.run(load_state(state) if state else None, until):
                assignment.record, assignment.state = update.record, unsent[-1] if unsent else assignment.state
                yield Delivery(index, update, unsent.pop() if unsent else None)
        except DamagedFile as error:
            yield Delivery(index, None, damage=str(error))
        except Exception as error:
            assignment.record = (update := trial.fail(error)).record
            yield Delivery(index, update)

    def _register(self) -> None:
        """Not in `setup`, where an error in the user's module would look like a crash."""
        if not self._registered:
            unpack_registrations(self._shared["registrations"])
            self._registered = True
