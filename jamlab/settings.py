"""Typed settings whose errors name the key and the cause, and suggest a spelling."""

import difflib
import importlib
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator

from jamlab.errors import InputError


class Settings(BaseModel):
    """Base of every settings model: immutable, finite numbers, keys in any letter case, no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, data: Any, source: str = "", prefix: str = "") -> Self:
        """Validate `data`. Errors read `source: prefix.key: cause`."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            # A union reports once per alternative; the deepest one got furthest.
            first = error.errors()[0]
            rivals = [entry for entry in error.errors() if entry["loc"][:1] == first["loc"][:1]]
            problem = max(rivals, key=lambda entry: len(entry["loc"]))
            key = ".".join(part for part in (prefix, _key_path(problem, data)) if part)
            raise InputError(": ".join(part for part in (source, key, _cause(problem)) if part)) from None

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        known = {name.lower(): name for name in cls.model_fields}
        matched = {}
        for key, value in data.items():
            name = known.get(normal_key(key), key)
            if name not in cls.model_fields and cls.model_config.get("extra") == "forbid":
                raise ValueError(unknown("key", key, cls.model_fields))
            if name in matched:
                raise ValueError(f"the key '{name}' is given twice")
            matched[name] = value
        return matched

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_yes_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = str(cls.model_fields[info.field_name or ""].annotation)
        if isinstance(value, bool) and not re.search(r"bool|Any", annotation):
            raise ValueError(f"expected a value, not {str(value).lower()}")
        return value


def normal_key(key: Any) -> str:
    return re.sub(r"[- ]", "_", str(key).strip().lower())


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes`, whose keys may be in any letter case. A mapping changes a mapping key by key."""
    left = {normal_key(key): (key, value) for key, value in base.items()}
    changed = {}
    for key, value in changes.items():
        _, old = left.pop(normal_key(key), (None, None))
        changed[key] = merged(old, value) if isinstance(old, Mapping) and isinstance(value, Mapping) else value
    return dict(left.values()) | changed


def value_text(value: Any) -> str:
    """A value as tables, labels and MLflow spell it."""
    if isinstance(value, float):
        return short if float(short := f"{value:.6g}") == value else repr(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{value_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(value_text, value)) + "]"
    return "none" if value is None else str(value)


def canonical(value: Any, ordered: bool = False) -> Any:
    """A form whose JSON is the same for equal values: 1 and 1.0, and unless `ordered`, keys in any order."""
    if isinstance(value, Mapping):
        pairs = [[key, canonical(item, ordered)] for key, item in value.items()]
        return {"pairs": pairs if ordered else sorted(pairs, key=lambda pair: repr(pair[0]))}
    if isinstance(value, list | tuple):
        return [canonical(item, ordered) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def same(first: Any, second: Any, ordered: bool = False) -> bool:
    """Whether two settings are equal. True is not 1."""
    return repr(canonical(first, ordered)) == repr(canonical(second, ordered))


def is_plain(value: Any) -> bool:
    """Whether JSON holds a value without loss."""
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def unknown(kind: str, name: Any, choices: Iterable[str]) -> str:
    """A message for a name that is not among `choices`, with the nearest of them."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    advice = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(choices)}"
    return f"unknown {kind} '{name}'; {advice}"


def import_object(path: str) -> Any:
    """The object that `package.module:name` names."""
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


def _key_path(problem: Mapping[str, Any], data: Any) -> str:
    """The error's place as the user wrote it, without the type names that pydantic adds for unions."""
    parts = []
    for part in problem["loc"]:
        if isinstance(data, Mapping):
            data_keys = {normal_key(key): key for key in data}
            if normal_key(part) in data_keys:
                data = data[data_keys[normal_key(part)]]
                parts.append(str(part))
        elif isinstance(data, list | tuple) and isinstance(part, int) and part < len(data):
            data = data[part]
            parts.append(f"item {part + 1}")
    if problem["type"] == "missing":
        parts.append(str(problem["loc"][-1]))
    return ".".join(parts).replace(".item", " item")


def _cause(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "missing":
        return "is required"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    given = problem["input"]
    message = problem["msg"].removeprefix("Input ").split(", unable to parse")[0]
    if problem["type"] in ("model_type", "dict_type"):
        message = "should be a mapping of keys to values"
    comma = isinstance(given, str) and re.fullmatch(r"-?\d+,\d+", given)
    hint = "; write numbers with a decimal point and no thousands separator" if comma else ""
    return f"{message}, not {repr(given)[:60]}{hint}"
