"""What `evaluate`, `trials` and `compare` put to the test: a saved policy or a baseline, and its environment.

A saved policy says where it was trained. A baseline is only a name, which each environment's evaluator turns into a
policy. `PolicyUnderTest.bind` hides the difference, and refuses an environment that a saved policy would misread.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jamlab.algorithms.policies import POLICY_FILE, StoredPolicy, load_policy
from jamlab.envs import DEFAULT_ENV, evaluator_class
from jamlab.envs.evaluator import Evaluator, space_shapes
from jamlab.envs.policy import Policy
from jamlab.errors import InputError
from jamlab.experiments.run.scores import Env, adapted, evaluator_of
from jamlab.experiments.spec.environment import trained_env
from jamlab.experiments.spec.loading import load_experiment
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
    """A saved policy or a baseline.

    Attributes:
        name: As results show it.
        env: Where it was trained; for a baseline, where it is asked to play.
        saved: The policy; None for the baseline called `name`.
        training_run: The id of the MLflow run that trained it, if that is known.
    """

    name: str
    env: dict[str, Any]
    saved: StoredPolicy | None = None
    training_run: str | None = None

    @property
    def training_trial(self) -> str | None:
        """The id of the trial that trained it, if that is known."""
        return self.saved.about.get("trial") if self.saved else None

    @property
    def score_episodes(self) -> int | None:
        """What its experiment set under that key."""
        return self.saved.about.get("score_episodes") if self.saved else None

    @property
    def links(self) -> list[Link]:
        """To the run that trained it."""
        ids = {"training_run": self.training_run, "training_trial": self.training_trial}
        return [(kind, id_) for kind, id_ in ids.items() if id_]

    def bind(self, env: Env) -> tuple[Evaluator, Policy]:
        """The evaluator of `env`, and the policy that plays there. Raises `InputError` if it cannot."""
        evaluator = evaluator_of(env)
        if self.saved is None:
            baselines = evaluator.baseline_policies() | evaluator.learning_baselines()
            if self.name not in baselines:
                raise InputError(f"{self.name}: no such checkpoint, and {unknown('baseline', self.name, baselines)}")
            return evaluator, baselines[self.name]

        seed = self.saved.about.get("seed")
        if isinstance(seed, int):
            evaluator.use_seed(seed)  # the episodes of the trial's own score, and more if that was a short one
        evaluator.use_budget(None, self.score_episodes)
        missing_wrappers = list(_wrapper_ids(self.env) - _wrapper_ids(env))
        if missing_wrappers:
            raise InputError(f"env.wrappers: {self.name} was trained through {missing_wrappers[0]}; keep that")
        if env["id"] == self.env["id"]:
            return evaluator, adapted(self.saved, self.env, evaluator)

        # The options of another id mean nothing to `adapt`, so the policy must fit as it is.
        if evaluator_class(env["id"]) is not evaluator_class(self.env["id"]):
            raise InputError(f"{self.name} was trained on {self.env['id']} and cannot play {env['id']}")
        if space_shapes(*split_id(env, "env")) != space_shapes(*split_id(self.env, "env")):
            raise InputError(f"env: these settings change the observations or actions that {self.name} was trained on")
        return evaluator, self.saved

    def env_beside(self, other: Env) -> dict[str, Any]:
        """The world of `other`, seen and acted in as this policy was trained to."""
        kept_keys: list[str] = []
        if other["id"] == self.env["id"]:
            kept_keys += evaluator_class(other["id"]).policy_options
        wrappers_differ = self.env.get("wrappers") != other.get("wrappers")
        if self.saved and wrappers_differ and _keeps_task(self.env) and _keeps_task(other):
            kept_keys.append("wrappers")
        shared = {key: value for key, value in other.items() if key not in kept_keys}
        return shared | {key: self.env[key] for key in kept_keys if key in self.env}


def _wrapper_ids(env: Env) -> Counter[str]:
    return Counter(wrapper["id"] for wrapper in env.get("wrappers", ()))


def _keeps_task(env: Env) -> bool:
    """Whether its wrappers, if it has any, leave the task as it is. Only a wrapped environment's evaluator says."""
    return getattr(evaluator_of(env), "keeps_task", True)


def is_checkpoint(source: str | Path) -> bool:
    """Whether it is a path, and not a baseline's name. A folder that merely shares such a name does not hide it."""
    path = user_path(source)
    return len(path.parts) > 1 or bool(path.suffix) or (path / POLICY_FILE).exists()


def load_policy_under_test(
    source: str | Path, env_of: EnvSource | None = None, trusted: bool = False
) -> PolicyUnderTest:
    """A checkpoint, or a baseline on the environment of `env_of`: a checkpoint, an experiment or its section."""
    if not is_checkpoint(source):
        baseline = normal_key(source).replace("_", "-")
        return PolicyUnderTest(baseline, _env_of(env_of or {"id": DEFAULT_ENV}, trusted))
    if env_of is not None:
        raise InputError("--env-of is for baselines: a checkpoint brings its environment; change that with --set")
    path = user_path(source)
    saved = load_policy(path, trusted)
    about = saved.about
    if "env" not in about:
        raise InputError(f"{source}: does not say where it was trained; save it with about={{'env': {{'id': ...}}}}")
    env_id, _ = split_id(about["env"], "env")
    import_again(env_id, about.get("imports"))

    name = path.stem
    if "algorithm" in about and "seed" in about:
        name = f"{about['algorithm']['id']} seed {about['seed']}"
    return PolicyUnderTest(name, trained_env(about), saved, _training_run(path))


def _training_run(path: Path) -> str | None:
    if path.is_dir():
        return TrialFolder(path).run_id()
    if path.name == POLICY_FILE:
        return TrialFolder(path.parent).run_id()
    return None  # a policy file that was copied beside another trial's records must not claim that trial's run


def _env_of(source: EnvSource, trusted: bool) -> dict[str, Any]:
    if isinstance(source, Mapping):
        return dict(source)
    if Path(source).suffix == ".npz" or user_path(source).is_dir():
        return load_policy_under_test(Path(source).resolve(), trusted=trusted).env
    resolver = Resolver(load_experiment(source))
    return resolver.env(resolver.base_params())
