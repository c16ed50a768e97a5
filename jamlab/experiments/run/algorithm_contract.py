"""`check_algorithm`: whether an algorithm keeps the promises that sweeps rely on.

One short run is trained without a break. The checks compare it with itself at other steps, with a run that is resumed
from its middle, and with a second run of the same seed. Each check's docstring is the promise that the user is shown.
"""

import pickle
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from jamlab.contracts import require, run_checks
from jamlab.experiments.run.algorithm_factory import Trainee, build_trainee
from jamlab.experiments.run.scores import score_point
from jamlab.experiments.spec.loading import ExperimentSource, load_experiment
from jamlab.experiments.spec.overrides import Overrides
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec

STEPS_PAST_WARMUP = 200
MOST_STEPS = 20_000  # for an algorithm that has no `warmup`

Weights = dict[str, bytes]


def check_algorithm(experiment: ExperimentSource, overrides: Overrides = None) -> list[str]:
    """Hold an experiment's algorithm to its contract, by training it briefly in this process. Nothing is stored.

    Args:
        experiment: A YAML path, a shipped name or a mapping. A varied key takes its first value.
        overrides: Dotted keys and their values.

    Returns:
        The promises that were checked.

    Raises:
        RunError: With every promise that is broken, and how.
    """
    from jamlab.algorithms.base import BenchAlgorithm

    resolver = Resolver(load_experiment(experiment, overrides))
    [spec] = resolver.trials(resolver.base_params(), resolver.experiment.seeds[:1])
    with ExitStack() as stack:
        contract = _Contract(spec, stack)
        checks = [contract.check_learning, contract.check_saved_policy, contract.check_state]
        if isinstance(contract.unbroken, BenchAlgorithm):  # RLlib's own state lacks the generators
            if contract.unbroken.takes_exact_steps:
                checks.append(contract.check_step_count)
            checks += [contract.check_seed, contract.check_resuming]
        return run_checks(spec.algorithm["id"], checks)


class _UnbrokenRun(NamedTuple):
    """The policy at three points of the run, and what else there was in the middle."""

    start: Weights
    middle: Weights
    end: Weights
    middle_steps: int
    middle_state: bytes


class _Contract:
    """The checks. A run is trained when a check first needs it, so that its error counts against that check."""

    def __init__(self, spec: TrialSpec, stack: ExitStack) -> None:
        self.spec = spec
        self.stack = stack
        warmup = spec.algorithm.get("warmup")
        if warmup is None:
            self.end = min(spec.steps, MOST_STEPS)
            self.middle = self.end // 2
        else:
            self.end = min(spec.steps, warmup + STEPS_PAST_WARMUP)
            self.middle = (warmup + self.end) // 2
        self.unbroken = self.build()

    def build(self) -> Trainee:
        trainee = build_trainee(self.spec, gpus=0)
        self.stack.callback(trainee.stop)
        return trainee

    @cached_property
    def run(self) -> _UnbrokenRun:
        from ray import cloudpickle

        start = _weights(self.unbroken)
        self.unbroken.train_until(self.middle)
        middle = _weights(self.unbroken)
        middle_steps = self.unbroken.env_steps
        middle_state = cloudpickle.dumps(self.unbroken.get_state())
        self.unbroken.train_until(self.end)
        return _UnbrokenRun(start, middle, _weights(self.unbroken), middle_steps, middle_state)

    @cached_property
    def restored(self) -> Trainee:
        trainee = self.build()
        trainee.resume(pickle.loads(self.run.middle_state))
        return trainee

    def check_learning(self) -> None:
        """Training makes updates, and they change the policy."""
        changed = self.run.end != self.run.start
        require(self.unbroken.updates > 0, f"it counts no update in {self.end:,} steps")
        require(changed, f"the policy is as it began after {self.end:,} steps")

    def check_saved_policy(self) -> None:
        """The policy scores the same after it is saved and loaded."""
        from jamlab.algorithms import load_policy

        _ = self.run  # trains it, if no check has yet
        policy = self.unbroken.export_policy()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "policy.npz"
            policy.save(path)
            loaded = load_policy(path, trusted=True)
        before = score_point(self.spec, policy, final=False)["return"]
        after = score_point(self.spec, loaded, final=False)["return"]
        require(before == after, f"it scored {before:g}, then {after:g}")

    def check_state(self) -> None:
        """A checkpoint brings back the step count."""
        restored_steps = self.restored.env_steps
        require(restored_steps == self.run.middle_steps, f"{self.run.middle_steps} became {restored_steps}")

    def check_step_count(self) -> None:
        """It takes as many steps as it is asked for."""
        require(self.run.middle_steps == self.middle, f"asked for {self.middle}, it counts {self.run.middle_steps}")

    def check_seed(self) -> None:
        """The same seed gives the same policy."""
        again = self.build()
        again.train_until(self.middle)
        require(_weights(again) == self.run.middle, "two runs differ; draw only from seeded generators")

    def check_resuming(self) -> None:
        """A resumed run equals an unbroken one."""
        self.restored.train_until(self.end)
        require(_weights(self.restored) == self.run.end, "they differ; keep all that changes in `snapshot()`")


def _weights(trainee: Trainee) -> Weights:
    return {name: array.tobytes() for name, array in trainee.export_policy().arrays().items()}
