"""From an experiment to trials that are fully resolved and checked, before Ray starts."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jamlab.errors import InputError
from jamlab.experiments.spec.algorithm import algorithm_keys, check_pairing, resolve_algorithm
from jamlab.experiments.spec.environment import named_files, resolve_env
from jamlab.experiments.spec.experiment import Experiment, Range
from jamlab.experiments.spec.imports import look_in
from jamlab.experiments.spec.labels import label
from jamlab.experiments.spec.overrides import apply_overrides
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.files import content_hash, to_json
from jamlab.settings import normal_key
from jamlab.yaml_input import read_yaml

CURVE_POINTS, MAX_CURVE_POINTS = 25, 100_000


class Resolver:
    """Resolves settings of one experiment. Every fault raises `InputError`."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        # `module:Name` ids may name modules beside the experiment file or in the working folder.
        self.import_paths = list(dict.fromkeys(map(str, (experiment.folder, Path.cwd()))))
        look_in(self.import_paths)
        self._envs: dict[str, dict[str, Any]] = {}
        self._checked: set[str] = set()
        varied = experiment.search.ranges.get("algorithm.id", []) if experiment.search else []
        cases = [case for cases in experiment.axes().values() for case in cases]
        self._algorithm_ids = [*varied, *(case["algorithm.id"] for case in cases if "algorithm.id" in case)]

    def trials(self, params: Mapping[str, Any], seeds: Iterable[int]) -> list[TrialSpec]:
        experiment = self.experiment
        try:
            values = apply_overrides(experiment.model_dump(include={"env", "algorithm", "steps"}), params)
            env = self._env(values["env"])
            algorithm = resolve_algorithm(self._own_keys(values["algorithm"]), env)
            steps = Experiment.parse({"steps": values["steps"]}).steps
            if steps is None:
                raise InputError("steps: is required")
            score_every = experiment.score_every or -(-steps // CURVE_POINTS)
            if steps / score_every > MAX_CURVE_POINTS:
                raise InputError(f"score_every: gives more than {MAX_CURVE_POINTS:,} points on a curve")
            if steps <= algorithm.get("warmup", 0):
                raise InputError(f"steps: {steps} would end within algorithm.warmup ({algorithm['warmup']}), untrained")
            if (pair := content_hash([env, algorithm])) not in self._checked:
                check_pairing(env, algorithm)
                self._checked.add(pair)
        except InputError as error:
            raise InputError(f"{experiment.source}: {error}") from None
        plain_params = json.loads(to_json(dict(params)))
        return [TrialSpec(env, algorithm, steps, score_every, seed, plain_params) for seed in seeds]

    def grid_trials(self) -> list[TrialSpec]:
        """Seed by seed, so that a sweep cut short has tried every setting."""
        settings = [self.trials(params, self.experiment.seeds) for params in self.experiment.grid()]
        for (name, _), count in Counter((label(first.params), first.key) for first, *_ in settings).items():
            if count > 1:
                raise InputError(f"{self.experiment.source}: sweep: '{name}' is listed twice")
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
        return {key: value for key, value in first.items() if not _is_set(plain, key)}

    def fingerprint(self) -> str:
        """Changes with everything but the seeds, the swept values and the size of a search."""
        experiment = self.experiment
        fixed = experiment.model_dump(include={"env", "algorithm", "steps", "score_every"})
        for key, file in named_files(fixed["env"], experiment.folder).items():
            place = f"env.{key.removesuffix('.file')}.file"
            fixed = apply_overrides(fixed, {place: content_hash(read_yaml(file), 10)})
        search = experiment.search and experiment.search.model_dump(exclude={"samples", "finalists", "final_seeds"})
        for section in ("env", "algorithm"):
            fixed[section] = sorted(fixed[section].items())
        return content_hash([fixed, sorted(experiment.sweep), search], 10)

    def env(self, params: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self._env(apply_overrides(self.experiment.model_dump(include={"env"}), params)["env"])
        except InputError as error:
            raise InputError(f"{self.experiment.source}: {error}") from None

    def _env(self, given: Any) -> dict[str, Any]:
        if (key := to_json(given)) not in self._envs:
            files = {f"env.{name}": str(file) for name, file in named_files(given, self.experiment.folder).items()}
            self._envs[key] = resolve_env(apply_overrides({"env": given}, files)["env"])
        return self._envs[key]

    def _own_keys(self, given: Any) -> Any:
        """Where the id is varied, a key that only the other algorithms have is theirs."""
        algorithm_id, settings = split_id(given, "algorithm")
        others = {key for other in self._algorithm_ids for key in algorithm_keys(other)} - algorithm_keys(algorithm_id)
        return {"id": algorithm_id} | {key: value for key, value in settings.items() if normal_key(key) not in others}


def _extremes(values: Range | list[Any]) -> list[Any]:
    if isinstance(values, list):
        return values
    return [int(end) if values.integer else end for end in (values.low, values.high)]


def _is_set(values: Any, key: str) -> bool:
    for name in key.split("."):
        if not isinstance(values, Mapping) or name not in values:
            return False
        values = values[name]
    return True
