"""Find the header's row, and the columns that hold the stage, the level and the outcome."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jamlab.fusion.input.cells import FRACTION, text_of, tidy
from jamlab.fusion.input.column_names import answers_to, bare, plain
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.units import is_unit, split_unit
from jamlab.fusion.trust_order import stage_rank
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
OUTCOME_ROLES = tuple(ROLE_NAMES)[2:]

Roles = dict[str, list[int]]


class Candidate(NamedTuple):
    """A row that might be the header. The best one compares greatest."""

    fit: int  # 2 if it names the level and the outcome, 1 if it names the level above columns of stages
    roles: int
    width: int
    earliness: int
    names: tuple[str, ...]

    @property
    def number(self) -> int:
        return -self.earliness


def find_header(top: Iterable[Sequence[Any]], settings: ReadSettings) -> Candidate:
    rows = [tuple(map(text_of, cells)) for cells in top]
    best = Candidate(0, 0, 0, 0, ())
    for index, names in enumerate(rows):
        own = settings_for(names, settings)
        if index and len(find_roles(names, own).get("successes", ())) > 1:
            names = _under_merged_cells(rows[index - 1], names)
        roles = find_roles(names, own)
        fit = 0
        if "sir" in roles and (holds_outcomes(roles) or columns_per_stage(names)):
            fit = 2
        elif "sir" in roles:
            below = (cell for row in rows[index + 1 : index + 4] for cell in row)
            fit = any(stage_rank(bare(name)) >= 0 for name in names) or any(map(is_result, below))
        candidate = Candidate(fit, len(roles), sum(map(bool, names)), -index - 1, names)
        if fit and index + 1 < len(rows) and (with_units := _above_units(names, rows[index + 1])):
            candidate = candidate._replace(names=with_units, earliness=-index - 2)
        if fit == 2:
            return candidate
        best = max(best, candidate, key=lambda each: each[:4])
    return best


def settings_for(names: Sequence[str], settings: ReadSettings) -> ReadSettings:
    """Options that describe the user's own tables must not misread a simulation's file beside them."""
    if not is_simulation_header(map(bare, names)):
        return settings
    absent = [role for role, given in given_names(settings).items() if not any(answers_to(n, given) for n in names)]
    kept = {option: tuple(n for n in getattr(settings, option) if plain(n) != "stage") for option in ("ignore", "by")}
    return settings.model_copy(update={f"{role}_column": None for role in absent} | kept | {"linear": False})


def given_names(settings: ReadSettings) -> dict[str, str]:
    return {role: name for role in ROLE_NAMES if (name := getattr(settings, f"{role}_column"))}


def find_roles(names: Sequence[str], settings: ReadSettings) -> Roles:
    """The columns that answer to each role's name. A name that the user gave takes its column from any other role."""
    given = given_names(settings)
    chosen = [name for _, name in settings.column_choices() if plain(name) not in ("sir", "success", "successes")]
    taken = {plain(name) for name in (*given.values(), *chosen)}
    spellings = [(plain(name), bare(name)) for name in names]
    found = {}
    for role, usual in ROLE_NAMES.items():
        free = [(i, each) for i, each in enumerate(spellings) if role in given or taken.isdisjoint(each)]
        for wanted in [plain(given[role])] if role in given else usual:
            if matches := [i for i, each in free if each[0] == wanted] or [i for i, each in free if each[1] == wanted]:
                found[role] = matches
                break
    return found


def holds_outcomes(roles: Iterable[str]) -> bool:
    roles = set(roles)
    return "success" in roles or len(roles & {"successes", "failures", "trials"}) > 1


def columns_per_stage(names: Sequence[str]) -> dict[str, dict[str, int]]:
    """Columns such as `field_successes` and `Trials (field)`, by stage and role, if they are of several stages."""
    stages: dict[str, dict[str, int]] = {}
    spellings: dict[str, str] = {}
    for index, name in enumerate(names):
        words = name.translate(str.maketrans("_()[]:,", " " * 7)).split()
        roles = [word for word in words if word.casefold() in ("successes", "failures", "trials")]
        stage = " ".join(word for word in words if word not in (*roles[-1:], "%", "-"))
        if roles and stage:
            stages.setdefault(spellings.setdefault(plain(stage), stage), {})[roles[-1].casefold()] = index
    shared = {"trials"} & set(map(plain, names))
    return stages if sum(holds_outcomes({*roles, *shared}) for roles in stages.values()) > 1 else {}


def is_result(cell: object) -> bool:
    """Whether the cell reads like 17/20 or 85%."""
    text = tidy(cell).lower()
    return bool(FRACTION.fullmatch(text)) or (text.endswith("%") and text[0].isdigit())


def _above_units(names: Sequence[str], below: Sequence[str]) -> tuple[str, ...]:
    """The names with their units, if the row below gives those."""
    units = [cell.strip("()[] ") for cell in below]
    if not any(map(is_unit, units)) or not all(is_unit(unit) or unit in ("", "-", "#", "count") for unit in units):
        return ()
    pairs = zip(names, [*units, *[""] * len(names)], strict=False)
    return tuple(f"{name} ({unit})" if is_unit(unit) and not split_unit(name)[1] else name for name, unit in pairs)


def _under_merged_cells(above: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """A stage's name stands once above its columns."""
    stage, merged = "", []
    for index, name in enumerate(names):
        own = above[index] if index < len(above) else ""
        stage = own or stage
        merged.append(f"{stage} {name}".strip() if bare(name) in OUTCOME_ROLES else name or own)
    return tuple(merged)
