"""Loading an experiment from a file, a shipped name or a mapping, with the overrides of `--set`."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jamlab.errors import InputError
from jamlab.experiments.spec.environment import file_options
from jamlab.experiments.spec.experiment import Experiment, names_cases
from jamlab.experiments.spec.metric import metric_section
from jamlab.experiments.spec.overrides import Overrides, apply_overrides, parse_overrides
from jamlab.experiments.spec.shipped import shipped_experiments
from jamlab.experiments.spec.user_modules import look_in
from jamlab.files import user_path
from jamlab.settings import normal_key, unknown
from jamlab.yaml_input import read_yaml

ExperimentSource = str | Path | Mapping[str, Any] | Experiment


def load_experiment(source: ExperimentSource, overrides: Overrides = None) -> Experiment:
    """Read and check an experiment, without resolving its trials.

    Args:
        source: A YAML path, a shipped name or a mapping.
        overrides: Dotted keys and their values, or `KEY=VALUE` texts. An override pins a key that was varied.
    """
    values, label, folder = _read(source)
    look_in([folder, Path.cwd()])
    for key, value in values.items():
        if normal_key(key) in ("env", "algorithm") and isinstance(value, str):
            values[key] = {"id": value}  # so that an override can set its keys
        if normal_key(key) == "metric" and isinstance(value, str):
            values[key] = metric_section(value)
    changes = _with_full_paths(parse_overrides(overrides), values)
    if isinstance(changes.get("metric"), str):
        changes["metric"] = metric_section(changes["metric"])
    experiment = Experiment.parse(apply_overrides(values, changes), label)
    # An override may drop a case that the file has a label for.
    if experiment.labels and not isinstance(source, Experiment) and not any(map(_changes_cases, changes)):
        experiment.check_labels(label)
    experiment = _pin_overridden(experiment, changes)
    experiment.set_origin(label, folder)
    return experiment


def _read(source: ExperimentSource) -> tuple[dict[str, Any], str, Path]:
    """An experiment's unchecked values, what messages call it, and the folder that its files are found from."""
    if isinstance(source, Experiment):
        return source.model_dump(), source.source, source.folder
    if isinstance(source, Mapping):
        return dict(source), "experiment", Path.cwd()
    path = _find(source)
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise InputError(f"{source}: should be a mapping with the keys env, algorithm and steps")
    if "name" not in map(normal_key, values):
        values["name"] = path.stem
    return values, str(source), path.resolve().parent


def _changes_cases(key: str) -> bool:
    return normal_key(key.partition(".")[0]) in ("sweep", "search")


def _with_full_paths(changes: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A file that an override names was typed in the working folder, not in the experiment file's."""
    if not any(isinstance(value, str) and key.startswith("env.") for key, value in changes.items()):
        return changes
    env = next(section for key, section in apply_overrides(values, changes).items() if normal_key(key) == "env")
    file_keys = set()
    for name in file_options(env):
        file_keys |= {f"env.{name}", f"env.{name}.file"}
    located = dict(changes)
    for key, value in changes.items():
        if key in file_keys and isinstance(value, str):
            located[key] = str(user_path(value).resolve())
    return located


def _pin_overridden(experiment: Experiment, changes: Mapping[str, Any]) -> Experiment:
    """The experiment without the axes, cases and ranges that would vary a key which an override has set."""
    pinned = _keys_set(changes)
    sweep = {}
    for name, values in experiment.sweep.items():
        if names_cases(name, values):
            values = _cases_that_agree(name, values, pinned)
        if normal_key(name) not in pinned:
            sweep[name] = values
    search = experiment.search
    if search:
        ranges = {key: values for key, values in search.ranges.items() if normal_key(key) not in pinned}
        search = search.model_copy(update={"ranges": ranges}) if ranges else None
    return experiment.model_copy(update={"sweep": sweep, "search": search})


def _keys_set(changes: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each dotted key that the overrides give a value, those inside a whole section included."""
    keys = {}
    for name, value in changes.items():
        key = prefix + normal_key(name)
        keys[key] = value
        if key in ("env", "algorithm") and isinstance(value, str):
            keys[f"{key}.id"] = value
        if isinstance(value, Mapping):
            keys |= _keys_set(value, f"{key}.")
    return keys


def _cases_that_agree(axis: str, cases: list[dict[str, Any]], pinned: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The cases that have each pinned key at its value, or do not have it."""
    for key in dict.fromkeys(itertools.chain.from_iterable(cases)):
        if normal_key(key) not in pinned:
            continue
        value = pinned[normal_key(key)]
        cases = [case for case in cases if case.get(key, value) == value]
        if not cases:
            raise InputError(f"--set {key}: it varies under sweep.{axis}, where no case has this value")
    return cases


def _find(source: str | Path) -> Path:
    """The file at this path, or else that of the shipped experiment of this name."""
    path = user_path(source)
    if path.is_file():
        return path
    shipped = shipped_experiments()
    if str(source).lower() in shipped:
        return shipped[str(source).lower()]
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"{source}: no such file")
    raise InputError(f"{source}: no such file, and {unknown('shipped experiment', source, shipped)}")
