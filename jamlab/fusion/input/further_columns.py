"""What a column is that holds neither stage, level nor outcome.

Remarks, serial numbers, measured numbers and columns that restate another are known by their form. Any other column
with several values holds conditions, and the user has to explain it before a verdict.
"""

import re

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.input.cells import FAILURE_WORDS, FRACTION, SUCCESS_WORDS
from jamlab.fusion.input.column_names import bare, names_remarks, names_serial_numbers
from jamlab.fusion.input.columns import Codes, Column, Entries, determines, ranks
from jamlab.fusion.input.grouping import MAX_CONDITIONS, SERIAL, differs_for_every_trial
from jamlab.fusion.input.labels import blanks, labels, numbers
from jamlab.fusion.records import Array

CONDITIONS = "conditions, whose trials are mixed"
CONSTANT = "constant"
MEASURED = "a measured number"
REMARKS = "remarks"
RESTATES_COUNTS = "restates the counts"
RESTATES_LEVEL = "restates the level"
_OUTCOME_WORDS = {*SUCCESS_WORDS, *FAILURE_WORDS, "0", "1", "ok", "nok", "good", "bad"}
_OUTCOME_NAME = re.compile(r"\b(result|outcome|status|verdict|success|fail\w*|pass\w*|error)\b")
_FEW = 4  # so many labels, one to a day or to a level, may be conditions that were tried apart
_MANY = 8  # so many numbers that count up are no conditions


def classify(column: Column, entries: Entries, groups: Codes | None) -> str | None:
    """What `column` is within one stage and condition; None if it is blank there."""
    all_different = differs_for_every_trial(column.values.size, entries)
    if all_different and (names_serial_numbers(column.name) or _counts_up(column)):
        return SERIAL
    values = numbers(column)
    if values is not None and np.unique(values).size > 2:
        return _classify_numbers(column, values, entries, groups)
    if all_different:
        return REMARKS if _is_prose(column) or names_remarks(column.name) else SERIAL
    column = labels(column)
    if column.values.size == 1:
        return CONSTANT if column.values[0] else None
    if values is not None and _restates_counts(values, entries):
        return RESTATES_COUNTS
    return _classify_labels(column, entries, groups)


def _classify_numbers(column: Column, values: Array, entries: Entries, groups: Codes | None) -> str:
    """Of a column with more than two numbers. `values` has each row's, or NaN."""
    if _restates_counts(values, entries):
        return RESTATES_COUNTS
    filled = ~np.isnan(values)
    if filled.all():
        whole = (values == values.round()).all()
        if whole and _numbers_the_rows(column, values, entries, groups):
            return SERIAL
        if whole and entries.single:
            _refuse_hidden_counts(column, values, entries)
        if _runs_with_the_level(values, entries):
            return RESTATES_LEVEL
    elif entries.by_outcome.all() and determines(filled, entries.successes > 0):
        return "recorded for one outcome only"
    return MEASURED if _is_measured(values) else CONDITIONS


def _numbers_the_rows(column: Column, values: Array, entries: Entries, groups: Codes | None) -> bool:
    """Whether whole numbers count the rows up: throughout, or afresh at each level or on each day."""
    distinct = np.unique(values).size
    few_gaps = distinct > np.ptp(values) / 2
    if distinct == entries.size and distinct >= _MANY and few_gaps:
        return True
    if not names_serial_numbers(column.name):
        return False
    if distinct == entries.size:
        return True
    places = ranks(entries.levels, values) if groups is None else ranks(groups, entries.levels, values)
    return entries.single and places.max() + 1 == entries.size


def _runs_with_the_level(values: Array, entries: Entries) -> bool:
    """Whether each level has one value, and the values rise or fall throughout, as the range does with the SIR."""
    if not determines(entries.levels, values):
        return False
    _, first_rows = np.unique(entries.levels, return_index=True)
    steps = np.diff(values[first_rows])
    return bool((steps > 0).all() or (steps < 0).all())


def _restates_counts(values: Array, entries: Entries) -> bool:
    """Whether the values are a count, or a rounded rate. Among single trials 0 and 1 may be a condition."""
    if entries.single:
        return False

    def within(slack: float, first: Array, second: Array) -> bool:
        return bool((abs(first - second) <= slack + 1e-9).all())

    failures = entries.trials - entries.successes
    if any(within(0, values, counts) for counts in (entries.successes, failures, entries.trials)):
        return True
    in_tenths = np.unique(values).size > 2 and np.allclose(values, values.round(1))
    rounding = 0.05 if in_tenths else 0.005
    for counts in (entries.successes, failures):
        rates = counts / entries.trials
        if within(rounding, values, rates) or within(0.005, values / 100, rates):
            return True
    return False


