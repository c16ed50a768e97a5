"""Say what each column of a table holds."""

from dataclasses import dataclass

from jamlab.errors import InputError
from jamlab.fusion.input.cells import FAILURE_WORDS, FRACTION, MISSING, SUCCESS_WORDS, text_of, tidy
from jamlab.fusion.input.column_names import answers_to, bare, names_groups, names_remarks, plain
from jamlab.fusion.input.columns import Column
from jamlab.fusion.input.header import (
    OUTCOME_ROLES,
    columns_per_stage,
    find_roles,
    given_names,
    holds_outcomes,
    is_result,
)
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.input.tables import Table
from jamlab.fusion.input.units import split_unit
from jamlab.fusion.trust_order import stage_rank

_SAMPLE = 100

OutcomeColumns = dict[str, Column]  # by role; "fraction" is a column of cells like 17/20


@dataclass(frozen=True)
class Layout:
    stage: Column | None
    level: Column
    outcomes: dict[str, OutcomeColumns]  # by stage where each has its own columns, and otherwise by ""
    further: list[Column]


def find_layout(table: Table, settings: ReadSettings) -> Layout:
    """Or an error that says which column is missing or ambiguous."""
    names = [column.name for column in table.columns]
    found, given = find_roles(names, settings), given_names(settings)
    for role in ("sir", *given):
        if role not in found:
            raise _absent(table, role, given)
    per_stage = {} if "stage" in found or given.keys() & set(OUTCOME_ROLES) else columns_per_stage(names)
    claimed = {index for roles in per_stage.values() for index in roles.values()}
    found = {role: left for role, indices in found.items() if (left := [i for i in indices if i not in claimed])}
    columns = {role: table.columns[indices[0]] for role, indices in found.items()}
    shared = {role: columns[role] for role in OUTCOME_ROLES if role in columns}
    sets = {stage: {role: table.columns[i] for role, i in roles.items()} for stage, roles in per_stage.items()}
    if not sets and not shared.keys() & {"success", "successes", "failures"}:
        sets = _result_columns(table, [c for c in table.columns if c not in columns.values()], shared, settings)
    if len(sets) > 1 and "stage" in columns:
        raise InputError(
            f"{table.place}: has a stage column, and outcomes in {' and '.join(map(repr, sets))}; "
            "name the one that is meant with --successes-column"
        )
    trials = {role: shared[role] for role in ("trials",) if role in shared}
    outcomes = {
        stage: _outcome_columns(table, (trials | own) if _lacks_trials(own) else own, given)
        for stage, own in (sets or {"": shared}).items()
    }
    used = [column for own in outcomes.values() for column in own.values()]
    used += [columns[role] for role in ("stage", "sir") if role in columns]
    for role, indices in found.items():
        if len(indices) > 1 and columns[role] in used:
            raise InputError(f"{table.place}: {len(indices)} columns could be '{given.get(role, role)}'; rename one")
    if len({found[role][0] for role in given}) < len(given):
        raise InputError(f"{table.place}: one column is named for two roles")
    for role in given:
        if columns[role] not in used:
            raise InputError(f"{table.place}: --{role}-column does not go with the table's other outcome columns")
    return Layout(columns.get("stage"), columns["sir"], outcomes, [c for c in table.columns if c not in used])


def _lacks_trials(own: OutcomeColumns) -> bool:
    return not holds_outcomes(own) and not any(map(_holds_fractions, own.values()))


def holds_shares(column: Column) -> bool:
    """Whether the column gives percentages or rates in the place of counts."""
    named = says_percent(column.name) or bare(column.name).split()[-1:] in (
        ["rate"],
        ["probability"],
        ["proportion"],
        ["pd"],
    )
    return named or split_unit(column.name)[1] == "linear" or any(map(_is_percentage, column.values[:_SAMPLE]))


def says_percent(name: str) -> bool:
    return any(word in plain(name) for word in ("%", "percent", "pct"))


