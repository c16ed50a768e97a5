"""Training one trial: score, checkpoint, and carry on from the last checkpoint. It writes nothing to the store.

Training stops at each multiple of `score_every`, where the policy is scored for the curve, and a checkpoint is made if
the last is old enough. An environment that shares one simulator cannot be scored in the middle of a training episode,
so its points wait until the simulator is free, in the checkpoint if need be.

Where `from_step` changes a setting, a new algorithm is built and given the old one's state, as if it were resumed.
"""

import errno
import functools
import itertools
import pickle
import platform
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import threadpoolctl

from jamlab.algorithms.catalog import ALGORITHMS
from jamlab.algorithms.policies import POLICY_FILE, StoredPolicy
from jamlab.envs import Policy
from jamlab.envs.shared_simulator import Turns
from jamlab.errors import InputError, RunError
from jamlab.experiments.run.algorithm_factory import Trainee, build_trainee
from jamlab.experiments.run.code_transfer import on_the_driver, on_this_host
from jamlab.experiments.run.provenance import package_versions
from jamlab.experiments.run.scores import check_wrappers, final_entries, score_point, sharing_in
from jamlab.experiments.run.termination import heeding_termination
from jamlab.experiments.run.time_limit import TimeIsUp, TimeLimit
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.spec.user_modules import imports_of
from jamlab.experiments.statistics import steps_to_converge
from jamlab.experiments.store.trial_folder import ERROR, FAILED, FINISHED, RUNNING, Update, made_with
from jamlab.files import slug

CHECKPOINT_SECONDS = 2.0  # the least between two checkpoints, unless the experiment says
CHECKPOINT_SHARE = 0.03  # large states are saved less often, so that saving takes about this share of the time
STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


@dataclass
class _Point:
    """A point of the curve that waits for its score."""

    step: int
    updates: int
    curves: dict[str, float]
    policy: Policy


