"""One or more sweeps, read once: their settings, by name and by environment.

A setting's learning curve over its seeds.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jamlab.errors import InputError
from jamlab.experiments.spec.environment import upgrade_env
from jamlab.experiments.spec.experiment import Experiment
from jamlab.experiments.spec.labels import SWEEP, Labels, told_apart, value_text
from jamlab.experiments.statistics import iqm, iqm_interval
from jamlab.experiments.store.groups import Group, group_trials
from jamlab.experiments.store.sweep_folder import MANIFEST, STAGES, SweepFolder
from jamlab.experiments.store.trial_folder import TrialFolder
from jamlab.files import to_json
from jamlab.settings import canonical
from jamlab.tracking.connection import flatten

MOST_POINTS = 400


class Band(NamedTuple):
    """The interquartile mean at each step, with its 95% interval, and how many seeds it rests on."""

    steps: NDArray[np.int64]
    iqm: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    seeds: int


def band(group: Group, name: str = "return") -> Band:
    """Of the seeds that got furthest, at the steps that they share. A long curve is thinned evenly."""
    curves = [
        {row["step"]: row[name] for row in f.record()["curve"] if row.get(name) is not None} for f in group.folders
    ]
    furthest = max(max(curve, default=0) for curve in curves)
    curves = [curve for curve in curves if curve and max(curve) >= 0.9 * furthest]
    if not curves or not (steps := sorted(set.intersection(*map(set, curves)))):
        return Band(np.empty(0, int), np.empty(0), np.empty(0), np.empty(0), 0)
    steps = steps[:: -len(steps) // MOST_POINTS][::-1]
    values = np.array([[curve[step] for curve in curves] for step in steps], float)
    low, high = iqm_interval(values, resamples=400)
    return Band(np.array(steps), iqm(values), low, high, len(curves))


class _ReadOnce(TrialFolder):
    """So that every part of a report sees the same state of a sweep that is still running."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._spec, self._record = super().spec(), super().record()

    def spec(self) -> Any:
        return self._spec

    def record(self) -> dict[str, Any]:
        return self._record


@dataclass(eq=False)
class Setting:
    """A group of trials under its `name`, and under the `short` one that it has within its environment."""

    group: Group
    sweep: str
    name: str = ""
    short: str = ""

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.group.summary()

    @cached_property
    def band(self) -> Band:
        return band(self.group)

    @cached_property
    def case(self) -> str:
        """The same for its like in another sweep."""
        return to_json(canonical({key: value for key, value in self.group.params.items() if key != SWEEP}))

    @property
    def scored(self) -> bool:
        return len(self.group.returns) > 0


@dataclass
class Environment:
    """The settings whose returns can be compared, in the order of the experiment file."""

    title: str
    key: str  # the title without the user's labels, for the names of files
    settings: list[Setting]
    mixed: bool = False  # each setting has an environment of its own

    @cached_property
    def ranking(self) -> list[Setting]:
        """Those that have a score, best first."""
        return [setting for setting in best_first(self.settings) if setting.scored]


def best_first(settings: Sequence[Setting]) -> list[Setting]:
    return sorted(settings, key=lambda setting: (not setting.scored, -(setting.summary["iqm"] or 0)))


