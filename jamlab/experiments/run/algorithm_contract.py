"""`check_algorithm`: whether an algorithm keeps the promises that sweeps rely on."""

import pickle
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from jamlab.contracts import require, run_checks
from jamlab.experiments.run.algorithm_factory import build_trainee
from jamlab.experiments.run.scores import score_point
from jamlab.experiments.spec.experiment import ExperimentSource, load_experiment
from jamlab.experiments.spec.overrides import Overrides
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.trial import TrialSpec

STEPS_PAST_WARMUP = 200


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
            checks += [contract.check_step_count, contract.check_seed, contract.check_resuming]
        return run_checks(spec.algorithm["id"], checks)


class _Contract:
    def __init__(self, spec: TrialSpec, stack: ExitStack) -> None:
        self.spec, self.stack = spec, stack
        warmup = spec.algorithm.get("warmup")
        self.end = min(spec.steps, spec.steps if warmup is None else warmup + STEPS_PAST_WARMUP, 20_000 + (warmup or 0))
        self.middle = (self.end + (warmup or 0)) // 2
        self.unbroken = self.build()

    def build(self) -> Any:
        trainee = build_trainee(self.spec, gpus=0)
        self.stack.callback(trainee.stop)
        return trainee

    @cached_property
    def run(self) -> dict[str, Any]:
        """The unbroken run's policy at the start, the middle and the end, and its state in the middle."""
        from ray import cloudpickle

        seen: dict[str, Any] = {"start": _weights(self.unbroken)}
        self.unbroken.train_until(self.middle)
        seen |= {"middle": _weights(self.unbroken), "steps": self.unbroken.env_steps}
        seen["state"] = cloudpickle.dumps(self.unbroken.get_state())
        self.unbroken.train_until(self.end)
        return seen | {"end": _weights(self.unbroken)}

    @cached_property
    def restored(self) -> Any:
        trainee = self.build()
        trainee.resume(pickle.loads(self.run["state"]))
        return trainee

    def check_learning(self) -> None:
        """Training makes updates, and they change the policy."""
        changed = self.run["end"] != self.run["start"]
        require(self.unbroken.updates > 0, f"it counts no update in {self.end:,} steps")
        require(changed, f"the policy is as it began after {self.end:,} steps")

    def check_saved_policy(self) -> None:
        """The policy scores the same after it is saved and loaded."""
        from jamlab.algorithms import load_policy

        _, policy = self.run, self.unbroken.export_policy()
        with tempfile.TemporaryDirectory() as folder:
            policy.save(path := Path(folder) / "policy.npz")
            loaded = load_policy(path, trusted=True)
        before, after = (score_point(self.spec, each, final=False)["return"] for each in (policy, loaded))
        require(before == after, f"it scored {before:g}, then {after:g}")

    def check_state(self) -> None:
        """A checkpoint brings back the step count."""
        require(self.restored.env_steps == self.run["steps"], f"{self.run['steps']} became {self.restored.env_steps}")

    def check_step_count(self) -> None:
        """It takes as many steps as it is asked for."""
        require(self.run["steps"] == self.middle, f"asked for {self.middle}, it counts {self.run['steps']}")

    def check_seed(self) -> None:
        """The same seed gives the same policy."""
        again = self.build()
        again.train_until(self.middle)
        require(_weights(again) == self.run["middle"], "two runs differ; draw only from seeded generators")

    def check_resuming(self) -> None:
        """A resumed run equals an unbroken one."""
        self.restored.train_until(self.end)
        require(_weights(self.restored) == self.run["end"], "they differ; keep all that changes in `snapshot()`")


def _weights(trainee: Any) -> dict[str, bytes]:
    return {name: array.tobytes() for name, array in trainee.export_policy().arrays().items()}
