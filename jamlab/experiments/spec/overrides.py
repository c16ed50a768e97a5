"""Setting dotted keys, such as `env.noise`, in nested settings.

`--set`, the cases of a sweep and the conditions of an evaluation all come through here. A key matches one that is there
already in any letter case, and missing sections are made on the way.
"""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from jamlab.errors import InputError
from jamlab.experiments.spec.environment import file_options
from jamlab.settings import normal_key
from jamlab.yaml_input import parse_yaml

Overrides = Mapping[str, Any] | Iterable[str] | None


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """`KEY=VALUE` texts, with YAML values, as a mapping. A mapping passes through."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed = {}
    for text in overrides or ():
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {text}: write KEY=VALUE, such as env.noise=0.75")
        parsed[key.strip()] = parse_yaml(value, f"--set {key}")
    return parsed


def apply_overrides(values: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """A copy of `values` with each dotted key set."""
    result = copy.deepcopy(dict(values))
    for key, value in parse_overrides(overrides).items():
        *parents, last = _split(key)
        section = result
        for name in parents:
            name = _as_written(section, name)
            inner = section.get(name)
            if isinstance(inner, str) and section is _env(result) and normal_key(name) in file_options(section):
                inner = {"file": inner}  # the long form of `option: FILE`, which can take further keys
            if not isinstance(inner, Mapping | None):
                raise InputError(f"{key}: cannot be set, because '{name}' is {inner!r} and has no keys")
            section[name] = dict(inner or {})
            section = section[name]
        section[_as_written(section, last)] = copy.deepcopy(value)
    return result


def _split(key: str) -> list[str]:
    """The keys under `sweep`, `search.ranges` and `labels` are themselves dotted."""
    for prefix in ("sweep.", "search.ranges.", "labels."):
        if key.startswith(prefix):
            return [*prefix.split(".")[:-1], key.removeprefix(prefix)]
    return key.split(".")


def _as_written(section: Mapping[str, Any], name: str) -> str:
    """The section's own spelling of a key, or `name` if it has none."""
    return next((key for key in section if normal_key(key) == normal_key(name)), name)


def _env(values: Mapping[str, Any]) -> Any:
    return values.get(_as_written(values, "env"))
