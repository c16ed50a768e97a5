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
