"""The `env` and `algorithm` sections of an experiment: an id, and its keys."""

from collections.abc import Mapping
from typing import Any

from jamlab.errors import InputError
from jamlab.settings import normal_key


def split_id(section: object, name: str, required: bool = True) -> tuple[str, dict[str, Any]]:
    """A section's `id`, and its other keys. A text is an id alone. Messages call the section `name`."""
    if isinstance(section, str):
        return section, {}
    if not isinstance(section, Mapping):
        raise InputError(f"{name}: should be a mapping with an id, not {section!r}")
    given_id = next((value for key, value in section.items() if normal_key(key) == "id"), "")
    if required and not given_id:
        raise InputError(f"{name}.id: is required")
    return str(given_id).strip(), {key: value for key, value in section.items() if normal_key(key) != "id"}


def pop_key(values: dict[str, Any], name: str, section: str) -> Any:
    """Take a key out of a section, in whatever letter case it is written. Returns its value, or None."""
    spellings = [key for key in values if normal_key(key) == name]
    if len(spellings) > 1:
        raise InputError(f"{section}: the key '{name}' is given twice")
    return values.pop(spellings[0]) if spellings else None


def as_spelled(values: Mapping[str, Any], known: Mapping[str, Any], section: str) -> dict[str, Any]:
    """`values`, written as the `known` defaults are: keys in their letter case, and 1e3 as 1000 beside an integer."""
    spellings = {normal_key(name): name for name in known}
    matched = {}
    for key, value in values.items():
        name = key if key in known else spellings.get(normal_key(key), key)
        if name in matched:
            raise InputError(f"{section}: the key '{name}' is given twice")
        takes_integer = type(known.get(name)) is int or name == "max_episode_steps"  # whose default may be None
        if takes_integer and isinstance(value, float) and value.is_integer():
            value = int(value)
        matched[name] = value
    return matched
