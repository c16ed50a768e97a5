"""Read a further column's cells as labels or as numbers.

Cells that mean the same become one label: two spellings of a word, or two times on one day. Labels are sorted, so that
no result depends on the order of the rows.
"""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from jamlab.fusion.input.cells import MISSING, CellError, NumberReader, text_of, with_unit
from jamlab.fusion.input.column_names import names_days, plain
from jamlab.fusion.input.columns import Column, Mask, column_of
from jamlab.fusion.records import Array
from jamlab.fusion.trust_order import stage_key

_BLANK = MISSING - {"none"}  # no jammer is a condition too
_SAMPLE = 200
_DATE = re.compile(
    r"(\w+,? )?("  # a day of the week
    r"\d{4}([-/.])\d\d?\3\d\d?"  # 2025-03-04
    r"|\d\d?([-/.])\d\d?\4(\d{4}|\d\d)"  # 4/3/2025
    r"|\d\d?\.?[- ][^\W\d]{3,9}\.?[- ]\d{2,4}"  # 4 March 2025
    r"|[^\W\d]{3,9}\.? \d\d?,? \d{4})"  # March 4, 2025
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_TIME = re.compile(r"(?:,? |[T_])\d\d?:\d\d")
# Days as a spreadsheet counts them, Unix seconds and Unix milliseconds.
# Each has its reading in about 1980, that in about 2100, and its steps in a day.
_CLOCKS = ((29_000, 73_000, 1), (3e8, 4e9, 86_400), (3e11, 4e12, 86_400_000))

_SortingKey = tuple[tuple[int | str, ...], str]


def labels(column: Column) -> Column:
    """The column with one spelling for each label, sorted. A blank is "", and a timestamp is its date."""
    dated = holds_dates(column)
    if dated or names_days(column.name):
        column = _dates(column)
    if names_days(column.name) or plain(column.name) == "time":
        column = _clock_days(column)
    texts = [_label(value) for value in column.values]
    keys = _date_keys(texts) if dated else [_sorting_key(text) for text in texts]
    spellings: dict[_SortingKey, str] = {}
    for key, text in sorted(zip(keys, texts, strict=True)):
        spellings.setdefault(key, text)
    rank_of = {key: rank for rank, key in enumerate(spellings)}
    new_codes = np.array([rank_of[key] for key in keys], dtype=np.intp)
    return Column(column.name, np.array(list(spellings.values()), dtype=object), new_codes[column.codes])


def blanks(labelled: Column) -> Mask:
    """The blank rows of a column that `labels` has read."""
    return np.asarray(labelled.values == "")[labelled.codes]


def holds_dates(column: Column) -> bool:
    """Whether the first cells that are filled are all dates or timestamps."""
    texts = [_label(_date(value)) for value in column.values[:_SAMPLE]]
    filled = [text for text in texts if text]
    return bool(filled) and all(map(_DATE.fullmatch, filled))


def holds_times(column: Column) -> bool:
    """Whether the column says when each trial was made, in cells that only its name tells from other numbers."""
    if plain(column.name) != "time":
        return False
    first = column.values[0]
    return len(str(first)) > 9 and _label(first)[:9].isdecimal()  # Unix time has ten digits or more


def numbers(column: Column) -> Array | None:
    """Each row's number, or NaN where it has none; None for a column of text."""
    with suppress(ValueError, TypeError, OverflowError):  # the quick way, for plain numbers
        return _finite_or_nan(column.values.astype(float))[column.codes]
    reader = NumberReader(column.values[:_SAMPLE], None, None)

    def read(cell: object) -> float:
        try:
            return reader.number(with_unit(cell)[0])
        except CellError:
            return np.nan

    sample = np.array([read(value) for value in column.values[:_SAMPLE] if _label(value)])
    if not sample.size or np.isfinite(sample).mean() < 0.8:
        return None
    return _finite_or_nan(column.per_row(read, float))


def _finite_or_nan(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)


def _clock_days(column: Column) -> Column:
    """Each row's day if the column holds the readings of one of `_CLOCKS`, and otherwise the column as it is."""
    readings = numbers(column)
    if readings is None:
        return column
    for earliest, latest, per_day in _CLOCKS:
        if ((earliest < readings) & (readings < latest)).all():
            return column_of(column.name, (readings // per_day).astype(int).tolist())
    return column


def _label(cell: object) -> str:
    text = " ".join(_CONTROLS.sub(" ", text_of(cell)).split())
    if whole := re.fullmatch(r"(-?\d+)[.,]00?", text):  # as a data frame holds whole numbers beside a blank
        return whole[1]
    return "" if text.casefold() in _BLANK else text


def _dates(column: Column) -> Column:
    """The column without its times of day."""
    if column.values.size > _SAMPLE:
        # Timestamps of one width are cut alike, which is far quicker than a search in each.
        first = column.values[0]
        width = len(_date(first)) + 1  # with the character that parts the date from the time
        if width < len(str(first)):
            heads = column_of(column.name, (str(value)[:width] for value in column.values))
            if all(_DATE.fullmatch(head[:-1]) and head[-1] in " T" for head in heads.values):
                return replace(heads, codes=heads.codes[column.codes]).converted(lambda head: head[:-1])
    return column.converted(_date)


def _date(cell: object) -> str:
    text = text_of(cell)
    time = _TIME.search(text)
    return text[: time.start()] if time else text


def _sorting_key(text: str) -> _SortingKey:
    """Day 2 comes before day 10."""
    key = stage_key(text)
    pieces = re.split(r"(\d{1,30})", key)  # text and digits in turn
    return tuple(int(piece) if index % 2 else piece for index, piece in enumerate(pieces)), key


def _date_keys(texts: list[str]) -> list[_SortingKey]:
    """3/4/2025 and 03.04.2025 are one day. Whether day or month comes first affects only the days' order."""
    all_fields = [list(map(int, re.findall(r"\d{1,8}", text))) for text in texts]
    month_first = any(len(fields) == 3 and fields[0] <= 12 < fields[1] for fields in all_fields)
    return [_date_key(text, fields, month_first) for text, fields in zip(texts, all_fields, strict=True)]


def _date_key(text: str, fields: list[int], month_first: bool) -> _SortingKey:
    """The year, month and day, from the numbers `fields` that the text holds."""
    named_months = [number for number, name in enumerate(_MONTHS, 1) if name in text.casefold()]
    if len(fields) == 2 and named_months:
        day, year = fields
        month = named_months[0]
    elif len(fields) != 3:
        return tuple(fields), stage_key(text)  # no date, so its text tells it from others
    elif fields[0] >= 100:
        year, month, day = fields
    elif month_first:
        month, day, year = fields
    else:
        day, month, year = fields
    return (year, month, day), ""
