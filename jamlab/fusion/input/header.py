"""Find the header's row, and the columns that hold the stage, the level and the outcome.

A table may stand below titles, so each of the first rows is tried as the header. What a column holds is its role. It
takes a role by having one of `ROLE_NAMES`, or the name that the user gave for that role.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from jamlab.fusion.input.cells import FRACTION, text_of, tidy
from jamlab.fusion.input.column_names import answers_to, bare, plain
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.units import is_unit, split_unit
from jamlab.fusion.trust_order import is_known_stage
from jamlab.simulation_file import is_simulation_header

SEARCH_ROWS = 50
_COUNTS = ("{}", "n {}", "num {}", "number of {}")
_RATES = ("success rate", "pass rate", "hit rate", "success percentage", "% success", "% successes", "percent success")
# The first name that a table has takes the role.
ROLE_NAMES = {
    "stage": ("stage",),
    "sir": ("sir", "level"),
    "success": ("success", "outcome", "result"),
    "successes": (*(name.format("successes") for name in _COUNTS), *_RATES, "percent", "percentage", "%"),
    "failures": (*(name.format("failures") for name in _COUNTS), "failure"),
    "trials": (*(name.format("trials") for name in _COUNTS), "n"),
    "count": ("count", "counts"),
}
OUTCOME_ROLES = ("success", "successes", "failures", "trials", "count")
_COUNT_ROLES = ("successes", "failures", "trials")
_PUNCTUATION_AS_SPACES = str.maketrans(dict.fromkeys("_()[]:,", " "))

Roles = dict[str, list[int]]  # the indices of the columns that answer to each role's name


class HeaderFit(IntEnum):
    """How much of a header a row has."""

    NONE = 0
    PARTIAL = 1  # it names the level, above what may be a column for each stage
    FULL = 2  # it names the level and the outcome


class Candidate(NamedTuple):
    """A row that might be the header."""

    fit: HeaderFit
    roles: int  # how many it names
    width: int  # its cells that are not blank
    number: int  # of its row, counted from 1; of the row of units, if one follows
    names: tuple[str, ...]

    @property
    def merit(self) -> tuple[int, int, int]:
        """Greater for a better header."""
        return self.fit, self.roles, self.width


def find_header(top: Iterable[Sequence[object]], settings: ReadSettings) -> Candidate:
    """The first of the rows `top` that is a full header, or else the one that comes nearest."""
    rows = [tuple(map(text_of, cells)) for cells in top]
    best = Candidate(HeaderFit.NONE, roles=0, width=0, number=0, names=())
    for index in range(len(rows)):
        candidate = _candidate(rows, index, settings)
        if candidate.fit == HeaderFit.FULL:
            return candidate
        if candidate.merit > best.merit:
            best = candidate
    return best


def _candidate(rows: list[tuple[str, ...]], index: int, settings: ReadSettings) -> Candidate:
    names = rows[index]
    below = rows[index + 1 : index + 4]
    settings = settings_for(names, settings)
    if index > 0 and len(find_roles(names, settings).get("successes", ())) > 1:
        names = _under_merged_cells(rows[index - 1], names)
    roles = find_roles(names, settings)
    fit = _fit(names, roles, below)
    width = len([name for name in names if name])
    if fit != HeaderFit.NONE and below:
        with_units = _above_units(names, below[0])
        if with_units:
            return Candidate(fit, len(roles), width, index + 2, with_units)
    return Candidate(fit, len(roles), width, index + 1, names)


def _fit(names: Sequence[str], roles: Roles, below: Sequence[Sequence[str]]) -> HeaderFit:
    if "sir" not in roles:
        return HeaderFit.NONE
    if holds_outcomes(roles) or columns_per_stage(names):
        return HeaderFit.FULL
    if any(is_known_stage(bare(name)) for name in names):
        return HeaderFit.PARTIAL
    if any(is_result(cell) for row in below for cell in row):
        return HeaderFit.PARTIAL
    return HeaderFit.NONE


def settings_for(names: Sequence[str], settings: ReadSettings) -> ReadSettings:
    """Options that describe the user's own tables must not misread a simulation's file beside them."""
    if not is_simulation_header(map(bare, names)):
        return settings
    changes: dict[str, object] = {"linear": False}
    for role, given in given_names(settings).items():
        if not any(answers_to(name, given) for name in names):
            changes[f"{role}_column"] = None
    for option in ("ignore", "by"):
        changes[option] = tuple(name for name in getattr(settings, option) if plain(name) != "stage")
    return settings.model_copy(update=changes)


def given_names(settings: ReadSettings) -> dict[str, str]:
    """The column that the user named for each role, if any."""
    names = {role: getattr(settings, f"{role}_column") for role in ROLE_NAMES}
    return {role: name for role, name in names.items() if name}


def find_roles(names: Sequence[str], settings: ReadSettings) -> Roles:
    """The columns that answer to each role's name. A name that the user gave takes its column from any other role."""
    given = given_names(settings)
    taken = {plain(name) for name in given.values()}
    # A table cannot do without these three, so `by`, `group` and `ignore` do not take them.
    taken |= {plain(name) for _, name in settings.column_choices()} - {"sir", "success", "successes"}
    columns = [_Heading(index, plain(name), bare(name)) for index, name in enumerate(names)]
    free = [column for column in columns if column.plain not in taken and column.bare not in taken]
    roles = {}
    for role, usual_names in ROLE_NAMES.items():
        if role in given:
            roles[role] = _first_matches(columns, [plain(given[role])])
        else:
            roles[role] = _first_matches(free, usual_names)
    return {role: indices for role, indices in roles.items() if indices}


