"""The forms that an environment's `scenario` argument may take.

A key comes from the mapping that was given, else from the file, else from the defaults. A nested mapping changes the
file's key by key, but replaces a default whole.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from jamlab.errors import InputError
from jamlab.settings import Settings, normal_key
from jamlab.yaml_input import read_yaml

ScenarioT = TypeVar("ScenarioT", bound=Settings)


def load_scenario(model: type[ScenarioT], given: Any, defaults: Mapping[str, Any] | None = None) -> ScenarioT:
    """A scenario from None, a YAML path, or a mapping of keys that may name a `file` to start from.

    Keys that are left out come from `defaults`, then from the model.
    """
    if isinstance(given, model):
        return given
    if isinstance(given, str | Path):
        given = {"file": given}
    if not isinstance(given, Mapping | None):
        raise InputError(f"should be a file name or a mapping, not {given!r}")
    changes = dict(given or {})
    file = changes.pop("file", None)
    stored = read_yaml(Path(str(file))) if file is not None else {}
    if not isinstance(stored, Mapping):
        raise InputError(f"{file}: should be a mapping of keys to values")
    values = {**(defaults or {}), **_normal_keys(stored, file)}
    keys_in_file = {normal_key(key) for key in stored}
    for key, change in _normal_keys(changes, "scenario").items():
        if key in keys_in_file:
            values[key] = _merged(values[key], change)
        else:
            values[key] = change
    return model.parse(values, source=str(file or ""))


def _normal_keys(values: Mapping[str, Any], source: Any) -> dict[str, Any]:
    normal = {normal_key(key): value for key, value in values.items()}
    if len(normal) < len(values):
        raise InputError(f"{source}: a key is given twice, in different letter case")
    return normal


def _merged(base: Any, change: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(change, Mapping)):
        return change
    merged = dict(base)
    for key, value in change.items():
        merged[key] = _merged(base.get(key), value)
    return merged
