"""What `evaluate`, `trials` and `compare` put to the test: a saved policy or a baseline, and its environment."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jamlab.algorithms.policies import POLICY_FILE, StoredPolicy, load_policy
from jamlab.envs import DEFAULT_ENV, evaluator_class, make_evaluator
from jamlab.envs.evaluator import Evaluator, space_shapes
from jamlab.envs.factory import without_mixture
from jamlab.envs.policy import Policy
from jamlab.errors import InputError
from jamlab.experiments.spec.environment import trained_env
from jamlab.experiments.spec.experiment import load_experiment
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.spec.user_modules import import_again
from jamlab.experiments.store.trial_folder import TrialFolder
from jamlab.files import user_path
from jamlab.settings import normal_key, unknown
from jamlab.simulation_file import Link

EnvSource = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class PolicyUnderTest:
    name: str
    env: dict[str, Any]  # where it was trained; for a baseline, where it is asked to play
    saved: StoredPolicy | None = None  # None: the baseline called `name`
    training_run: str | None = None

    @property
    def training_trial(self) -> str | None:
        return self.saved.about.get("trial") if self.saved else None

    @property
    def links(self) -> list[Link]:
        """To the run that trained it."""
        ids = {"training_run": self.training_run, "training_trial": self.training_trial}
        return [(kind, id_) for kind, id_ in ids.items() if id_]

    def bind(self, env: Mapping[str, Any]) -> tuple[Evaluator, Policy]:
        """The evaluator of `env`, and the policy that plays there."""
        evaluator = make_evaluator(*split_id(env, "env"))
        if self.saved is None:
            baselines = evaluator.baseline_policies() | evaluator.learning_baselines()
            if self.name not in baselines:
                raise InputError(f"{self.name}: no such checkpoint, and {unknown('baseline', self.name, baselines)}")
            return evaluator, baselines[self.name]
        if isinstance(seed := self.saved.about.get("seed"), int):
            evaluator.use_seed(seed)  # the episodes of the trial's own score
        trained_through, here = ([entry["id"] for entry in each.get("wrappers", ())] for each in (self.env, env))
        if missing := Counter(trained_through) - Counter(here):
            raise InputError(f"env.wrappers: {self.name} was trained through {next(iter(missing))}; keep that")
        if env["id"] == self.env["id"]:
            return evaluator, evaluator.adapt(self.saved, split_id(without_mixture(self.env), "env")[1])
        if evaluator_class(env["id"]) is not evaluator_class(self.env["id"]):
            raise InputError(f"{self.name} was trained on {self.env['id']} and cannot play {env['id']}")
        if space_shapes(*split_id(env, "env")) != space_shapes(*split_id(self.env, "env")):
            raise InputError(f"env: these settings change the observations or actions that {self.name} was trained on")
        return evaluator, self.saved

    def env_beside(self, other: Mapping[str, Any]) -> dict[str, Any]:
        """The world of `other`, seen and acted in as this policy was trained to."""
        own = evaluator_class(other["id"]).policy_options if other["id"] == self.env["id"] else ()
        if self.saved and self.env.get("wrappers") != other.get("wrappers"):
            own = (*own, "wrappers") if _keeps_task(self.env) and _keeps_task(other) else own
        world = {key: value for key, value in other.items() if key not in own}
        return world | {key: self.env[key] for key in own if key in self.env}


def _keeps_task(env: Mapping[str, Any]) -> bool:
    return getattr(make_evaluator(*split_id(env, "env")), "keeps_task", True)


def is_checkpoint(source: str | Path) -> bool:
    """Any other text names a baseline. A folder that merely shares a baseline's name does not hide it."""
    path = user_path(source)
    return len(path.parts) > 1 or bool(path.suffix) or (path / POLICY_FILE).exists()


def load_policy_under_test(
    source: str | Path, env_of: EnvSource | None = None, trusted: bool = False
) -> PolicyUnderTest:
    """A checkpoint, or a baseline on the environment of `env_of`: a checkpoint, an experiment or its section."""
    if not is_checkpoint(source):
        return PolicyUnderTest(normal_key(source).replace("_", "-"), _env_of(env_of or {"id": DEFAULT_ENV}, trusted))
    if env_of is not None:
        raise InputError("--env-of is for baselines: a checkpoint brings its environment; change that with --set")
    path = user_path(source)
    saved = load_policy(path, trusted)
    if "env" not in saved.about:
        raise InputError(f"{source}: does not say where it was trained; save it with about={{'env': {{'id': ...}}}}")
    import_again(split_id(saved.about["env"], "env")[0], saved.about.get("imports"))
    folder, about = TrialFolder(path if path.is_dir() else path.parent), saved.about
    name = f"{about['algorithm']['id']} seed {about['seed']}" if {"algorithm", "seed"} <= about.keys() else path.stem
    # A policy file that was copied beside another trial's records must not claim that trial's run.
    run = folder.run_id() if path.is_dir() or path.name == POLICY_FILE else None
    return PolicyUnderTest(name, trained_env(about), saved, run)


def _env_of(source: EnvSource, trusted: bool) -> dict[str, Any]:
    if isinstance(source, Mapping):
        return dict(source)
    if Path(source).suffix == ".npz" or user_path(source).is_dir():
        return load_policy_under_test(Path(source).resolve(), trusted=trusted).env
    resolver = Resolver(load_experiment(source))
    return resolver.env(resolver.base_params())
