"""From an experiment to trials that are fully resolved and checked, before Ray starts."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from jamlab.errors import InputError
from jamlab.experiments.spec.algorithm import (
    algorithm_defaults,
    algorithm_keys,
    check_pairing,
    resolve_algorithm,
)
from jamlab.experiments.spec.code.importer import serving
from jamlab.experiments.spec.code.inputs import Inputs
from jamlab.experiments.spec.conditions import held_out, resolve_section
from jamlab.experiments.spec.environment import env_defaults, spaces_of
from jamlab.experiments.spec.experiment import Experiment, Range
from jamlab.experiments.spec.identity import setting_identity, trial_key
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.spec.stored_defaults import Precedent, is_given
from jamlab.experiments.spec.trial import TrialSpec, default_score_every
from jamlab.experiments.spec.user_modules import look_in
from jamlab.files import content_hash, to_json
from jamlab.settings import normal_key, same

MAX_CURVE_POINTS = 100_000


class Resolver:
    """Resolves settings of one experiment. Every fault raises `InputError`."""

    def __init__(self, experiment: Experiment, inputs: Inputs | None = None) -> None:
        self.experiment = experiment
        # `module:Name` ids may name modules beside the experiment file or in the working folder.
        self.import_paths = list(dict.fromkeys(map(str, (experiment.folder, Path.cwd()))))
        look_in(self.import_paths)
        self.inputs = inputs or Inputs()
        self.code = self.inputs.code
        self.precedents: Sequence[Precedent] = ()  # of the sweep that this one carries on
        self._envs: dict[str, dict[str, Any]] = {}
        self._held_out: dict[str, dict[str, Any]] = {}
        self._checked: set[str] = set()
        with self._naming_the_source():
            self.code.add_files(experiment.files, self.import_paths)
            self.code.load(experiment.model_dump(include={"env", "algorithm", "sweep", "search", "evaluate_on"}))
        spaces_of.cache_clear()  # an environment may have been edited or registered anew

    def trials(self, params: Mapping[str, Any], seeds: Iterable[int]) -> list[TrialSpec]:
        """One setting, checked, for each seed."""
        spec = self.setting(params)
        with self._naming_the_source():
            if spec.steps <= (warmup := spec.algorithm.get("warmup", 0)):
                raise InputError(f"steps: {spec.steps} would end within algorithm.warmup ({warmup}), untrained")
            if (pair := content_hash([spec.env, spec.algorithm])) not in self._checked:
                check_pairing(spec.env, spec.algorithm)
                self._checked.add(pair)
            identity, code = setting_identity(spec), self.code.hashes(spec.env, spec.algorithm)
            for env in spec.evaluate_on.values():
                code = code | self.code.hashes(env, spec.algorithm)
            defaults = {"env": env_defaults(spec.env["id"]), "algorithm": algorithm_defaults(spec.algorithm["id"])}
        return [
            replace(spec, seed=seed, key=trial_key(identity, seed, code), code=code, defaults=defaults)
            for seed in seeds
        ]

    def setting(self, params: Mapping[str, Any]) -> TrialSpec:
        """The resolved values alone: no seed, and no environment is built."""
        with self._naming_the_source():
            given = self.experiment.given(params)
            env = self._env(given["env"])
            algorithm = resolve_algorithm(self._own_keys(given["algorithm"]), env)
            steps = Experiment.parse({"steps": given["steps"]}).steps
            if steps is None:
                raise InputError("steps: is required")
            score_every = self.experiment.score_every or default_score_every(steps)
            if steps / score_every > MAX_CURVE_POINTS:
                raise InputError(f"score_every: gives more than {MAX_CURVE_POINTS:,} points on a curve")
        spec = TrialSpec(env, algorithm, steps, score_every, 0, json.loads(to_json(dict(params))))
        nearest = max(self.precedents, key=lambda each: _likeness(each.today, spec), default=None)
        spec = nearest.carry_over(spec, given) if nearest else spec
        with self._naming_the_source():
            return replace(spec, evaluate_on=self._conditions(spec.env)) if self.experiment.evaluate_on else spec

    def grid_trials(self) -> list[TrialSpec]:
        """Seed by seed, so that a sweep cut short has tried every setting. Equal settings count once."""
        equals: dict[str, list[TrialSpec]] = {}
        for params in self.experiment.grid():
            equals.setdefault(setting_identity(spec := self.trials(params, [0])[0]), []).append(spec)
        settings = [
            self.trials(self._shared_params(key, specs), self.experiment.seeds) for key, specs in equals.items()
        ]
        return [trial for same_seed in zip(*settings, strict=True) for trial in same_seed]

    def check_ranges(self) -> list[TrialSpec]:
        """Try both ends of every range and every choice, with the other keys at their first."""
        assert self.experiment.search
        options = {key: _extremes(values) for key, values in self.experiment.search.ranges.items()}
        first = {key: values[0] for key, values in options.items()}
        return [self.trials(first | {key: value}, [0])[0] for key, values in options.items() for value in values]

    def base_params(self) -> dict[str, Any]:
        """For one run of an experiment that varies keys: the first value of each key that has no plain value."""
        experiment = self.experiment
        ranges = experiment.search.ranges if experiment.search else {}
        first = experiment.grid()[0] | {key: values[0] for key, values in ranges.items() if isinstance(values, list)}
        plain = experiment.model_dump(include={"env", "algorithm", "steps"}, exclude_none=True)
        return {key: value for key, value in first.items() if not is_given(plain, key)}

    def env(self, params: Mapping[str, Any]) -> dict[str, Any]:
        with self._naming_the_source():
            return self._env(self.experiment.given(params)["env"])

    @contextmanager
    def _naming_the_source(self) -> Iterator[None]:
        try:
            with serving(self.code.modules):
                yield
        except InputError as error:
            raise InputError(f"{self.experiment.source}: {error}") from None

    def _env(self, given: Any) -> dict[str, Any]:
        if (key := repr(given)) not in self._envs:
            self._envs[key] = resolve_section(given, self.experiment.folder)
        return self._envs[key]

    def _conditions(self, env: dict[str, Any]) -> dict[str, Any]:
        if (key := to_json(env)) not in self._held_out:
            named, folder = self.experiment.evaluate_on.items(), self.experiment.folder
            self._held_out[key] = {name: held_out(env, name, changes, folder) for name, changes in named}
        return self._held_out[key]

    def _own_keys(self, given: Any) -> Any:
        """Where the id is varied, a key that only the other algorithms have is theirs."""
        algorithm_id, settings = split_id(given, "algorithm")
        others = {key for other in self.experiment.varied_algorithms() for key in algorithm_keys(other)}
        others -= algorithm_keys(algorithm_id) if others else set()
        return {"id": algorithm_id} | {key: value for key, value in settings.items() if normal_key(key) not in others}

    def _shared_params(self, identity: str, equals: Sequence[TrialSpec]) -> dict[str, Any]:
        """The label of settings that resolve alike: the first one's, less the keys that make no difference."""
        params = equals[0].params
        for key in [key for key in params if not all(same(params[key], each.params.get(key)) for each in equals)]:
            fewer = {name: value for name, value in params.items() if name != key}
            try:
                params = fewer if setting_identity(self.setting(fewer)) == identity else params
            except InputError:
                continue
        return params


def _likeness(first: TrialSpec, second: TrialSpec) -> tuple[bool, bool, int]:
    shared = sum(first.params.get(key) == value for key, value in second.params.items())
    return first.algorithm["id"] == second.algorithm["id"], first.env["id"] == second.env["id"], shared


def _extremes(values: Range | list[Any]) -> list[Any]:
    if isinstance(values, list):
        return values
    return [int(end) if values.integer else end for end in (values.low, values.high)]
