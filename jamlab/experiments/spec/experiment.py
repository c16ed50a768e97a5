"""The experiment file."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PrivateAttr, field_validator, model_validator

from jamlab.errors import InputError
from jamlab.experiments.spec.environment import file_options
from jamlab.experiments.spec.labels import Labels
from jamlab.experiments.spec.overrides import Overrides, apply_overrides, parse_overrides
from jamlab.experiments.spec.shipped import shipped_experiments
from jamlab.experiments.spec.user_modules import look_in
from jamlab.files import to_json, user_path
from jamlab.settings import Settings, normal_key, unknown
from jamlab.yaml_input import read_yaml

MAX_TRIALS = 20_000
MAX_SETTINGS_BYTES = 200_000_000
MAX_CONDITIONS = 50
MAX_SEED = 2**31 - 1
_VARIABLE_KEYS = ("env", "algorithm", "steps")


class Range(Settings):
    low: float
    high: float
    log: bool = False
    integer: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.low < self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g})")
        if self.log and self.low <= 0:
            raise ValueError("a log range must be above 0")
        return self


class Search(Settings):
    ranges: dict[str, Any] = Field(min_length=1)  # a `Range`, or a list of choices
    method: Literal["optuna", "random"] = "optuna"
    samples: int = Field(20, ge=1)
    early_stopping: Literal["asha"] | None = None
    finalists: int = Field(3, ge=1)
    final_seeds: int = Field(10, ge=1)

    @field_validator("ranges")
    @classmethod
    def _parse_ranges(cls, ranges: dict[str, Any]) -> dict[str, Any]:
        return {
            key: values if isinstance(values, list) and values else Range.parse(values, prefix=key)
            for key, values in _variables(ranges).items()
        }


class Experiment(Settings):
    """The checked content of an experiment file, as `load_experiment` gives it. Each key is an attribute."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: Literal[1] = 1
    name: str = Field("experiment", min_length=1, max_length=200)
    description: str = ""
    env: dict[str, Any] = Field(default_factory=dict)
    algorithm: dict[str, Any] = Field(default_factory=dict)
    files: list[str] = Field(default_factory=list)
    steps: int | None = Field(None, ge=1, le=10**10)
    seeds: list[Annotated[int, Field(ge=0, le=MAX_SEED)]] = Field([0, 1, 2, 3, 4], min_length=1)
    score_every: int | None = Field(None, ge=1)
    checkpoint_seconds: float | None = Field(None, ge=0)
    time_limit: float | None = Field(None, gt=0, le=10**8)
    gpus_per_trial: float = Field(0, ge=0, le=1)
    sweep: dict[str, list[Any]] = Field(default_factory=dict)
    search: Search | None = None
    evaluate_on: dict[str, dict[str, Any]] = Field(default_factory=dict, max_length=MAX_CONDITIONS)
    labels: dict[str, str] = Field(default_factory=dict)  # for reports; no part of any trial or folder

    _source: str = PrivateAttr("experiment")
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def source(self) -> str:
        """What error messages call this experiment."""
        return self._source

    @property
    def folder(self) -> Path:
        """Where its scenario files and Python modules are looked for."""
        return self._folder

    @model_validator(mode="before")
    @classmethod
    def _drop_lockstep(cls, given: Any) -> Any:
        """Stored experiments name it. It allowed seeds to share a process, which they now never do."""
        if not isinstance(given, Mapping):
            return given
        return {key: value for key, value in given.items() if normal_key(key) != "lockstep"}

    @field_validator("env", "algorithm", mode="before")
    @classmethod
    def _id_alone(cls, given: Any) -> Any:
        return {"id": given} if isinstance(given, str) else given

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, given: Any) -> Any:
        given = int(given) if isinstance(given, str) and given.isdecimal() else given
        if isinstance(given, int) and not isinstance(given, bool):
            if not 1 <= given <= MAX_TRIALS:
                raise ValueError(f"should be between 1 and {MAX_TRIALS:,}, not {given}")
            return list(range(given))
        if not isinstance(given, list | tuple | range):
            raise ValueError(f"should be a count or a list, not {given!r}")
        return given

    @field_validator("sweep", mode="before")
    @classmethod
    def _parse_axes(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return {} if given is None else given
        axes: dict[str, list[Any]] = {}
        for name, values in given.items():
            if not isinstance(values, list | tuple) or not values:
                raise ValueError(f"{name}: should be a list of values, not {values!r}")
            cases = _names_cases(name, values)
            if normal_key(name := name if cases else _variable(name)) in map(normal_key, axes):
                raise ValueError(f"the axis {name} is given twice")
            axes[name] = [_variables(case) for case in values] if cases else list(values)
        return axes

    @field_validator("evaluate_on", mode="before")
    @classmethod
    def _parse_conditions(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return {} if given is None else given
        for name in map(str, given):
            if not re.fullmatch(r"\w[\w. -]{0,59}", name):  # what MLflow takes in the name of a metric
                raise ValueError(f"the name '{name}' should be up to 60 letters, digits, spaces, dots and hyphens")
        return {name: _dotted(changes) if isinstance(changes, Mapping) else changes for name, changes in given.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: a seed is listed twice")
        if self.sweep and self.search:
            raise ValueError("give `sweep` or `search`, not both; a list under search.ranges is a set of choices")
        settings = self.search.samples if self.search else math.prod(map(len, self.sweep.values()))
        finals = self.search.finalists * self.search.final_seeds if self.search else 0
        if (count := settings * len(self.seeds) + finals) > MAX_TRIALS:
            raise ValueError(f"asks for {count:,} trials; the limit is {MAX_TRIALS:,}")
        swept = sum(max(len(to_json(value)) for value in values) for values in self.sweep.values())
        if (
            size := count * (len(to_json([self.env, self.algorithm])) * (1 + len(self.evaluate_on)) + swept)
        ) > MAX_SETTINGS_BYTES:
            raise ValueError(
                f"its {count:,} trials would store {size / 1e6:,.0f} MB of settings; "
                f"the limit is {MAX_SETTINGS_BYTES / 1e6:,.0f} MB"
            )
        keys = [key for cases in self.axes().values() for key in {normal_key(key) for case in cases for key in case}]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise ValueError(f"sweep: {twice} is varied in two places")
        return self

    def check_labels(self, source: str) -> None:
        """Refuse a label that names nothing which is varied."""
        ranges = self.search.ranges if self.search else {}
        choices = [
            {key: value} for key, each in ranges.items() for value in (each if isinstance(each, list) else [each])
        ]
        Labels(self.labels).check(choices or self.grid(), f"{source}: labels")

    def run_options(self) -> dict[str, Any]:
        """How trials are run, as opposed to what they compute."""
        return self.model_dump(include={"gpus_per_trial", "checkpoint_seconds", "time_limit"})

    def given(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """`env`, `algorithm` and `steps` with one setting's values. A key goes over a section that holds it."""
        outside_in = dict(sorted(params.items(), key=lambda item: item[0].count(".")))
        return apply_overrides(self.model_dump(include={"env", "algorithm", "steps"}), outside_in)

    def varied_algorithms(self) -> list[Any]:
        """The ids that `algorithm.id` takes, if it is varied."""
        choices = self.search.ranges.get("algorithm.id", []) if self.search else []
        cases = [case for cases in self.axes().values() for case in cases if "algorithm.id" in case]
        ids = [*(choices if isinstance(choices, list) else []), *(case["algorithm.id"] for case in cases)]
        return list(dict.fromkeys(map(str, ids)))

    def axes(self) -> dict[str, list[dict[str, Any]]]:
        """Each axis of the grid as its cases; a case maps dotted keys to values."""
        return {
            name: values if _names_cases(name, values) else [{name: value} for value in values]
            for name, values in self.sweep.items()
        }

    def grid(self) -> list[dict[str, Any]]:
        """Every combination of cases."""
        combinations = itertools.product(*self.axes().values())
        return [{key: value for case in cases for key, value in case.items()} for cases in combinations]


def _dotted(changes: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """`env: {noise: 3}`, as `--set` leaves it, is `env.noise: 3`."""
    flat: dict[str, Any] = {}
    for key, value in changes.items():
        if (
            isinstance(value, Mapping)
            and value
            and (prefix or normal_key(key) == "env")
            and "." not in "".join(map(str, value))
        ):
            flat |= _dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _names_cases(name: Any, values: Any) -> bool:
    """An axis under a name of the user's own lists cases whose keys vary together."""
    return (
        "." not in str(name) and normal_key(name) not in _VARIABLE_KEYS and all(isinstance(v, Mapping) for v in values)
    )


def _variables(values: Mapping[Any, Any]) -> dict[str, Any]:
    keys = [normal_key(_variable(key)) for key in values]
    if twice := next((key for key, count in Counter(keys).items() if count > 1), None):
        raise ValueError(f"{twice} is given twice")
    return {_variable(key): value for key, value in values.items()}


def _variable(key: Any) -> str:
    first, dot, rest = str(key).strip().partition(".")
    if normal_key(first) not in _VARIABLE_KEYS:
        raise ValueError(f"cannot vary '{key}': keys start with `env.` or `algorithm.`, or are `steps`")
    return normal_key(first) + dot + ("id" if normal_key(rest) == "id" else rest)


ExperimentSource = str | Path | Mapping[str, Any] | Experiment


def load_experiment(source: ExperimentSource, overrides: Overrides = None) -> Experiment:
    """Read and check an experiment, without resolving its trials.

    Args:
        source: A YAML path, a shipped name or a mapping.
        overrides: Dotted keys and their values, or `KEY=VALUE` texts. An override pins a key that was varied.
    """
    if isinstance(source, Experiment):
        values, label, folder = source.model_dump(), source.source, source.folder
    elif isinstance(source, Mapping):
        values, label, folder = dict(source), "experiment", Path.cwd()
    else:
        path = _find(source)
        values, label, folder = read_yaml(path), str(source), path.resolve().parent
        if not isinstance(values, dict):
            raise InputError(f"{source}: should be a mapping with the keys env, algorithm and steps")
        if "name" not in map(normal_key, values):
            values["name"] = path.stem
    look_in([folder, Path.cwd()])
    for key, value in values.items():
        if normal_key(key) in ("env", "algorithm") and isinstance(value, str):
            values[key] = {"id": value}
    changes = _with_full_paths(parse_overrides(overrides), values)
    whole = Experiment.parse(apply_overrides(values, changes), label)
    # An override may drop a case that the file has a label for.
    if whole.labels and not isinstance(source, Experiment) and not any(map(_changes_cases, changes)):
        whole.check_labels(label)
    experiment = _unvary(whole, changes)
    experiment._source, experiment._folder = label, folder
    return experiment


def _changes_cases(key: str) -> bool:
    return normal_key(key.partition(".")[0]) in ("sweep", "search")


def _with_full_paths(changes: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A file that an override names was typed in the working folder, not in the experiment file's."""
    if not any(isinstance(value, str) and key.startswith("env.") for key, value in changes.items()):
        return changes
    env = next(section for key, section in apply_overrides(values, changes).items() if normal_key(key) == "env")
    keys = {f"env.{name}{ending}" for name in file_options(env) for ending in ("", ".file")}
    return {
        key: str(user_path(value).resolve()) if key in keys and isinstance(value, str) else value
        for key, value in changes.items()
    }


def _unvary(experiment: Experiment, changes: Mapping[str, Any]) -> Experiment:
    pinned, sweep = {normal_key(key): value for key, value in changes.items()}, {}
    for name, values in experiment.sweep.items():
        if _names_cases(name, values):
            for key in {key for case in values for key in case if normal_key(key) in pinned}:
                value = pinned[normal_key(key)]
                values = [case for case in values if case.get(key, value) == value]
                if not values:
                    raise InputError(f"--set {key}: it varies under sweep.{name}, where no case has this value")
        if normal_key(name) not in pinned:
            sweep[name] = values
    search = experiment.search
    if search:
        ranges = {key: values for key, values in search.ranges.items() if normal_key(key) not in pinned}
        search = search.model_copy(update={"ranges": ranges}) if ranges else None
    return experiment.model_copy(update={"sweep": sweep, "search": search})


def _find(source: str | Path) -> Path:
    path, shipped = user_path(source), shipped_experiments()
    if path.is_file():
        return path
    if str(source).lower() in shipped:
        return shipped[str(source).lower()]
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"{source}: no such file")
    raise InputError(f"{source}: no such file, and {unknown('shipped experiment', source, shipped)}")