class Sweeps:
    """`settings` are those that the report judges. Of a search they are the finalists, and `candidates` has all."""

    def __init__(self, folders: Sequence[SweepFolder], labels: Mapping[str, str] | None = None) -> None:
        self.folders = list(folders)
        parsed = [Experiment.parse(each.manifest["experiment"], str(each.path / MANIFEST)) for each in folders]
        self.experiments = dict(zip(_sweep_names(folders, parsed), parsed, strict=True))
        self.settings: list[Setting] = []
        self.candidates: list[Setting] = []
        for name, folder in zip(self.experiments, folders, strict=True):
            stages = (group_trials([_ReadOnce(trial.path) for trial in folder.folders(stage)]) for stage in STAGES)
            tried, finals = ([Setting(group, name) for group in groups] for groups in stages)
            self.settings += finals or tried
            self.candidates += tried if finals else []
        if self.several:
            self._add_differences()
        Labels(labels).check([setting.group.params for setting in self.everything], "label")
        self.labels = Labels({key: text for each in parsed for key, text in each.labels.items()} | dict(labels or {}))
        for settings in (self.settings, self.candidates):
            for setting, name in zip(settings, self._names(settings, within=False), strict=True):
                setting.name = setting.short = name
        self.environments = self._environments()

    @property
    def several(self) -> bool:
        return len(self.folders) > 1

    @property
    def everything(self) -> list[Setting]:
        return self.candidates + self.settings

    def trials(self) -> Iterator[tuple[Setting, dict[str, Any], TrialFolder]]:
        for setting in self.everything:
            for trial, folder in zip(setting.group.trials, setting.group.folders, strict=True):
                yield setting, trial, folder

    def differences(self) -> dict[str, list[str]]:
        """Each resolved value, package and piece of code that is not the same in all sweeps: what it is in each."""
        found: dict[str, dict[str, dict[str, None]]] = {}
        for setting in self.settings:
            spec, record = setting.group.folders[0].spec(), setting.group.folders[0].record()
            facts = {"env": spec.env, "algorithm": spec.algorithm, "steps": spec.steps, "code": spec.code}
            facts["version"] = record.get("versions", {}) | {"algorithm": setting.summary["algorithm_versions"]}
            for key, value in flatten(facts).items():
                found.setdefault(key, {name: {} for name in self.experiments})[setting.sweep][value_text(value)] = None
        cells = {key: ["; ".join(sorted(values)) for values in each.values()] for key, each in found.items()}
        return {key: row for key, row in cells.items() if len(set(row)) > 1}

    def _add_differences(self) -> None:
        """Each setting's parameters gain its sweep, and what the files say differently about the environment."""
        written = [flatten({"env": experiment.env}) for experiment in self.experiments.values()]
        keys = [key for each in written for key in each if len({repr(canonical(o.get(key))) for o in written}) > 1]
        keys += [key for setting in self.settings for key in setting.group.params]
        for setting in self.everything:
            spec, given = setting.group.folders[0].spec(), self.experiments[setting.sweep].given(setting.group.params)
            resolved = flatten({"env": spec.env, "algorithm": spec.algorithm, "steps": spec.steps})
            values = flatten(given) | resolved | setting.group.params
            params = {SWEEP: setting.sweep} | {key: values[key] for key in keys if key in values}
            setting.group = replace(setting.group, params=params | setting.group.params)

    def _names(self, settings: Sequence[Setting], within: bool) -> list[str]:
        everyone = [setting.group.params for setting in settings]
        names = [self.labels.name(params, filter(_is_env, params) if within else ()) for params in everyone]
        plain = [setting.name or setting.summary["algorithm"] for setting in settings]
        return told_apart([name or other for name, other in zip(names, plain, strict=True)], everyone)

    def _environments(self) -> list[Environment]:
        """If no two settings share an environment, they are all set side by side."""
        shared: dict[str, list[Setting]] = {}
        for setting in self.settings:
            env = _resolved_env(setting) if self.several else _env_params(setting)
            shared.setdefault(to_json(canonical(env)), []).append(setting)
        if len(shared) in (1, len(self.settings)):
            return [Environment("", "", self.settings, mixed=len(shared) > 1)]
        params = [max(map(_env_params, settings), key=len) for settings in shared.values()]
        titles = told_apart([self.labels.name(each) or "default environment" for each in params], params)
        for settings in shared.values():
            for setting, short in zip(settings, self._names(settings, within=True), strict=True):
                setting.short = short
        return list(map(Environment, titles, map(Labels().name, params), shared.values()))


def _is_env(key: str) -> bool:
    return key.partition(".")[0] == "env"


def _env_params(setting: Setting) -> dict[str, Any]:
    return {key: value for key, value in setting.group.params.items() if _is_env(key)}


def _resolved_env(setting: Setting) -> dict[str, Any]:
    """With the options that later releases added, unless that would import the user's code."""
    env = setting.group.folders[0].spec().env
    with suppress(InputError):
        return env if ":" in to_json([env["id"], *(w["id"] for w in env.get("wrappers", ()))]) else upgrade_env(env)
    return env


def _sweep_names(folders: Sequence[SweepFolder], experiments: Sequence[Experiment]) -> list[str]:
    """The shortest kind of name that tells them apart."""
    paths = [folder.path.resolve() for folder in folders]
    kinds = [each.name for each in experiments], [p.name for p in paths], [f"{p.parent.name}/{p.name}" for p in paths]
    for names in (*kinds, list(map(str, paths))):
        if len(set(names)) == len(names):
            return names
    raise InputError(f"{max(paths, key=paths.count)}: is given twice")
