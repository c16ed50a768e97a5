"""Find the columns that hold the stage, the level and the outcome."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from jamlab.errors import InputError
from jamlab.fusion.reading.settings import ReadSettings
from jamlab.simulation_file import SIMULATION_COLUMNS

ROLES = ("stage", "sir", "success", "successes", "trials")


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    columns: dict[str, int]  # by role: sir; success, or successes and trials; perhaps stage
    linear: bool  # whether the levels are power ratios

    @property
    def unused(self) -> list[str]:
        return [name for index, name in enumerate(self.names) if name and index not in self.columns.values()]


def settings_for(cells: Sequence[object], settings: ReadSettings) -> ReadSettings:
    """Options that describe the user's own tables must not misread a simulation's file beside them."""
    if tuple(_plain(str(cell)) for cell in cells) != SIMULATION_COLUMNS:
        return settings
    absent = {f"{role}_column": None for role, name in _given(settings).items() if name not in SIMULATION_COLUMNS}
    return settings.model_copy(update=absent | {"linear": False})


def find_roles(cells: Sequence[object], settings: ReadSettings) -> dict[str, list[int]]:
    """The columns that answer to each role's name. A name that the user gave takes its column from any other role."""
    names = [_plain("" if cell is None else str(cell)) for cell in cells]
    given = _given(settings)
    found = {}
    for role in ROLES:
        wanted = given.get(role, role)
        free = [(i, name) for i, name in enumerate(names) if role in given or name not in given.values()]
        matches = [i for i, name in free if name == wanted] or [i for i, name in free if _without_unit(name) == wanted]
        if matches:
            found[role] = matches
    return found


def missing_roles(found: dict[str, list[int]], settings: ReadSettings) -> list[str]:
    given = _given(settings)
    counted = "success" not in found and found.keys() & {"successes", "trials"}
    needed = {"sir", *given, *_outcome_roles(bool(counted) or bool(given.keys() & {"successes", "trials"}))}
    if {"successes", "trials"} <= found.keys() and "success" not in given:
        needed.discard("success")
    return [role for role in ROLES if role in needed and role not in found]


def make_header(cells: Sequence[object], settings: ReadSettings, place: str) -> Header:
    """The header that `cells` spell, or an error that says which column is missing or ambiguous."""
    names = tuple("" if cell is None else str(cell).strip() for cell in cells)
    settings = settings_for(cells, settings)
    found, given = find_roles(cells, settings), _given(settings)
    if missing := missing_roles(found, settings):
        role = missing[0]
        seen = ", ".join(f"'{name[:30]}'" for name in names[:12] if name)
        raise InputError(
            f"{place}: no column '{given.get(role, role)}' among {seen}. The table needs sir and either success, or "
            f"successes and trials; --{role}-column names another"
        )
    if "success" in found and "trials" in found and not given.keys() & {"success", "successes"}:
        raise InputError(
            f"{place}: has both 'success', which is one trial a row, and 'trials'; say which is meant with "
            "--successes-column or --success-column"
        )
    counted = "success" not in given and {"successes", "trials"} <= found.keys()
    roles = [role for role in ("stage", "sir", *_outcome_roles(counted)) if role in found]
    for role in roles:
        if len(found[role]) > 1:
            raise InputError(f"{place}: {len(found[role])} columns could be '{given.get(role, role)}'; rename one")
    columns = {role: found[role][0] for role in roles}
    if len(set(columns.values())) < len(columns):
        raise InputError(f"{place}: one column is named for two roles")
    if settings.linear and re.search(r"(?<![a-z])db(?![a-z])", names[columns["sir"]].lower()):
        raise InputError(f"{place}: '{names[columns['sir']]}' is already in dB; leave out --linear")
    return Header(names, columns, settings.linear)


def _outcome_roles(counted: bool) -> tuple[str, ...]:
    return ("successes", "trials") if counted else ("success",)


def _given(settings: ReadSettings) -> dict[str, str]:
    return {role: _plain(name) for role in ROLES if (name := getattr(settings, f"{role}_column"))}


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").strip("\ufeff#\"' ").split())


def _without_unit(name: str) -> str:
    """`SIR (dB)`, `sir_db` and `success [0/1]` name the same columns as the bare words."""
    return re.sub(r" ?(\([^()]*\)|\[[^\[\]]*\]|[ /](in )? ?db|[?:*])$", "", name)