class _Heading(NamedTuple):
    position: int
    plain: str
    bare: str


def _first_matches(columns: list[_Heading], wanted_names: Sequence[str]) -> list[int]:
    """The columns that have the first of the names which any has. A name in full beats one without its unit."""
    for wanted in wanted_names:
        matches = [column.position for column in columns if column.plain == wanted]
        if not matches:
            matches = [column.position for column in columns if column.bare == wanted]
        if matches:
            return matches
    return []


def holds_outcomes(roles: Iterable[str]) -> bool:
    """Whether columns in these roles are enough to give successes and trials."""
    roles = set(roles)
    return "success" in roles or len(roles.intersection(_COUNT_ROLES)) > 1


def columns_per_stage(names: Sequence[str]) -> dict[str, dict[str, int]]:
    """Columns such as `field_successes` and `Trials (field)`, by stage and role, if they are of several stages."""
    stages: dict[str, dict[str, int]] = {}
    spellings: dict[str, str] = {}
    for index, name in enumerate(names):
        words = name.translate(_PUNCTUATION_AS_SPACES).split()
        role_words = [word for word in words if word.casefold() in _COUNT_ROLES]
        if not role_words:
            continue
        role = role_words[-1]  # in `field trials successes`, the first belongs to the stage's name
        stage = " ".join(word for word in words if word not in (role, "%", "-"))
        if stage:
            stage = spellings.setdefault(plain(stage), stage)
            stages.setdefault(stage, {})[role.casefold()] = index
    shared = {"trials"} & set(map(plain, names))
    complete = [stage for stage, roles in stages.items() if holds_outcomes({*roles, *shared})]
    return stages if len(complete) > 1 else {}


def is_result(cell: object) -> bool:
    """Whether the cell reads like 17/20 or 85%."""
    text = tidy(cell).lower()
    return bool(FRACTION.fullmatch(text)) or (text.endswith("%") and text[0].isdigit())


def _above_units(names: Sequence[str], below: Sequence[str]) -> tuple[str, ...]:
    """The names with their units, if the row below gives those."""
    cells = [cell.strip("()[] ") for cell in below]
    units = {index: cell for index, cell in enumerate(cells) if cell not in ("", "-", "#", "count")}
    if not units or not all(map(is_unit, units.values())):
        return ()
    with_units = []
    for index, name in enumerate(names):
        _, unit_in_name = split_unit(name)
        if index in units and not unit_in_name:
            name = f"{name} ({units[index]})"
        with_units.append(name)
    return tuple(with_units)


def _under_merged_cells(above: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """A stage's name stands once above its columns."""
    stage = ""
    merged = []
    for index, name in enumerate(names):
        cell_above = above[index] if index < len(above) else ""
        if cell_above:
            stage = cell_above
        if bare(name) in OUTCOME_ROLES:
            merged.append(f"{stage} {name}".strip())
        else:
            merged.append(name or cell_above)
    return tuple(merged)
