"""Carrying on with a sweep that was begun under other defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jamlab.envs import evaluator_class
from jamlab.experiments.spec.algorithm import upgrade_algorithm
from jamlab.experiments.spec.environment import upgrade_env
from jamlab.experiments.spec.identity import setting_identity
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.settings import normal_key, same

SECTIONS = ("env", "algorithm")
_ABSENT = object()


def upgraded(stored: TrialSpec) -> TrialSpec:
    """A stored trial with the settings that were added since, at the values that leave it as it was."""
    return replace(stored, env=upgrade_env(stored.env), algorithm=upgrade_algorithm(stored.algorithm))


class StoredIdentities:
    """The identity of stored trials under today's settings, worked out once for all seeds of a setting."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def of(self, spec: TrialSpec) -> str:
        if (text := spec.settings_text()) not in self._known:
            self._known[text] = setting_identity(upgraded(spec))
        return self._known[text]


@dataclass(frozen=True)
class Precedent:
    """One setting of a sweep: as it was stored, and as the same words resolve today."""

    stored: TrialSpec
    today: TrialSpec

    def differences(self) -> dict[str, tuple[Any, Any]]:
        """The stored value and today's, by dotted key."""
        found, modelled = {}, evaluator_class(self.today.env["id"]).options_model is not None
        for section in SECTIONS:
            stored, today = getattr(self.stored, section), getattr(self.today, section)
            for key in stored | today:
                if not same(stored.get(key), today.get(key), ordered=section == "env" and modelled):
                    found[f"{section}.{key}"] = stored.get(key), today.get(key)
        return found

    def carry_over(self, spec: TrialSpec, given: Mapping[str, Any]) -> TrialSpec:
        """`spec` with the stored value of each default that has changed. What the user has `given` stays."""
        sections = {}
        for name in SECTIONS:
            new, today, stored = (getattr(each, name) for each in (spec, self.today, self.stored))
            sections[name] = _carried(new, today, stored, given[name]) if new["id"] == stored["id"] else new
        return replace(spec, env=sections["env"], algorithm=sections["algorithm"])


def given_value(given: Any, key: str) -> Any:
    """What the user wrote under a dotted key, in whatever letter case; a mark if nothing."""
    for name in key.split("."):
        entries = given.items() if isinstance(given, Mapping) else ()
        given = next((value for written, value in entries if normal_key(written) == normal_key(name)), _ABSENT)
    return given


def is_given(given: Any, key: str) -> bool:
    return given_value(given, key) is not _ABSENT


def _carried(new: Any, today: Any, stored: Any, given: Any) -> Any:
    if all(isinstance(each, Mapping) for each in (new, today, stored)):
        keys = [*new, *(key for key in stored if key not in new and key not in today)]
        parts = {}
        for key in keys:
            inner_new, inner_today, inner_stored = (each.get(key, _ABSENT) for each in (new, today, stored))
            parts[key] = _carried(inner_new, inner_today, inner_stored, given_value(given, key))
        return {key: value for key, value in parts.items() if value is not _ABSENT}
    return stored if given is _ABSENT and same(new, today) else new
