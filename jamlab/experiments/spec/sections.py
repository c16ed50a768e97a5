"""The `env` and `algorithm` sections of an experiment: an id, and its keys."""

from collections.abc import Mapping
from typing import Any

from jamlab.errors import InputError
from jamlab.settings import normal_key


def split_id(section: Any, name: str, required: bool = True) -> tuple[str, dict[str, Any]]:
    """A section's `id`, and its other keys."""
    if isinstance(section, str):
        return section, {}
    if not isinstance(section, Mapping):
        raise InputError(f"{name}: should be a mapping with an id, not {section!r}")
    found = next((value for key, value in section.items() if normal_key(key) == "id"), "")
    if required and not found:
        raise InputError(f"{name}.id: is required")
    return str(found).strip(), {key: value for key, value in section.items() if normal_key(key) != "id"}


def as_spelled(values: Mapping[str, Any], known: Mapping[str, Any], section: str) -> dict[str, Any]:
    """`values`, written as the `known` defaults are: keys in their letter case, and 1e3 as 1000 beside an integer."""
    spellings = {normal_key(name): name for name in known}
    matched = {}
    for key, value in values.items():
        if (name := key if key in known else spellings.get(normal_key(key), key)) in matched:
            raise InputError(f"{section}: the key '{name}' is given twice")
        whole = isinstance(value, float) and value.is_integer()
        matched[name] = int(value) if whole and (type(known.get(name)) is int or name == "max_episode_steps") else value
    return matched