@dataclass
class Trial:
    """One training run, and its `record` so far.

    `made_with` names the code that runs now. `save_state` is given each checkpoint's state, just before its update.
    `learned` is a pickle of what a trial with `start_from` begins with.
    """

    spec: TrialSpec
    record: dict[str, Any]
    made_with: dict[str, Any]
    save_state: Callable[[dict[str, Any]], None]
    limit: TimeLimit
    gpus_per_trial: float = 0
    checkpoint_seconds: float | None = None
    learned: bytes | None = None
    cpus_per_trial: int = 1

    def run(self, state: dict[str, Any] | None, until: int | None = None) -> Iterator[Update]:
        """Train to step `until`, or to the end, with an update at each checkpoint.

        A failure is the last update. SIGTERM raises, and so does a storage fault, which would fail every trial.
        """
        self._state = state
        del state  # it can be large, and is not needed once it is restored
        updates = self._run(min(until, self.spec.steps) if until else self.spec.steps)
        while update := self._next(updates):
            yield update
            if update.record["status"] == FAILED:
                return

    def _next(self, updates: Iterator[Update]) -> Update | None:
        """The limits hold while the trial works, and not while the caller stores an update."""
        with heeding_termination():
            try:
                with _thread_pools().limit(limits=self.cpus_per_trial), self.limit.running():
                    return next(updates, None)
            except (Exception, SystemExit, TimeIsUp) as error:
                if isinstance(error, OSError) and error.errno in STORAGE_ERRORS:
                    raise
                return self.fail(error)

    def fail(self, error: BaseException) -> Update:
        """Record a failure. Its update brings the traceback as a file."""
        message = str(error)
        if not isinstance(error, RunError | InputError | TimeIsUp):  # these explain themselves
            message = f"{type(error).__name__}: {message}"
        self.record |= {"status": FAILED, "error": message}
        trace = "".join(traceback.format_exception(error))
        return Update(self.record, {ERROR: trace.encode(errors="replace")})

    def _run(self, until: int) -> Iterator[Update]:
        # MLflow drops a repeated point only if its time matches, so steps that are run again keep theirs.
        self._times = {row["step"]: row["time"] for row in self.record["curve"]}
        self._local = on_this_host(self.spec)  # to run; `spec` has the driver's paths, to be stored
        self._waiting: list[_Point] = []
        self._scoring_seconds = 0.0
        self._turns = Turns(sharing_in(self._local))
        if not self._state:
            check_wrappers(self._local)
        with self._turns.taken():
            self._build(self._state["record"]["env_steps"] if self._state else 0)
            try:
                self._begin()
                yield from self._train(until)
                self._end_training()
                last = self._checkpoint()
            finally:
                self._trainee.stop()
                del self._trainee
        yield last

    def _build(self, step: int) -> None:
        spec = self._local.at(step)
        self._trainee: Trainee = build_trainee(spec, self.gpus_per_trial, self.cpus_per_trial)
        self._built_with = spec.algorithm
        keep_private = getattr(self._trainee, "keep_private", None)  # only the deep algorithms have it
        if keep_private and spec.algorithm["id"] in ALGORITHMS:  # a user's own config may bring callbacks
            keep_private()

    def _follow_changes(self) -> None:
        """Go on under the settings of the present step."""
        step = self._trainee.env_steps
        if self._local.at(step).algorithm == self._built_with:
            return
        state = self._trainee.get_state()
        self._trainee.stop()
        self._build(step)
        self._trainee.resume(state)

    def _begin(self) -> None:
        """Restore the state if there is one, or else score the untrained policy."""
        state = self._state
        self._state = None
        if state:
            self._trainee.resume(state["trainee"])
            self.record = state["record"]
            self._waiting = [_Point(**point) for point in state.get("waiting", ())]
            self._score_waiting()
            history = made_with(self.record)
        else:
            if self.spec.start_from:
                assert self.learned
                self._trainee.start_from(pickle.loads(self.learned))
            self.record |= {"curve": [], "train_seconds": 0.0}
            history = []
        has_steps_left = self._trainee.env_steps < self.spec.steps
        if has_steps_left:
            if not history or history[-1] != self.made_with:
                history.append(self.made_with)
            self.record |= {"host": platform.node(), "versions": package_versions(), "made_with": history}
        self.record |= {"status": RUNNING, "error": None}
        if not state:
            self._add_point({}, final=False)
        elif has_steps_left:
            self._reopen()

    def _reopen(self) -> None:
        """Leave the record as this trial would have it here, if the state is that of a shorter one."""
        every = self.spec.score_every
        curve = self.record["curve"]
        final_scores = self.record["scores"]
        # The shorter trial's last point is dropped, unless it is one at which this trial scores too.
        regular = []
        for before, row in itertools.pairwise(curve):
            if row["step"] // every > before["step"] // every or str(row["step"]) in self.spec.from_step:
                regular.append(row)
        self.record["curve"] = [curve[0], *regular]
        if final_scores and regular and regular[-1] is curve[-1]:  # it was scored as a final policy is
            others = {name: value for name, value in curve[-1].items() if name not in final_scores}
            self.record["curve"][-1] = others | score_point(self._local, self._trainee.export_policy(), final=False)
        self.record["scores"] = {}
        self.record.pop("behaviour", None)

    def _train(self, until: int) -> Iterator[Update]:
        saved_at = time.monotonic()
        saving_seconds = 0.0  # of the last checkpoint, with the caller's storing of it
        while self._trainee.env_steps < until:
            now = time.monotonic()
            if now >= saved_at + self._checkpoint_interval(saving_seconds):
                yield self._checkpoint()
                saved_at = time.monotonic()
                saving_seconds = saved_at - now
            self._train_to_next_point()

    def _checkpoint_interval(self, saving_seconds: float) -> float:
        if self.checkpoint_seconds is not None:
            return self.checkpoint_seconds
        return max(CHECKPOINT_SECONDS, saving_seconds / CHECKPOINT_SHARE)

    def _train_to_next_point(self) -> None:
        every = self.spec.score_every
        self._follow_changes()
        step = self._trainee.env_steps
        changes = [int(since) for since in self.spec.from_step if int(since) > step]
        next_point = min([(step // every + 1) * every, *changes])
        self._scoring_seconds = 0.0  # points that wait are scored in the midst of training
        started = time.monotonic()
        curves = self._trainee.train_until(min(next_point, self.spec.steps))
        self.record["train_seconds"] += time.monotonic() - started - self._scoring_seconds
        self._add_point(curves, final=self._trainee.env_steps >= self.spec.steps)

    def _add_point(self, curves: dict[str, float], final: bool) -> None:
        trainee = self._trainee
        point = _Point(trainee.env_steps, trainee.updates, curves, trainee.export_policy())
        loss_way = getattr(trainee, "loss_way", None)  # only the deep algorithms have one
        if loss_way:
            self.record["loss_way"] = loss_way
        if final:
            self._score_final(point)
        else:
            self._waiting.append(point)
            self._turns.when_free(self._score_waiting)
        self.record |= {"env_steps": point.step, "updates": point.updates}

    def _score_final(self, point: _Point) -> None:
        self._end_training()
        scores = self._score(point, final=True)
        steps = [row["step"] for row in self.record["curve"]]
        returns = [row["return"] for row in self.record["curve"]]
        converged = {"steps_to_converge": steps_to_converge(steps, returns)}
        self.record |= final_entries(self._local, point.policy, scores | converged)

    def _end_training(self) -> None:
        self._turns.end()
        self._score_waiting()

    def _score_waiting(self) -> None:
        started = time.monotonic()
        while self._waiting:
            self._score(self._waiting[0], final=False)
            del self._waiting[0]
        self._scoring_seconds += time.monotonic() - started

    def _score(self, point: _Point, final: bool) -> dict[str, Any]:
        """Add the point's row to the curve, and return its scores."""
        scores = score_point(self._local, point.policy, final)
        when = self._times.get(point.step, int(time.time() * 1000))
        row = {"step": point.step, "time": when, "updates": point.updates}
        self.record["curve"].append(row | scores | point.curves)
        return scores

    def _checkpoint(self) -> Update:
        """Save the state, and return the update that goes with it."""
        policy = self._trainee.export_policy()
        waiting = [vars(point) for point in self._waiting]
        self.save_state({"trainee": self._trainee.get_state(), "record": self.record, "waiting": waiting})
        files = policy_files(self.spec, policy, self._trainee.env_steps)
        if self._trainee.env_steps >= self.spec.steps:
            self.record["status"] = FINISHED
        return Update(self.record, files)


def policy_files(spec: TrialSpec, policy: StoredPolicy, env_steps: int) -> dict[str, bytes]:
    """A trial's policy file and its attachments, by name. It says enough for its environment to be built again."""
    imports = imports_of(spec.env["id"], spec.env.get("wrappers", ()))
    imports["modules"] = {name: on_the_driver(folder) for name, folder in imports["modules"].items()}
    about = {
        "env": spec.env,
        "algorithm": spec.algorithm,
        "seed": spec.seed,
        "trial": spec.key,
        "env_steps": env_steps,
        "imports": imports | {"code": spec.code},
    }
    if spec.score_episodes:
        about["score_episodes"] = spec.score_episodes
    files = {POLICY_FILE: policy.file_content(about)}
    for name, text in policy.attachments().items():
        files[slug(name)] = text.encode()
    return files


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    """A trial gets the threads that it asks for, so that its results do not depend on the machine's cores."""
    import torch  # noqa: F401  (the controller sees only the libraries that are loaded)

    return threadpoolctl.ThreadpoolController()
