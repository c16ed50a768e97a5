"""Read a further column's cells as labels or as numbers."""

import operator
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from jamlab.fusion.input.cells import MISSING, CellError, NumberReader, text_of, with_unit
from jamlab.fusion.input.column_names import names_days, plain
from jamlab.fusion.input.columns import Column, Mask, column_of
from jamlab.fusion.records import Array
from jamlab.fusion.trust_order import stage_key

_BLANK = MISSING - {"none"}  # no jammer is a condition too
_SAMPLE = 200
_DATE = re.compile(
    r"(\w+,? )?(\d{4}([-/.])\d\d?\3\d\d?|\d\d?([-/.])\d\d?\4(\d{4}|\d\d)|\d\d?\.?[- ][^\W\d]{3,9}\.?[- ]\d{2,4}"
    r"|[^\W\d]{3,9}\.? \d\d?,? \d{4})"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_TIME = re.compile(r"(?:,? |[T_])\d\d?:\d\d")
# Days as a spreadsheet counts them, and Unix seconds and milliseconds, from about 1980 to 2100.
_CLOCKS = ((29_000, 73_000, 1), (3e8, 4e9, 86_400), (3e11, 4e12, 86_400_000))


def labels(column: Column) -> Column:
    """The column with one spelling for each label, sorted. A blank is "", and a timestamp is its date."""
    dated = holds_dates(column)
    if dated or names_days(column.name):
        column = _dates(column)
    if (names_days(column.name) or plain(column.name) == "time") and (clock := numbers(column)) is not None:
        for low, high, ticks in _CLOCKS:
            if ((low < clock) & (clock < high)).all():
                column = column_of(column.name, (clock // ticks).astype(int).tolist())
    texts = [_label(value) for value in column.values]
    keys = _date_keys(texts) if dated else list(map(_sorting_key, texts))
    spellings = dict(sorted(zip(keys, texts, strict=True), reverse=True))
    order = {key: rank for rank, key in enumerate(reversed(spellings))}
    codes = np.array([order[key] for key in keys], dtype=np.intp)[column.codes]
    return replace(column, values=np.array([spellings[key] for key in order], dtype=object), codes=codes)


def blanks(labelled: Column) -> Mask:
    return np.asarray(labelled.values == "")[labelled.codes]


def holds_dates(column: Column) -> bool:
    filled = [text for value in column.values[:_SAMPLE] if (text := _label(_date(value)))]
    return bool(filled) and all(map(_DATE.fullmatch, filled))


def holds_times(column: Column) -> bool:
    """Whether the column says when each trial was made, in cells that only its name tells from other numbers."""
    return plain(column.name) == "time" and _label(column.values[0])[:9].isdecimal() and len(str(column.values[0])) > 9


def numbers(column: Column) -> Array | None:
    """Each row's number, or NaN where it has none; None for a column of text."""
    with suppress(ValueError, TypeError, OverflowError):
        found = column.values.astype(float)
        return np.where(np.isfinite(found), found, np.nan)[column.codes]
    reader = NumberReader(column.values[:_SAMPLE], None, None)

    def read(cell: object) -> float:
        try:
            return reader.number(with_unit(cell)[0])
        except CellError:
            return np.nan

    sample = np.array([read(value) for value in column.values[:_SAMPLE] if _label(value)])
    if not sample.size or np.isfinite(sample).mean() < 0.8:
        return None
    return np.nan_to_num(column.each(read, float), nan=np.nan, posinf=np.nan, neginf=np.nan)


def _label(cell: object) -> str:
    text = " ".join(_CONTROLS.sub(" ", text_of(cell)).split())
    if whole := re.fullmatch(r"(-?\d+)[.,]00?", text):  # as a data frame holds whole numbers beside a blank
        return whole[1]
    return "" if text.casefold() in _BLANK else text


def _dates(column: Column) -> Column:
    """Timestamps of one width are cut alike, which is far quicker than a search in each."""
    if column.values.size > _SAMPLE and (width := len(_date(column.values[0])) + 1) < len(str(column.values[0])):
        heads = column_of(column.name, map(operator.itemgetter(slice(width)), map(str, column.values)))
        if all(_DATE.fullmatch(head[:-1]) and head[-1] in " T" for head in heads.values):
            return replace(heads, codes=heads.codes[column.codes]).converted(lambda head: head[:-1])
    return column.converted(_date)


def _date(cell: object) -> str:
    text = text_of(cell)
    return text[: time.start()] if (time := _TIME.search(text)) else text


def _sorting_key(text: str) -> tuple[Any, ...]:
    """Day 2 comes before day 10."""
    pieces = re.split(r"(\d{1,30})", stage_key(text))
    return tuple(int(piece) if index % 2 else piece for index, piece in enumerate(pieces)), stage_key(text)


def _date_keys(texts: list[str]) -> list[tuple[Any, ...]]:
    """3/4/2025 and 03.04.2025 are one day. Whether day or month comes first affects only the days' order."""
    fields = [[int(digits) for digits in re.findall(r"\d{1,8}", text)] for text in texts]
    month_first = any(len(each) == 3 and each[0] <= 12 < each[1] for each in fields)
    keys = []
    for text, each in zip(texts, fields, strict=True):
        months = [number for number, name in enumerate(_MONTHS, 1) if name in text.casefold()]
        if len(each) == 2 and months:
            each = [each[1], months[0], each[0]]
        elif len(each) == 3 and each[0] < 100:
            each = [each[2], *each[:2]] if month_first else each[::-1]
        keys.append((tuple(each), "" if len(each) == 3 else stage_key(text)))
    return keys
