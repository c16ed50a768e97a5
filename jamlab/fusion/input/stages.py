"""Build each condition's stages, and account for every further column on the way.

A further column may be a group in one stage and blank in another, so it is judged in each stage by itself. Only when
all stages are built can the builder say why a column was left out, or ask what it is.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from jamlab.errors import ChoiceNeeded, InputError
from jamlab.fusion.input.column_names import answers_to, plain
from jamlab.fusion.input.columns import Column, Entries, Mask, ranks
from jamlab.fusion.input.further_columns import CONDITIONS, CONSTANT, classify
from jamlab.fusion.input.grouping import SERIAL, Groups, find_groups, is_group_column
from jamlab.fusion.input.labels import labels
from jamlab.fusion.input.settings import ReadSettings
from jamlab.fusion.records import Rows, Stage
from jamlab.settings import unknown

_VALUES_SHOWN = 4


class StageBuilder:
    """Call `stages` for each condition, and then `left_out`. `all_names` are those of every table's columns."""

    def __init__(self, entries: Entries, settings: ReadSettings, all_names: list[str]) -> None:
        self._entries = entries
        self._chosen = _chosen_columns(entries, settings, all_names)
        unnamed = [key for key in entries.further if key not in self._chosen]
        self._grouping = self._keys("group") + [key for key in unnamed if is_group_column(entries.further[key])]
        self._others = [key for key in unnamed if key not in self._grouping]
        self._used: set[str] = set()  # the columns that form groups in some stage
        self._kinds: dict[str, set[str]] = defaultdict(set)  # what each column is, in the stages so far
        self._conditions: dict[str, Entries] = {}  # the first stage in which a column holds conditions

    @property
    def by(self) -> list[Column]:
        """The columns whose values each get an answer."""
        return [self._entries.further[key] for key in self._keys("by")]

    def stages(self, rows: Mask) -> list[Stage]:
        """The stages among one condition's rows, sorted by name."""
        codes = self._entries.stage.codes
        return [self._stage(self._entries.take(rows & (codes == code))) for code in np.unique(codes[rows])]

    def left_out(self) -> dict[str, str]:
        """What each unused column is."""
        for key in set(self._keys("group")) - self._used:
            reasons = self._kinds[key]
            if reasons <= {SERIAL}:
                cause = "has a different value for every trial" if reasons else "is blank"
                raise InputError(f"group: '{self._entries.further[key].name}' {cause}, so it forms no groups")
        listed = {}
        for key, column in sorted(self._entries.further.items()):
            reasons = self._kinds[key]
            if self._chosen.get(key) == "ignore":
                listed[column.name] = "as asked"
            elif reasons == {CONSTANT} and labels(column).values.size > 1:
                listed[column.name] = f"constant within each {'stage and condition' if self.by else 'stage'}"
            elif reasons and key not in self._used:
                listed[column.name] = " or ".join(sorted(reasons - {CONSTANT})) or CONSTANT
        return listed

    def refuse_unexplained_conditions(self) -> None:
        """Ask what each column of conditions is. Whether it seems to matter is not asked: few trials cannot tell."""
        if not self._conditions:
            return
        keys = sorted(self._conditions)
        entries = self._conditions[keys[0]]
        names = [self._entries.further[key].name for key in keys]
        values = [f"'{value[:30]}'" if value else "blank" for value in labels(entries.further[keys[0]]).values]
        if len(values) > _VALUES_SHOWN:
            values[_VALUES_SHOWN:] = ["..."]
        question = (
            f"{entries.source.values[0]}: what is the column '{names[0]}'? It has several values in stage "
            f"'{entries.stage.values[0]}' ({', '.join(values)}), which a verdict must not mix unasked."
        )
        for name in names[1:]:
            question += f" The same goes for '{name}'."
        meanings = {
            "--by": "an answer for each value",
            "--group": "the values are a sample, as days are",
            "--ignore": "one answer, for the mix that was tried",
        }
        choices = []
        for option, meaning in meanings.items():
            words = []
            for name in names:
                words += [option, name]
            choices.append((words, meaning))
        raise ChoiceNeeded(f"{question} Say so with one of:", choices)

    def _keys(self, option: str) -> list[str]:
        return [key for key, chosen in self._chosen.items() if chosen == option]

    def _stage(self, entries: Entries) -> Stage:
        reasons: dict[str, str] = {}
        groups = find_groups(entries, self._grouping, reasons)
        if groups:
            self._used.update(groups.columns)
        for key, reason in reasons.items():
            self._kinds[key].add(reason)
        for key in self._others:
            kind = classify(entries.further[key], entries, groups.codes if groups else None)
            if kind:
                self._kinds[key].add(kind)
            if kind == CONDITIONS:
                self._conditions.setdefault(key, entries)
        stage = Stage.from_rows(entries.stage.values[0], _rows(entries, groups))
        return replace(stage, origins=tuple(sorted(filter(None, entries.origin.values))))


def _chosen_columns(entries: Entries, settings: ReadSettings, all_names: list[str]) -> dict[str, str]:
    """The option that each column was given to."""
    chosen: dict[str, str] = {}
    for option, name in settings.column_choices():
        keys = [key for key in entries.further if key in (name, plain(name))]
        if not keys:
            keys = [key for key, column in entries.further.items() if answers_to(column.name, name)]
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
    """Add up the entries of each group and level. Without groups, rows of counts stay apart to show their scatter."""
    if groups:
        batches = groups.codes
    else:
        shows_no_scatter = entries.by_outcome | entries.single
        batches = np.where(shows_no_scatter, 0, np.arange(entries.size) + 1)
    merged = ranks(batches, entries.levels)
    successes = np.bincount(merged, entries.successes).astype(float)
    trials = np.bincount(merged, entries.trials).astype(float)
    one_entry = np.zeros(trials.size, dtype=np.intp)  # of each merged row
    one_entry[merged] = np.arange(entries.size)
    levels = entries.levels[one_entry]
    if groups:
        names = ", ".join(entries.further[key].name for key in groups.columns)
        return Rows(levels, successes, trials, groups.codes[one_entry], names)
    order = np.lexsort((trials, successes, levels))  # so that no result depends on the order in the file
    return Rows(levels[order], successes[order], trials[order])
