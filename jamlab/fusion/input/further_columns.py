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
        reason = _reason_for_numbers(column, values, entries, groups)
        return reason or (MEASURED if _is_measured(values) else CONDITIONS)
    if all_different:
        return REMARKS if _is_prose(column) or names_remarks(column.name) else SERIAL
    column = labels(column)
    if column.values.size == 1:
        return CONSTANT if column.values[0] else None
    if values is not None and _restates_counts(values, entries):
        return RESTATES_COUNTS
    return _reason_for_labels(column, entries, groups) or CONDITIONS


def _is_measured(values: Array) -> bool:
    """A number that was set takes a few values, again and again. One that was measured seldom repeats."""
    filled = values[~np.isnan(values)]
    distinct = np.unique(filled).size
    if distinct > MAX_CONDITIONS:
        return True
    whole = (filled == filled.round()).all()
    many = distinct >= _MANY if whole else distinct > _FEW
    return bool(many and distinct > filled.size / 2)


def _reason_for_numbers(column: Column, values: Array, entries: Entries, groups: Codes | None) -> str | None:
    if reason := _restates_counts(values, entries):
        return reason
    filled = ~np.isnan(values)
    if entries.by_outcome.all() and not filled.all() and determines(filled, entries.successes > 0):
        return "recorded for one outcome only"
    if not filled.all():
        return None
    whole = bool((values == values.round()).all())
    distinct = np.unique(values).size
    if (
        whole
        and distinct == entries.size
        and (names_serial_numbers(column.name) or _MANY <= distinct > np.ptp(values) / 2)
    ):
        return SERIAL
    if whole and entries.single:
        places = ranks(entries.levels, values) if groups is None else ranks(groups, entries.levels, values)
        if names_serial_numbers(column.name) and places.max() + 1 == entries.size:
            return SERIAL  # that starts again at each level, or on each day
        _refuse_hidden_counts(column, values, entries)
    if determines(entries.levels, values):
        steps = np.diff(values[np.unique(entries.levels, return_index=True)[1]])
        if (steps > 0).all() or (steps < 0).all():
            return "restates the level"
    return None


def _restates_counts(values: Array, entries: Entries) -> str | None:
    """A count, or a rounded rate. Among single trials 0 and 1 may be a condition."""
    if entries.single:
        return None
    won, lost, tried = entries.successes, entries.trials - entries.successes, entries.trials
    tenths = np.unique(values).size > 2 and np.allclose(values, values.round(1))
    for target, slack in ((won, 0), (lost, 0), (tried, 0), (won / tried, 0.005), (lost / tried, 0.005)):
        for scale in (1, 100) if slack else (1,):
            if (abs(values / scale - target) <= (10 * slack if tenths and scale == 1 else slack) + 1e-9).all():
                return RESTATES_COUNTS
    return None


def _refuse_hidden_counts(column: Column, values: Array, entries: Entries) -> None:
    """One success and one failure at each level, beside whole numbers, are outcomes with a count."""
    pairs = ranks(entries.levels, entries.successes)
    if values.min() >= 0 and pairs.max() + 1 == entries.size >= 1.6 * np.unique(entries.levels).size:
        raise InputError(
            f"{entries.source.values[0]}: the column '{column.name}' seems to count the trials that had each outcome; "
            "name it with --count-column, or leave it out with --ignore"
        )


def _reason_for_labels(column: Column, entries: Entries, groups: Codes | None) -> str | None:
    texts = [text.casefold() for text in column.values if text]
    if entries.by_outcome.all() and determines(column.codes, entries.successes > 0):
        if _OUTCOME_WORDS.issuperset(texts) or _OUTCOME_NAME.search(bare(column.name)):
            return "restates the outcome"
    elif all(map(FRACTION.fullmatch, texts)):
        written = zip(column.values[column.codes], entries.successes, entries.trials, strict=True)
        if all(re.findall(r"\d+", text) == [f"{won:.0f}", f"{tried:.0f}"] for text, won, tried in written):
            return RESTATES_COUNTS
    if _holds_remarks(column, texts, entries):
        return REMARKS
    numbered = len(texts) == entries.size and all(re.search(r"\d", text) for text in texts)
    if numbered and (entries.size >= _MANY or names_serial_numbers(column.name)):
        return SERIAL
    if len(texts) > _FEW and _one_to_one(column.codes, entries.levels):
        return "restates the level"
    if groups is not None and len(texts) > _FEW and _one_to_one(column.codes, groups):
        return "restates the group"
    return None


def _holds_remarks(column: Column, texts: list[str], entries: Entries) -> bool:
    filled = ~blanks(column)
    mostly_different = len(texts) > filled.sum() / 2
    if names_remarks(column.name):
        # A remark that goes with one outcome describes it. Two that are each seen with both may name conditions.
        won = np.bincount(column.codes, entries.successes)
        tried = np.bincount(column.codes, entries.trials)
        with_both = (won > 0) & (won < tried) & (column.values != "")
        return bool(filled.mean() < 0.5 or mostly_different or with_both.sum() < 2)
    if _is_prose(column) and len(texts) > 2 and mostly_different:
        return True
    # Words beside failures only. One label on many of them may be a condition that always wins.
    one_outcome = entries.by_outcome.all() and not filled.all() and np.unique(entries.successes[filled] > 0).size == 1
    phrases = any(" " in text for text in texts) and (len(texts) > 1 or entries.trials[filled].sum() < _FEW)
    return bool(one_outcome and (phrases or len(texts) > 2))


def _counts_up(column: Column) -> bool:
    """A long run of consecutive numbers spares reading the rest."""
    start = [str(value) for value in column.values[:1000]]
    return len(start) == 1000 and all(map(str.isdecimal, start)) and np.ptp(np.array(start, dtype=float)) < 1000


def _one_to_one(first: Codes, second: Array | Codes) -> bool:
    return determines(first, second) and determines(second, first)


def _is_prose(column: Column) -> bool:
    words = [len(str(text).split()) for text in column.values[:100] if text]
    return bool(words) and sum(words) >= 2.5 * len(words)
