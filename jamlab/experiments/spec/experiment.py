"""The experiment file: its keys, their checks, and the grid of settings that it asks for.

`loading.py` reads the file. The model here checks all that needs no environment or algorithm, and `resolver.py` the
rest. A sweep has axes, and each axis has cases: values for one or more dotted keys. A setting, called `params` in the
code, is one case of each axis.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PrivateAttr, field_validator, model_validator

from jamlab.errors import InputError
from jamlab.experiments.spec.labels import Labels
from jamlab.experiments.spec.metric import Metric
from jamlab.experiments.spec.names import CASE_NAME, Names
from jamlab.experiments.spec.overrides import apply_overrides
from jamlab.files import to_json
from jamlab.settings import Settings, normal_key

MAX_TRIALS = 20_000
MAX_SETTINGS_BYTES = 200_000_000
MAX_CONDITIONS = 50
MAX_SEED = 2**31 - 1
MAX_CASE_NAME = 60
MAX_STEPS = 10**10
GENERATIONS = 5  # of population-based training, unless the search says
_VARIABLE_KEYS = ("env", "algorithm", "steps", "start_from", "from_step")


class Range(Settings):
    """The bounds between which a search draws one key."""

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

    def nearest(self, value: float) -> float:
        """A value in the range. Few digits keep names readable; a narrow range keeps as many as it needs."""
        if self.integer:
            return min(max(round(value), math.ceil(self.low)), math.floor(self.high))
        value = min(max(value, self.low), self.high)
        rounded = float(f"{value:.3g}")
        is_close = abs(rounded - value) <= (self.high - self.low) / 100
        if is_close and self.low <= rounded <= self.high:
            return rounded
        return value


class Search(Settings):
    """The `search` section: draw `samples` settings, then run the best `finalists` on `final_seeds` seeds.

    The cases in `compare_with` run on those seeds too. For `pbt`, the samples are the population.
    """

    ranges: dict[str, Any] = Field(min_length=1)  # a `Range`, or a list of choices
    method: Literal["optuna", "random", "pbt"] = "optuna"
    samples: int = Field(20, ge=1)
    early_stopping: Literal["asha"] | None = None
    generations: int | None = Field(None, ge=2, le=1000)
    finalists: int = Field(3, ge=1)
    final_seeds: int = Field(10, ge=1)
    compare_with: list[dict[str, Any]] = Field(default_factory=list)

    @field_validator("compare_with")
    @classmethod
    def _parse_cases(cls, cases: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [_variables(case) for case in cases]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.method != "pbt":
            if self.generations:
                raise ValueError("generations: has a meaning only for `method: pbt`")
            return self
        if self.early_stopping:
            raise ValueError("early_stopping: pbt replaces its weak members by itself")
        if self.samples < 2:
            raise ValueError("samples: a population needs at least 2 members")
        return self

    def most_settings(self) -> int:
        """How many it may try. Each generation after the first replaces a quarter of a population."""
        if self.method != "pbt":
            return self.samples
        return self.samples + ((self.generations or GENERATIONS) - 1) * math.ceil(self.samples / 4)

    def most_trials(self, seeds: int) -> int:
        """How many it may run, with so many seeds of each setting that it tries."""
        return self.most_settings() * seeds + self.final_trials()

    def final_trials(self) -> int:
        """How many run on the fresh seeds."""
        return (min(self.finalists, self.samples) + len(self.compare_with)) * self.final_seeds

    def generation_ends(self, steps: int, score_every: int) -> list[int]:
        """The step at which each generation ends: the points of the curve that part it most evenly."""
        points = math.ceil(steps / score_every)
        count = self.generations or GENERATIONS
        if points < count:
            raise InputError(f"search.generations: {count} need as many points on the curve, which has {points}")
        return [min(number * points // count * score_every, steps) for number in range(1, count + 1)]

    @field_validator("ranges")
    @classmethod
    def _parse_ranges(cls, ranges: dict[str, Any]) -> dict[str, Any]:
        parsed: dict[str, Any] = {}
        for key, values in _variables(ranges).items():
            if isinstance(values, list) and values:
                parsed[key] = values
            else:
                parsed[key] = Range.parse(values, prefix=key)
        return parsed


class Experiment(Settings):
    """The checked content of an experiment file, as `load_experiment` gives it. Each key is an attribute."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: Literal[1] = 1
    name: str = Field("experiment", min_length=1, max_length=200)
    description: str = ""
    env: dict[str, Any] = Field(default_factory=dict)
    algorithm: dict[str, Any] = Field(default_factory=dict)
    files: list[str] = Field(default_factory=list)
    steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    start_from: str | None = Field(None, min_length=1)
    from_step: dict[str, dict[str, Any]] = Field(default_factory=dict, max_length=1000)
    seeds: list[Annotated[int, Field(ge=0, le=MAX_SEED)]] = Field([0, 1, 2, 3, 4], min_length=1)
    score_every: int | None = Field(None, ge=1)
    score_episodes: int | None = Field(None, ge=2, le=1_000_000)
    checkpoint_seconds: float | None = Field(None, ge=0)
    time_limit: float | None = Field(None, gt=0, le=10**8)
    cpus_per_trial: int = Field(1, ge=1, le=1024)
    gpus_per_trial: float = Field(0, ge=0, le=1)
    sweep: dict[str, list[Any]] = Field(default_factory=dict)
    search: Search | None = None
    evaluate_on: dict[str, dict[str, Any]] = Field(default_factory=dict, max_length=MAX_CONDITIONS)
    metric: Metric = Metric()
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

    def set_origin(self, source: str, folder: Path) -> None:
        """Give it its `source` and its `folder`."""
        self._source = source
        self._folder = folder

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

    @field_validator("start_from", mode="before")
    @classmethod
    def _path_as_text(cls, given: Any) -> Any:
        given = getattr(given, "path", given)  # of one of Tune's checkpoints
        return str(given) if isinstance(given, Path) else given

    @field_validator("from_step", mode="before")
    @classmethod
    def _parse_changes(cls, given: Any) -> Any:
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            return given  # for pydantic to refuse
        changes: dict[int, Any] = {}
        for written, values in given.items():
            step = Experiment.parse({"steps": written}, f"'{written}' is no step").steps
            if step is None or step in changes:
                raise ValueError(f"'{written}' is no step, or is given twice")
            changes[step] = _algorithm_keys(values) if isinstance(values, Mapping) else values
        return {str(step): changes[step] for step in sorted(changes)}

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, given: Any) -> Any:
        if isinstance(given, str) and given.isdecimal():
            given = int(given)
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
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            return given  # for pydantic to refuse
        axes: dict[str, list[Any]] = {}
        for name, values in given.items():
            if not isinstance(values, list | tuple) or not values:
                raise ValueError(f"{name}: should be a list of values, not {values!r}")
            lists_cases = names_cases(name, values)
            if not lists_cases:
                name = _variable(name)
            if normal_key(name) in map(normal_key, axes):
                raise ValueError(f"the axis {name} is given twice")
            if name == "start_from":
                values = [cls._path_as_text(value) for value in values]
            axes[name] = _cases(name, values) if lists_cases else list(values)
        return axes

    @field_validator("evaluate_on", mode="before")
    @classmethod
    def _parse_conditions(cls, given: Any) -> Any:
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            return given  # for pydantic to refuse
        conditions = {}
        for name, changes in given.items():
            if not re.fullmatch(r"\w[\w. -]{0,59}", str(name)):  # what MLflow takes in the name of a metric
                raise ValueError(f"the name '{name}' should be up to 60 letters, digits, spaces, dots and hyphens")
            conditions[name] = _dotted(changes) if isinstance(changes, Mapping) else changes
        return conditions

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: a seed is listed twice")
        if self.sweep and self.search:
            raise ValueError("give `sweep` or `search`, not both; a list under search.ranges is a set of choices")
        if self.from_step and self.search and self.search.method == "pbt":
            raise ValueError("from_step: is what pbt looks for, so it cannot be given too")
        self._check_size()
        varied: list[str] = []
        for cases in self.axes().values():
            varied += {normal_key(key) for key in itertools.chain.from_iterable(cases)}
        twice = _first_repeat(varied)
        if twice:
            raise ValueError(f"sweep: {twice} is varied in two places")
        condition, dot, score = self.metric.score.rpartition(".")
        if dot and condition in self.evaluate_on:
            raise ValueError(f"metric: '{condition}' is held out, so nothing is chosen by it; write '{score}' alone")
        return self

    def _check_size(self) -> None:
        """Refuse too many trials, or too large ones, without building the grid."""
        if self.search:
            trials = self.search.most_trials(len(self.seeds))
        else:
            trials = math.prod(len(values) for values in self.sweep.values()) * len(self.seeds)
        if trials > MAX_TRIALS:
            raise ValueError(f"asks for {trials:,} trials; the limit is {MAX_TRIALS:,}")

        bytes_per_trial = len(to_json([self.env, self.algorithm])) * (1 + len(self.evaluate_on))
        for values in self.sweep.values():
            bytes_per_trial += max(len(to_json(value)) for value in values)
        size = trials * bytes_per_trial
        if size > MAX_SETTINGS_BYTES:
            raise ValueError(
                f"its {trials:,} trials would store {size / 1e6:,.0f} MB of settings; "
                f"the limit is {MAX_SETTINGS_BYTES / 1e6:,.0f} MB"
            )

    def check_labels(self, source: str) -> None:
        """Refuse a label that names nothing which is varied."""
        names = self.names()
        if self.search:
            settings = list(itertools.chain(*self.named_axes().values(), self.search.compare_with))
        else:
            settings = [names.with_case_names(params) for params in self.grid()]
        Labels(self.labels).check(settings, f"{source}: labels")

    def names(self, labels: Mapping[str, str] | None = None) -> Names:
        """What names its settings, with these labels."""
        return Names(self.named_axes(), self.given({}), labels)

    def run_options(self) -> dict[str, Any]:
        """How trials are run, as opposed to what they compute."""
        return self.model_dump(include={"cpus_per_trial", "gpus_per_trial", "checkpoint_seconds", "time_limit"})

    def given(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The keys that can vary, with one setting's values. A key goes over a section that holds it."""
        outside_in = dict(sorted(params.items(), key=lambda item: item[0].count(".")))
        return apply_overrides(self.model_dump(include=set(_VARIABLE_KEYS)), outside_in)

    def varied_algorithms(self) -> list[str]:
        """The ids that `algorithm.id` takes, if it is varied."""
        ids = []
        if self.search and isinstance(self.search.ranges.get("algorithm.id"), list):
            ids += self.search.ranges["algorithm.id"]
        if self.search:
            compared = [case["algorithm.id"] for case in self.search.compare_with if "algorithm.id" in case]
            ids += compared
            if compared and "id" in self.algorithm:
                ids.append(self.algorithm["id"])
        for cases in self.axes().values():
            ids += [case["algorithm.id"] for case in cases if "algorithm.id" in case]
        return list(dict.fromkeys(map(str, ids)))

    def axes(self) -> dict[str, list[dict[str, Any]]]:
        """Each axis of the grid as its cases; a case maps dotted keys to values."""
        if self.search:
            return {}
        axes = {}
        for name, cases in self.named_axes().items():
            axes[name] = [{key: value for key, value in case.items() if key != CASE_NAME} for case in cases]
        return axes

    def named_axes(self) -> dict[str, list[dict[str, Any]]]:
        """`axes`, in which a case also has its `name` if it was given one. Of a search, the ends of each range."""
        axes = {}
        for name, values in self.sweep.items():
            if names_cases(name, values):
                axes[name] = values
            else:
                axes[name] = [{name: value} for value in values]
        if self.search:
            for key, drawn_from in self.search.ranges.items():
                choices = drawn_from if isinstance(drawn_from, list) else [drawn_from.low, drawn_from.high]
                axes[key] = [{key: choice} for choice in choices]
        return axes

    def grid(self) -> list[dict[str, Any]]:
        """Every combination of cases."""
        settings = []
        for cases in itertools.product(*self.axes().values()):
            params: dict[str, Any] = {}
            for case in cases:
                params |= case
            settings.append(params)
        return settings


def _dotted(changes: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """`env: {noise: 3}`, as `--set` leaves it, is `env.noise: 3`."""
    flat: dict[str, Any] = {}
    for key, value in changes.items():
        under_env = bool(prefix) or normal_key(key) == "env"
        has_keys = isinstance(value, Mapping) and len(value) > 0
        # A key with a dot in it could not be split off again.
        if under_env and has_keys and not any("." in str(inner) for inner in value):
            flat |= _dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _algorithm_keys(changes: Mapping[Any, Any]) -> dict[str, Any]:
    """The changes at one step. `algorithm: {tau: 1}`, as `--set` leaves it, is `algorithm.tau: 1`."""
    dotted: dict[str, Any] = {}
    for key, value in changes.items():
        if normal_key(key) == "algorithm" and isinstance(value, Mapping):
            dotted |= {f"algorithm.{name}": setting for name, setting in value.items()}
        elif normal_key(key).startswith("algorithm."):
            dotted[key] = value
        else:
            raise ValueError(f"cannot change '{key}' during a trial: keys start with `algorithm.`")
    return _variables(dotted)


def names_cases(name: object, values: Iterable[object]) -> bool:
    """Whether an axis has a name of the user's own, and lists cases whose keys vary together."""
    if "." in str(name) or normal_key(name) in _VARIABLE_KEYS:
        return False
    return all(isinstance(value, Mapping) for value in values)


def _first_repeat(keys: Iterable[str]) -> str | None:
    for key, count in Counter(keys).items():
        if count > 1:
            return key
    return None


def _cases(axis: str, written: Iterable[Mapping[Any, Any]]) -> list[dict[str, Any]]:
    """The cases of a named axis, with their keys checked. Each may have a name."""
    cases = []
    for values in written:
        case = _variables({key: value for key, value in values.items() if normal_key(key) != CASE_NAME})
        for key, name in values.items():
            if normal_key(key) == CASE_NAME:
                case = {CASE_NAME: _case_name(axis, name)} | case
        cases.append(case)
    twice = _first_repeat(case[CASE_NAME] for case in cases if CASE_NAME in case)
    if twice:
        raise ValueError(f"{axis}: two cases have the name '{twice}'")
    return cases


def _case_name(axis: str, written: object) -> str:
    is_text = isinstance(written, str | int | float) and not isinstance(written, bool)
    name = " ".join(str(written).split())
    if not is_text or not 0 < len(name) <= MAX_CASE_NAME:
        raise ValueError(
            f"{axis}: a case's name should be a text of up to {MAX_CASE_NAME} letters, not {written!r}; "
            "put a word such as 'none' or 'true' in quotes"
        )
    return name


def _variables(values: Mapping[Any, Any]) -> dict[str, Any]:
    """`values`, under keys that are checked and spelled by `_variable`."""
    twice = _first_repeat(normal_key(_variable(key)) for key in values)
    if twice:
        raise ValueError(f"{twice} is given twice")
    return {_variable(key): value for key, value in values.items()}


def _variable(key: object) -> str:
    """A key that may be varied, with its section, and an `id`, in lower case."""
    section, dot, rest = str(key).strip().partition(".")
    section = normal_key(section)
    if section not in _VARIABLE_KEYS:
        raise ValueError(
            f"cannot vary '{key}': keys start with `env.` or `algorithm.`, or are `steps`, `start_from` or `from_step`"
        )
    if normal_key(rest) == "id":
        rest = "id"
    return section + dot + rest
