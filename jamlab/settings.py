"""Typed settings whose errors name the key and the cause, and suggest a spelling.

`Settings` is a pydantic model that matches keys loosely, and turns pydantic's list of errors into one message. The
functions merge, compare and print plain settings. `canonical` goes into the identities of stored trials, so what it
returns must stay the same from release to release.
"""

import difflib
import importlib
import math
import re
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator

from jamlab.errors import InputError

_Problem = Mapping[str, Any]  # an entry of pydantic's `ValidationError.errors()`


class Settings(BaseModel):
    """Base of every settings model: immutable, finite numbers, keys and choices in any case, no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, data: object, source: str = "", prefix: str = "") -> Self:
        """Validate `data`. Errors read `source: prefix.key: cause`."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problem = _first_problem(error)
            key = _join_present(".", prefix, _key_path(problem, data))
            raise InputError(_join_present(": ", source, key, _cause(problem))) from None

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, data: Any) -> Any:
        """Spell each key as its field is spelled, and refuse unknown and repeated ones."""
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
        """YAML reads `yes` as True, which pydantic would take as 1."""
        if not isinstance(value, bool):
            return value
        annotation = str(cls.model_fields[info.field_name or ""].annotation)
        if not re.search(r"bool|Any", annotation):
            raise ValueError(f"expected a value, not {str(value).lower()}")
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _match_choice(cls, value: Any, info: ValidationInfo) -> Any:
        """Spell one of a field's fixed choices as the field does."""
        if not isinstance(value, str):
            return value
        choices = _choices_in(cls.model_fields[info.field_name or ""].annotation)
        return next((choice for choice in choices if normal_key(choice) == normal_key(value)), value)


def _choices_in(annotation: Any) -> list[str]:
    """The texts of a `Literal`, which may be one alternative of a union."""
    if get_origin(annotation) is Literal:
        return [choice for choice in get_args(annotation) if isinstance(choice, str)]
    if get_origin(annotation) in (Union, UnionType):
        return [choice for alternative in get_args(annotation) for choice in _choices_in(alternative)]
    return []


def normal_key(key: object) -> str:
    """The spelling by which keys are compared: lower case, with underscores for hyphens and spaces."""
    return re.sub(r"[- ]", "_", str(key).strip().lower())


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes`, whose keys may be in any letter case. A mapping changes a mapping key by key."""
    unchanged = {normal_key(key): (key, value) for key, value in base.items()}
    changed = {}
    for key, new in changes.items():
        _, old = unchanged.pop(normal_key(key), (None, None))
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            changed[key] = merged(old, new)
        else:
            changed[key] = new
    return dict(unchanged.values()) | changed


def value_text(value: object) -> str:
    """A value as tables, labels and MLflow spell it."""
    if isinstance(value, float):
        short = f"{value:.6g}"
        return short if float(short) == value else repr(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{value_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(value_text, value)) + "]"
    return "none" if value is None else str(value)


def canonical(value: object, ordered: bool = False) -> object:
    """A form whose JSON is the same for equal values: 1 and 1.0, and unless `ordered`, keys in any order."""
    if isinstance(value, Mapping):
        pairs = [[key, canonical(item, ordered)] for key, item in value.items()]
        if not ordered:
            pairs.sort(key=lambda pair: repr(pair[0]))
        return {"pairs": pairs}
    if isinstance(value, list | tuple):
        return [canonical(item, ordered) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def same(first: object, second: object, ordered: bool = False) -> bool:
    """Whether two settings are equal. True is not 1."""
    return repr(canonical(first, ordered)) == repr(canonical(second, ordered))


def is_plain(value: object) -> bool:
    """Whether JSON holds a value without loss."""
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, str | int)


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """A message for a name that is not among `choices`, with the nearest of them."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    advice = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(choices)}"
    return f"unknown {kind} '{name}'; {advice}"


def import_object(path: str) -> Any:
    """The object that `package.module:name` names."""
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


def _join_present(separator: str, *parts: str) -> str:
    return separator.join(part for part in parts if part)


def _first_problem(error: ValidationError) -> _Problem:
    """That of the first key at fault. A union reports one for each alternative, and the deepest got furthest."""
    problems = error.errors()
    first_key = problems[0]["loc"][:1]
    alternatives = [problem for problem in problems if problem["loc"][:1] == first_key]
    return max(alternatives, key=lambda problem: len(problem["loc"]))


def _key_path(problem: _Problem, data: object) -> str:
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


def _cause(problem: _Problem) -> str:
    """Pydantic's message, reworded to follow the key."""
    if problem["type"] == "missing":
        return "is required"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] in ("model_type", "dict_type"):
        expected = "should be a mapping of keys to values"
    else:
        expected = problem["msg"].removeprefix("Input ").split(", unable to parse")[0]
    given = problem["input"]
    cause = f"{expected}, not {repr(given)[:60]}"
    if isinstance(given, str) and re.fullmatch(r"-?\d+,\d+", given):
        cause += "; write numbers with a decimal point and no thousands separator"
    return cause
