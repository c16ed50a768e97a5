"""An environment under other conditions: with keys changed, drawn from a `mixture`, or named in `evaluate_on`."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from jamlab.envs import Evaluator, evaluator_class, make_evaluator
from jamlab.envs.factory import without_mixture
from jamlab.envs.mixture import shape_of
from jamlab.errors import InputError
from jamlab.experiments.spec.environment import named_files, resolve_env, spaces_of
from jamlab.experiments.spec.overrides import Overrides, apply_overrides, parse_overrides
from jamlab.experiments.spec.sections import split_id
from jamlab.files import to_json
from jamlab.notices import notify
from jamlab.settings import Settings, normal_key, same

MAX_CASES = 256


class Spread(Settings):
    """`count` evenly spaced values."""

    low: float
    high: float
    count: int = Field(8, ge=2, le=MAX_CASES)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.low < self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g})")
        return self

    def values(self) -> list[float]:
        spaced = (float(f"{value:.12g}") for value in np.linspace(self.low, self.high, self.count))
        return [int(value) if value.is_integer() else value for value in spaced]


def resolve_section(section: Any, folder: Path) -> dict[str, Any]:
    """`resolve_env` of a section as it was written: files are found from `folder`, and a mixture is spelled out."""
    files = {f"env.{name}": str(file) for name, file in named_files(section, folder).items()}
    section = apply_overrides({"env": section}, files)["env"]
    written = [section.pop(key) for key in list(section) if normal_key(key) == "mixture"]
    if len(written) > 1:
        raise InputError("env: the key 'mixture' is given twice")
    base = resolve_env(section)
    if not written or written[0] is None:
        return base
    cases, fixed = [], ("id", "wrappers", "mixture", *evaluator_class(base["id"]).policy_options)
    for number, changes in enumerate(_cases(written[0]), 1):
        try:
            case = changed_env(
                base, {f"env.{str(key).removeprefix('env.')}": value for key, value in changes.items()}, folder
            )
        except InputError as error:
            raise InputError(f"env.mixture, case {number}: {error}") from None
        if key := next((key for key in fixed if case.get(key) != base.get(key)), None):
            raise InputError(f"env.mixture, case {number}: {key} must be the same in all cases")
        cases.append({key: value for key, value in case.items() if key not in base or not same(value, base[key], True)})
    make_evaluator(*split_id(mixed := base | {"mixture": cases}, "env"))  # refuses what it could not score
    return mixed


def changed_env(env: Mapping[str, Any], overrides: Overrides, folder: Path = Path()) -> dict[str, Any]:
    """A resolved `env` with the `env.` keys in `overrides` set, and checked. Any change starts without its mixture."""
    if not (changes := parse_overrides(overrides)):
        env = resolve_env(env)
    else:
        env = without_mixture(env)
        for key in changes:
            section, *names = map(normal_key, key.split("."))
            if section != "env" or not names:
                raise InputError(f"{key}: only the environment can change here; keys start with `env.`")
            known = evaluator_class(env.get("id", ""))
            if names == ["id"] and str(changes[key]).lower() != env.get("id", "").lower() and known.options_model:
                env = {}  # its options mean nothing to another environment
            if len(names) > 1 and names[0] in known.file_options and names[1] in known.source_keys:
                env.pop(names[0], None)  # or what is stored would override the new source, key by key
        env = resolve_section(apply_overrides({"env": env}, changes)["env"], folder)
    if not evaluator_class(env["id"]).options_model:
        spaces_of(to_json(env))  # nothing else has checked these options
    return env


def held_out(env: Mapping[str, Any], name: str, changes: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A condition of `evaluate_on`. One that a policy trained in `env` could not play is refused before training."""
    try:
        condition, known = changed_env(without_mixture(env), changes, folder), evaluator_class(env["id"])
        if key := next((key for key in ("id", *known.policy_options) if condition.get(key) != env.get(key)), None):
            raise InputError(f"env.{key} must stay as it is in training")
        if [each["id"] for each in condition.get("wrappers", ())] != [each["id"] for each in env.get("wrappers", ())]:
            raise InputError("env.wrappers must be those of training, with any arguments")
        (trained, actions), (met, own_actions) = spaces_of(to_json(env)), spaces_of(to_json(condition))
        # An evaluator with its own `adapt` may carry a policy over to other observations.
        if actions != own_actions or (known.adapt is Evaluator.adapt and shape_of(trained) != shape_of(met)):
            raise InputError("changes the observations or the actions of training")
    except InputError as error:
        raise InputError(f"evaluate_on.{name}: {error}") from None
    if known.phases is not Evaluator.phases and len(make_evaluator(*split_id(condition, "env")).phases()) > 1:
        notify(
            f"evaluate_on.{name}: the environment changes, and the table has its first mission. "
            "`jamlab evaluate` on the sweep's folder shows the later ones too"
        )
    return condition


def _cases(written: Any) -> list[Mapping[str, Any]]:
    """A list of cases stands as it is. Keys with their values give every combination."""
    if isinstance(written, Mapping) and written:
        axes = dict(_axes(written))
        count, cases = (
            math.prod(map(len, axes.values())),
            (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())),
        )
    elif isinstance(written, list) and written and all(isinstance(case, Mapping) for case in written):
        count, cases = len(written), (case for case in written)
    else:
        raise InputError("env.mixture: should be keys with their values, such as {noise: [0, 1]}, or a list of cases")
    if count > MAX_CASES:
        raise InputError(f"env.mixture: has {count:,} cases; the limit is {MAX_CASES}")
    return list(cases)


def _axes(written: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, values in written.items():
        key = f"{prefix}{name}"
        if isinstance(values, Mapping) and {"low", "high"} & set(map(normal_key, values)):
            yield key, Spread.parse(values, prefix=f"env.mixture.{key}").values()
        elif isinstance(values, Mapping) and values:
            yield from _axes(values, f"{key}.")
        elif isinstance(values, list) and values:
            yield key, values
        else:
            raise InputError(f"env.mixture.{key}: should be a list of values, or have low and high, not {values!r}")
