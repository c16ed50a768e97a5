"""Build each condition's stages, and account for every further column on the way."""

import shlex
from collections import defaultdict

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.reading.columns import Column, Mask, ranks
from jamlab.fusion.reading.entries import Entries
from jamlab.fusion.reading.further import CONSTANT, Finding, judge
from jamlab.fusion.reading.groups import SERIAL, Groups, find_groups, is_group_column
from jamlab.fusion.reading.labels import labels
from jamlab.fusion.reading.names import answers_to, plain
from jamlab.fusion.reading.settings import ReadSettings
from jamlab.fusion.records import Rows, Stage
from jamlab.settings import unknown

FALSE_REFUSALS = 0.02  # of a column without an effect, shared among the stages and conditions that test it
_SMALLEST_LEVEL = 0.002


class StageBuilder:
    def __init__(self, entries: Entries, settings: ReadSettings, all_names: list[str]) -> None:
        self._entries, self._log = entries, settings.log
        self._chosen = _chosen_columns(entries, settings, all_names)
        unnamed = [key for key in entries.further if key not in self._chosen]
        self._grouping = self._keys("group") + [key for key in unnamed if is_group_column(entries.further[key])]
        self._others = [key for key in unnamed if key not in self._grouping]
        self._used: set[str] = set()
        self._findings: dict[str, list[tuple[Finding, Entries]]] = defaultdict(list)

    @property
    def by(self) -> list[Column]:
        return [self._entries.further[key] for key in self._keys("by")]

    def stages(self, rows: Mask) -> list[Stage]:
        stage = self._entries.stage
        return [self._stage(self._entries.take(rows & (stage.codes == code))) for code in np.unique(stage.codes[rows])]

    def left_out(self) -> dict[str, str]:
        """Why each unused column may be left out, or an error if one may not."""
        self._refuse_splitting_columns()
        for key in set(self._keys("group")) - self._used:
            if (reasons := {finding.reason for finding, _ in self._findings[key]}) <= {SERIAL}:
                cause = "has a different value for every trial" if reasons else "is blank"
                raise InputError(f"group: '{self._entries.further[key].name}' {cause}, so it forms no groups")
        listed = {}
        for key, column in sorted(self._entries.further.items()):
            reasons = {finding.reason for finding, _ in self._findings[key]}
            if self._chosen.get(key) == "ignore":
                listed[column.name] = "as asked"
            elif reasons == {CONSTANT} and labels(column).values.size > 1:
                listed[column.name] = "constant within each stage" + " and condition" * bool(self.by)
            elif reasons and key not in self._used:
                listed[column.name] = " or ".join(sorted(reasons - {CONSTANT})) or CONSTANT
        return listed

    def _keys(self, option: str) -> list[str]:
        return [key for key, chosen in self._chosen.items() if chosen == option]

    def _stage(self, entries: Entries) -> Stage:
        reasons: dict[str, str] = {}
        groups = find_groups(entries, self._grouping, reasons)
        self._used.update(groups.columns if groups else ())
        findings: dict[str, Finding | None] = {key: Finding(reason) for key, reason in reasons.items()}
        for key in self._others:
            findings[key] = judge(entries.further[key], entries, groups.codes if groups else None, self._log)
        for key, finding in findings.items():
            if finding:
                self._findings[key].append((finding, entries))
        return Stage.from_rows(entries.stage.values[0], _rows(entries, groups))

    def _refuse_splitting_columns(self) -> None:
        causes = []
        for key, findings in sorted(self._findings.items()):
            tested = [(finding.p_value, entries) for finding, entries in findings if finding.p_value is not None]
            if tested and (strongest := min(tested, key=lambda each: each[0]))[0] <= max(
                FALSE_REFUSALS / len(tested), _SMALLEST_LEVEL
            ):
                causes.append((strongest[1].further[key], strongest[1]))
        if not causes:
            return
        (column, entries), *others = causes
        values = [f"'{value[:30]}'" if value else "blank" for value in labels(column).values]
        name = shlex.quote(column.name)
        more = "".join(f" The same goes for '{other.name}'." for other, _ in others)
        raise InputError(
            f"{entries.source.values[0]}: the column '{column.name}' splits the outcomes of stage "
            f"'{entries.stage.values[0]}': success differs among its values ({', '.join(values[:4])}"
            f"{', ...' * (len(values) > 4)}) by more than level and chance explain. Say what it is: --by {name} for an "
            f"answer per value, --group {name} if its values are a sample, like days, or --ignore {name} to leave it "
            f"out.{more}"
        )


def _chosen_columns(entries: Entries, settings: ReadSettings, all_names: list[str]) -> dict[str, str]:
    """The option that each column was given to."""
    chosen: dict[str, str] = {}
    for option, name in settings.column_choices():
        keys = [key for key in entries.further if key in (name, plain(name))]
        keys = keys or [key for key, column in entries.further.items() if answers_to(column.name, name)]
        if not keys and any(answers_to(other, name) for other in all_names):
            raise InputError(
                f"{option}: '{name}' holds the stages, levels or outcomes, or belongs to a simulation's file"
            )
        if not keys:
            raise InputError(f"{option}: {unknown('column', name, dict.fromkeys(all_names))}")
        for key in keys:
            if chosen.setdefault(key, option) != option:
                raise InputError(f"the column '{name}' is given to both --{chosen[key]} and --{option}")
    return chosen


def _rows(entries: Entries, groups: Groups | None) -> Rows:
    if groups:
        merged = ranks(groups.codes, entries.levels)
    else:
        merged = ranks(np.where(entries.by_outcome | entries.single, 0, np.arange(entries.size) + 1), entries.levels)
    won, tried = (np.bincount(merged, counts).astype(float) for counts in (entries.successes, entries.trials))
    any_row = np.zeros(won.size, dtype=np.intp)
    any_row[merged] = np.arange(entries.size)
    levels = entries.levels[any_row]
    if groups:
        names = ", ".join(entries.further[key].name for key in groups.columns)
        return Rows(levels, won, tried, groups.codes[any_row], names)
    order = np.lexsort((tried, won, levels))
    return Rows(levels[order], won[order], tried[order])
