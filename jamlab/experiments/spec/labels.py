"""Settings in few words, for tables, legends and the names of folders and runs.

The user's own names for keys, values and whole settings.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from jamlab.errors import InputError
from jamlab.settings import normal_key, same, unknown, value_text
from jamlab.yaml_input import parse_yaml


def label(params: Mapping[str, Any], among: Iterable[str] = ()) -> str:
    """A setting in few words, such as `noise=0.75 sac-adper`. Keys lose their section unless that would confuse."""
    keys = {*params, *among}
    words = []
    for key, value in params.items():
        short = key.partition(".")[2] or key
        text = value_text(value)
        if short == "id":
            words.append(text)
        else:
            words.append(f"{key if {f'env.{short}', f'algorithm.{short}'} <= keys else short}={text}")
    return " ".join(words)


SWEEP = "sweep"  # the key that tells sweeps apart when several are compared
_BETWEEN = re.compile(rf",\s*(?=(?:env|algorithm|steps|{SWEEP})\b[^=,]*=)", re.IGNORECASE)
Params = Mapping[str, Any]


class Labels:
    """`KEY` names a key, `KEY=VALUE` one of its values, and `KEY=VALUE, KEY=VALUE` values that come together."""

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        self.given = dict(given or {})
        self._keys = {normal_key(key): text for key, text in self.given.items() if "=" not in key}
        cases = [(_Case(written), text) for written, text in self.given.items() if "=" in written]
        self._cases = sorted(cases, key=lambda pair: -len(pair[0].values))

    def check(self, settings: Sequence[Params], source: str) -> None:
        """Refuse a label that is blank, or fits none of the settings."""
        keys = dict.fromkeys(key for params in settings for key in params)
        for written, text in self.given.items():
            if not str(text).strip():
                raise InputError(f"{source}: '{written}' has no text")
            if not keys:
                raise InputError(f"{source}: '{written}' names nothing, since nothing is varied")
            if "=" not in written and normal_key(written) not in map(normal_key, keys):
                raise InputError(f"{source}: {unknown('varied key', written, keys)}")
            if "=" in written and not any(map(_Case(written).keys_in, settings)):
                values = (f"{key}={value_text(value)}" for params in settings for key, value in params.items())
                choices = [*dict.fromkeys(values)][:50]
                raise InputError(f"{source}: {unknown('setting', written, choices)}")

    def heading(self, key: str, among: Iterable[str]) -> str:
        """A key, as the heading of a column."""
        plain = key.removesuffix(".id") if _reads_alone(key) else label({key: ""}, among)[:-1]
        return self._keys.get(normal_key(key), plain)

    def value(self, key: str, value: Any) -> str:
        """A value, in the column of its key."""
        return next((text for case, text in self._cases if case.keys_in({key: value})), value_text(value))

    def joins_keys(self, params: Params) -> bool:
        """Whether one label stands for several of a setting's keys."""
        return any(len(case.keys_in(params)) > 1 for case, _ in self._cases)

    def name(self, params: Params, omitted: Iterable[str] = ()) -> str:
        """A setting in few words. Those that tell only of the `omitted` keys are left out."""
        left, omitted = dict(params), set(omitted)
        words: dict[str, str] = {}
        for case, text in self._cases:
            if keys := case.keys_in(left):
                left = {key: value for key, value in left.items() if key not in keys}
                words |= {} if omitted >= set(keys) else {keys[0]: str(text)}
        labelled = bool(words) or SWEEP in params
        for key in left.keys() - omitted:
            own = None if _reads_alone(key) else self._keys.get(normal_key(key))
            plain = left[key] if key == SWEEP else label({key: left[key]}, params)
            words[key], labelled = f"{own}={value_text(left[key])}" if own else plain, labelled or bool(own)
        return (", " if labelled else " ").join(words[key] for key in params if key in words)


class _Case:
    def __init__(self, written: str) -> None:
        pairs = (part.partition("=") for part in _BETWEEN.split(written))
        self.values = {normal_key(key): _readings(value.strip()) for key, _, value in pairs}

    def keys_in(self, params: Params) -> list[str]:
        """The keys of a setting that has all these values; none if it does not."""
        keys = [key for key, value in params.items() if self._has(key, value)]
        return keys if len(keys) == len(self.values) else []

    def _has(self, key: str, value: Any) -> bool:
        readings = self.values.get(normal_key(key), [])
        return any(same(each, value) or each == value_text(value) for each in readings)


def _reads_alone(key: str) -> bool:
    """Whether its values need no key before them."""
    return key.endswith(".id") or key == SWEEP


def _readings(text: str) -> list[Any]:
    """A value may be written as in the experiment file, or as a table shows it."""
    with suppress(InputError):
        return [text, parse_yaml(text, "labels")]
    return [text]


def told_apart(names: Sequence[str], settings: Sequence[Params]) -> list[str]:
    """`names`, with the values after any that two settings share, and a number if even those read alike."""
    counts, seen = Counter(names), Counter[str]()
    distinct = []
    for name, params in zip(names, settings, strict=True):
        name += f" ({label(params)})" * (counts[name] > 1 and name != label(params))
        seen[name] += 1
        distinct.append(name + f" #{seen[name]}" * (seen[name] > 1))
    return distinct