def _refuse_hidden_counts(column: Column, values: Array, entries: Entries) -> None:
    """One success and one failure at each level, beside whole numbers, are outcomes with a count."""
    each_outcome_once = ranks(entries.levels, entries.successes).max() + 1 == entries.size
    most_levels_have_both = entries.size >= 1.6 * np.unique(entries.levels).size
    if values.min() >= 0 and each_outcome_once and most_levels_have_both:
        raise InputError(
            f"{entries.source.values[0]}: the column '{column.name}' seems to count the trials that had each outcome; "
            "name it with --count-column, or leave it out with --ignore"
        )


def _classify_labels(column: Column, entries: Entries, groups: Codes | None) -> str:
    """Of a column that `labels` has read, and that has several."""
    texts = [text.casefold() for text in column.values if text]
    if entries.by_outcome.all() and determines(column.codes, entries.successes > 0):
        if _OUTCOME_WORDS.issuperset(texts) or _OUTCOME_NAME.search(bare(column.name)):
            return "restates the outcome"
    elif all(map(FRACTION.fullmatch, texts)) and _fractions_match(column, entries):
        return RESTATES_COUNTS
    if _holds_remarks(column, texts, entries):
        return REMARKS
    numbered = len(texts) == entries.size and all(re.search(r"\d", text) for text in texts)
    if numbered and (entries.size >= _MANY or names_serial_numbers(column.name)):
        return SERIAL
    if len(texts) > _FEW and _one_to_one(column.codes, entries.levels):
        return RESTATES_LEVEL
    if groups is not None and len(texts) > _FEW and _one_to_one(column.codes, groups):
        return "restates the group"
    return CONDITIONS


def _fractions_match(column: Column, entries: Entries) -> bool:
    """Whether each row's cell, such as 17/20, gives its successes and trials."""
    for text, successes, trials in zip(column.values[column.codes], entries.successes, entries.trials, strict=True):
        if re.findall(r"\d+", text) != [f"{successes:.0f}", f"{trials:.0f}"]:
            return False
    return True


def _holds_remarks(column: Column, texts: list[str], entries: Entries) -> bool:
    filled = ~blanks(column)
    mostly_different = len(texts) > filled.sum() / 2
    if names_remarks(column.name):
        # A remark that goes with one outcome describes it. Two that are each seen with both may name conditions.
        successes = np.bincount(column.codes, entries.successes)
        trials = np.bincount(column.codes, entries.trials)
        with_both = (successes > 0) & (successes < trials) & (column.values != "")
        return bool(filled.mean() < 0.5 or mostly_different or with_both.sum() < 2)
    if _is_prose(column) and len(texts) > 2 and mostly_different:
        return True

    # What is left is words beside one outcome only, such as why a trial failed.
    if filled.all() or not entries.by_outcome.all():
        return False
    if np.unique(entries.successes[filled] > 0).size != 1:
        return False
    if len(texts) == 1 and entries.trials[filled].sum() >= _FEW:
        return False  # one label on many trials may be a condition that always wins
    return len(texts) > 2 or any(" " in text for text in texts)


def _is_measured(values: Array) -> bool:
    """A number that was set takes a few values, again and again. One that was measured seldom repeats."""
    filled = values[~np.isnan(values)]
    distinct = np.unique(filled).size
    if distinct > MAX_CONDITIONS:
        return True
    whole = (filled == filled.round()).all()
    many = distinct >= _MANY if whole else distinct > _FEW
    return bool(many and distinct > filled.size / 2)


def _counts_up(column: Column) -> bool:
    """A long run of consecutive numbers spares reading the rest."""
    start = [str(value) for value in column.values[:1000]]
    return len(start) == 1000 and all(map(str.isdecimal, start)) and np.ptp(np.array(start, dtype=float)) < 1000


def _one_to_one(first: Codes, second: Array | Codes) -> bool:
    return determines(first, second) and determines(second, first)


def _is_prose(column: Column) -> bool:
    """Whether the cells have a few words each."""
    word_counts = [len(str(text).split()) for text in column.values[:100] if text]
    return bool(word_counts) and sum(word_counts) >= 2.5 * len(word_counts)
