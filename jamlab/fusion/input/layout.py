"""Say what each column of a table holds.

`header` gives roles by name alone. Here the cells have their say too, and one set of outcome columns is chosen: for the
whole table or, where the stages stand side by side, for each stage. Every other column is a further one.
"""

from dataclasses import dataclass

from jamlab.errors import InputError
from jamlab.fusion.input.cells import FAILURE_WORDS, FRACTION, MISSING, SUCCESS_WORDS, text_of, tidy
from jamlab.fusion.input.column_names import answers_to, bare, names_groups, names_remarks, plain
from jamlab.fusion.input.columns import Column
from jamlab.fusion.input.header import (
    OUTCOME_ROLES,
    Roles,
    columns_per_stage,
    find_roles,
    given_names,
    holds_outcomes,
    is_result,
)
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.tables import Table
from jamlab.fusion.input.units import RATIO, split_unit
from jamlab.fusion.trust_order import is_known_stage

_SAMPLE = 100  # so many distinct cells show what a column holds
_RATE_WORDS = ("rate", "probability", "proportion", "pd")

OutcomeColumns = dict[str, Column]  # by role; "fraction" is a column of cells like 17/20


@dataclass(frozen=True)
class Layout:
    """A table's columns by what they hold."""

    stage: Column | None
    level: Column
    outcomes: dict[str, OutcomeColumns]  # by stage where each has its own columns, and otherwise by ""
    further: list[Column]


def find_layout(table: Table, settings: ReadSettings) -> Layout:
    """The table's layout, or an error that says which column is missing or ambiguous."""
    names = [column.name for column in table.columns]
    roles = find_roles(names, settings)
    given = given_names(settings)
    for role in ("sir", *given):
        if role not in roles:
            raise _absent(table, role, given)

    by_stage: dict[str, OutcomeColumns] = {}
    if "stage" not in roles and given.keys().isdisjoint(OUTCOME_ROLES):
        for stage, indices in columns_per_stage(names).items():
            by_stage[stage] = {role: table.columns[index] for role, index in indices.items()}
            roles = _without(roles, set(indices.values()))
    columns = {role: table.columns[indices[0]] for role, indices in roles.items()}
    shared = _pick(columns, *OUTCOME_ROLES)
    if not by_stage and shared.keys().isdisjoint(("success", "successes", "failures")):
        unused = [column for column in table.columns if column not in columns.values()]
        by_stage = _result_columns(table, unused, shared, settings)
    if len(by_stage) > 1 and "stage" in columns:
        raise InputError(
            f"{table.place}: has a stage column, and outcomes in {' and '.join(map(repr, by_stage))}; "
            "name the one that is meant with --successes-column"
        )
    if not by_stage:
        by_stage = {"": shared}

    outcomes = {}
    used = list(_pick(columns, "stage", "sir").values())
    for stage, candidates in by_stage.items():
        if _lacks_trials(candidates):
            candidates = _pick(shared, "trials") | candidates
        outcomes[stage] = _outcome_columns(table, candidates, given)
        used += outcomes[stage].values()
    _refuse_unclear_roles(table, roles, given, used)
    further = [column for column in table.columns if column not in used]
    return Layout(columns.get("stage"), columns["sir"], outcomes, further)


def _without(roles: Roles, claimed: set[int]) -> Roles:
    remaining = {}
    for role, indices in roles.items():
        unclaimed = [index for index in indices if index not in claimed]
        if unclaimed:
            remaining[role] = unclaimed
    return remaining


def _pick(columns: dict[str, Column], *roles: str) -> dict[str, Column]:
    return {role: columns[role] for role in roles if role in columns}


def _lacks_trials(columns: OutcomeColumns) -> bool:
    return not holds_outcomes(columns) and not any(map(_holds_fractions, columns.values()))


def _refuse_unclear_roles(table: Table, roles: Roles, given: dict[str, str], used: list[Column]) -> None:
    for role, indices in roles.items():
        if len(indices) > 1 and table.columns[indices[0]] in used:
            raise InputError(f"{table.place}: {len(indices)} columns could be '{given.get(role, role)}'; rename one")
    named = {role: table.columns[roles[role][0]] for role in given}
    if len(set(named.values())) < len(named):
        raise InputError(f"{table.place}: one column is named for two roles")
    for role, column in named.items():
        if column not in used:
            raise InputError(f"{table.place}: --{role}-column does not go with the table's other outcome columns")


def holds_shares(column: Column) -> bool:
    """Whether the column gives percentages or rates in the place of counts."""
    words = bare(column.name).split()
    _, unit = split_unit(column.name)
    if says_percent(column.name) or unit == RATIO or (words and words[-1] in _RATE_WORDS):
        return True
    return any(map(_is_percentage, column.values[:_SAMPLE]))


def says_percent(name: str) -> bool:
    """Whether a column's name says that it holds percentages."""
    return any(word in plain(name) for word in ("%", "percent", "pct"))


