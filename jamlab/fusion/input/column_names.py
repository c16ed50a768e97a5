"""What a column's name says about it.

Names are compared without their letter case, spacing and unit. What kind of thing a name stands for is told by its
last noun, so that `Flight No.` names flights and `flight level` does not.
"""

import re
import unicodedata

from jamlab.fusion.input.units import split_unit

_CALENDAR = {"day", "date", "datetime", "timestamp", "week"}
_GROUP = {"sortie", "flight", "batch", "lot", "session", "run", "mission", "campaign", "series", "block", "outing"}
_SERIAL = {"trial", "test", "shot", "sample", "row", "record", "rep", "replicate", "repetition", "serial", "seq"}
_SERIAL |= {"sequence", "point", "attempt", "seed", "unnamed", "column"}
_REMARK = re.compile(r"\b(note|remark|comment|description|observation|detail|reason|cause|memo)s?\b")
_NUMBERING = {"id", "no", "nr", "num", "number", "index", "idx", "code", "name", "label", "tag", "utc", "local"}


def plain(name: object) -> str:
    """Names that differ in letter case, spacing or underscores are one name."""
    text = unicodedata.normalize("NFKC", "" if name is None else str(name))
    return " ".join(text.casefold().replace("_", " ").strip("\ufeff\"' ").removeprefix("#").split())


def bare(name: object) -> str:
    """`SIR (dB)`, `sir_db` and `success [0/1]` name the same columns as the words alone."""
    return plain(split_unit("" if name is None else str(name))[0])


def answers_to(name: object, wanted: str) -> bool:
    """Whether `wanted` names the column, with or without its unit."""
    return plain(wanted) in (plain(name), bare(name))


def names_days(name: str) -> bool:
    """True of `day`, `Test date` and `time stamp`."""
    return _subject(name) in _CALENDAR or _words(name)[-2:] in (["date", "time"], ["time", "stamp"])


def names_groups(name: str) -> bool:
    """True of `sortie` and `Flight No.`, but not of `flight level` or `time of day`."""
    return names_days(name) or _subject(name) in _GROUP


def names_serial_numbers(name: str) -> bool:
    """True of `id` and `Trial No.`, but not of `jammer_id`."""
    return _subject(name) in {"", *_SERIAL}


def names_remarks(name: str) -> bool:
    """True of `notes` and `Reason for failure`."""
    return bool(_REMARK.search(" ".join(_words(name))))


def _words(name: str) -> list[str]:
    without_unit, _ = split_unit(name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", without_unit)  # as in `testDay`
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def _subject(name: str) -> str:
    """The noun that the other words qualify."""
    words = [word for word in _words(name) if word not in _NUMBERING]
    if "of" in words:
        words = words[: words.index("of")]
    return words[-1] if words else ""