def _result_columns(
    table: Table, unused: list[Column], shared: OutcomeColumns, settings: ReadSettings
) -> dict[str, OutcomeColumns]:
    """Where no name says "successes", columns that are named for a stage or hold cells like 17/20."""
    chosen = [name for _, name in settings.column_choices()]
    sets = {}
    for column in unused:
        name = column.name
        if names_groups(name) or names_remarks(name) or any(answers_to(name, other) for other in chosen):
            continue
        if stage_rank(bare(name)) >= 0 or _holds_fractions(column) or ("trials" in shared and holds_shares(column)):
            counted = "trials" in shared or holds_shares(column)
            if (stage := split_unit(name)[0]) in sets:
                raise InputError(f"{table.place}: 2 columns could be the stage '{stage}'; rename one")
            sets[stage] = {"successes" if counted else "success": column}
    if len(sets) == 1 and stage_rank(bare(*sets)) < 0:
        (only,) = sets.values()
        return {"": only} if any(map(_holds_fractions, only.values())) else {}  # a percentage of what?
    return sets


def _outcome_columns(table: Table, columns: OutcomeColumns, given: dict[str, str]) -> OutcomeColumns:
    """Those that go together. Any other is a further column."""
    columns = dict(columns)
    if "success" in given:
        return {role: columns[role] for role in ("success", "count") if role in columns}
    if "failures" in columns and "failures" not in given and _holds_words(columns["failures"]):
        del columns["failures"]  # it says how a trial failed
    if "success" in columns:
        single = columns.pop("success")
        counted = "successes" in columns and (holds_outcomes(columns) or "successes" in given)
        if not counted and (holds_shares(single) or _holds_fractions(single) or "failures" in columns):
            columns["successes"] = single
        elif not counted and "trials" in columns and "count" not in given:
            raise InputError(
                f"{table.place}: has both '{single.name}', which is one trial a row, and '{columns['trials'].name}'; "
                "say what is meant with --successes-column, --count-column or --ignore"
            )
        elif not counted:
            if "count" in columns and "count" not in given and _counts_rows(columns["count"]):
                raise InputError(
                    f"{table.place}: '{columns['count'].name}' may number the trials or count them; say which with "
                    "--ignore or --count-column"
                )
            return {"success": single} | {role: columns[role] for role in ("count",) if role in columns}
    count = columns.pop("count", None)
    if "successes" in columns and _holds_fractions(columns["successes"]):
        return {"fraction": columns.pop("successes"), **columns}
    if "successes" in columns and holds_shares(columns["successes"]):
        if count is not None:
            columns.setdefault("trials", count)
        if len(columns) == 3 and "successes" not in given:
            del columns["successes"]  # the other two are exact
    needs_trials = any(holds_shares(column) for role, column in columns.items() if role != "trials")
    if len(columns) < 2 or (needs_trials and "trials" not in columns):
        raise _absent(table, "success" if not columns else "successes" if "trials" in columns else "trials", given)
    return columns


def _holds_fractions(column: Column) -> bool:
    return any(isinstance(value, str) and FRACTION.fullmatch(tidy(value).lower()) for value in column.values[:_SAMPLE])


def _holds_words(column: Column) -> bool:
    texts = {text_of(value).casefold() for value in column.values[:_SAMPLE]} - MISSING
    return not any(text[0].isdigit() or text in (*SUCCESS_WORDS, *FAILURE_WORDS) for text in texts)


def _counts_rows(column: Column) -> bool:
    numbers = sorted(int(text) for value in column.values if (text := text_of(value)).isdecimal())
    return len(numbers) > max(4, 0.9 * column.codes.size) and numbers[-1] - numbers[0] < len(numbers)


def _is_percentage(cell: object) -> bool:
    return is_result(cell) and "%" in str(cell)


def _absent(table: Table, role: str, given: dict[str, str]) -> InputError:
    seen = ", ".join(f"'{column.name[:30]}'" for column in table.columns[:12])
    return InputError(
        f"{table.place}: no column '{given.get(role, role)}' among {seen}. The table needs sir (or level) and either "
        f"success, or two of successes, failures and trials; --{role}-column names another"
    )