def _result_columns(
    table: Table, unused: list[Column], shared: OutcomeColumns, settings: ReadSettings
) -> dict[str, OutcomeColumns]:
    """Where no name says "successes", columns that are named for a stage or hold cells like 17/20."""
    chosen = [name for _, name in settings.column_choices()]
    by_stage = {}
    for column in unused:
        name = column.name
        if names_groups(name) or names_remarks(name) or any(answers_to(name, other) for other in chosen):
            continue
        if is_known_stage(bare(name)) or _holds_fractions(column) or ("trials" in shared and holds_shares(column)):
            stage, _ = split_unit(name)
            if stage in by_stage:
                raise InputError(f"{table.place}: 2 columns could be the stage '{stage}'; rename one")
            role = "successes" if "trials" in shared or holds_shares(column) else "success"
            by_stage[stage] = {role: column}
    if len(by_stage) == 1:
        [(stage, columns)] = by_stage.items()
        if not is_known_stage(bare(stage)):
            # A lone column's name is no stage's. Fractions are surely outcomes, but a percentage may be of anything.
            return {"": columns} if any(map(_holds_fractions, columns.values())) else {}
    return by_stage


def _outcome_columns(table: Table, candidates: OutcomeColumns, given: dict[str, str]) -> OutcomeColumns:
    """Those of the candidates that go together. Any other is a further column."""
    if "success" in given:
        return _pick(candidates, "success", "count")
    columns = dict(candidates)
    if "failures" in columns and "failures" not in given and _holds_words(columns["failures"]):
        del columns["failures"]  # it says how a trial failed
    success = columns.pop("success", None)
    has_counts = "successes" in columns and (holds_outcomes(columns) or "successes" in given)
    if success and not has_counts:
        if not (holds_shares(success) or _holds_fractions(success) or "failures" in columns):
            return _single_outcomes(table, success, columns, given)
        columns["successes"] = success  # it counts, in spite of its name
    return _count_columns(table, columns, given)


def _single_outcomes(table: Table, success: Column, others: OutcomeColumns, given: dict[str, str]) -> OutcomeColumns:
    """For rows that have one outcome each, and perhaps the number of trials that had it."""
    if "count" not in given:
        if "trials" in others:
            raise InputError(
                f"{table.place}: has both '{success.name}', which is one trial a row, and '{others['trials'].name}'; "
                "say what is meant with --successes-column, --count-column or --ignore"
            )
        if "count" in others and _counts_rows(others["count"]):
            raise InputError(
                f"{table.place}: '{others['count'].name}' may number the trials or count them; say which with "
                "--ignore or --count-column"
            )
    return {"success": success} | _pick(others, "count")


def _count_columns(table: Table, columns: OutcomeColumns, given: dict[str, str]) -> OutcomeColumns:
    """For rows that count successes or failures, as numbers, fractions or percentages. It changes `columns`."""
    count = columns.pop("count", None)
    if "successes" in columns and _holds_fractions(columns["successes"]):
        fraction = columns.pop("successes")
        return {"fraction": fraction, **columns}
    if "successes" in columns and holds_shares(columns["successes"]):
        if count is not None:
            columns.setdefault("trials", count)
        if len(columns) == 3 and "successes" not in given:
            del columns["successes"]  # the other two are exact
    if not columns:
        raise _absent(table, "success", given)
    if list(columns) == ["trials"]:
        raise _absent(table, "successes", given)
    if "trials" not in columns and (len(columns) < 2 or any(map(holds_shares, columns.values()))):
        raise _absent(table, "trials", given)
    return columns


def _holds_fractions(column: Column) -> bool:
    return any(isinstance(value, str) and FRACTION.fullmatch(tidy(value).lower()) for value in column.values[:_SAMPLE])


def _holds_words(column: Column) -> bool:
    texts = {text_of(value).casefold() for value in column.values[:_SAMPLE]} - MISSING
    return not any(text[0].isdigit() or text in (*SUCCESS_WORDS, *FAILURE_WORDS) for text in texts)


def _counts_rows(column: Column) -> bool:
    """Whether nearly every row has a number of its own, and the numbers are consecutive."""
    texts = map(text_of, column.values)
    numbers = [int(text) for text in texts if text.isdecimal()]
    return len(numbers) > max(4, 0.9 * column.codes.size) and max(numbers) - min(numbers) < len(numbers)


def _is_percentage(cell: object) -> bool:
    return is_result(cell) and "%" in str(cell)


def _absent(table: Table, role: str, given: dict[str, str]) -> InputError:
    seen = ", ".join(f"'{column.name[:30]}'" for column in table.columns[:12])
    return InputError(
        f"{table.place}: no column '{given.get(role, role)}' among {seen}. The table needs sir (or level) and either "
        f"success, or two of successes, failures and trials; --{role}-column names another"
    )
