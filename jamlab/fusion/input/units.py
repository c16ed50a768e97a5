"""The levels' unit. It is named and checked, never converted.

A unit may stand in the header, in a row below it, in each cell or in `--unit`. All of them must agree, once each is in
its usual spelling.
"""

import re
import unicodedata

from jamlab.errors import InputError
from jamlab.fusion.input.cells import tidy

RATIO = "linear"
MAX_LENGTH = 20

# Letter case is free in these, since no other unit has the same letters.
_SPELLINGS = {
    unit.casefold(): unit
    for unit in (
        *("dB", "dBm", "dBW", "dBi", "dBc", "dBsm", "Hz", "kHz", "GHz", "W", "kW", "V", "km", "cm", "ft", "nmi"),
        *("s", "µs", "ns", "min", "rad", "km/h", "m/s", "%", "°"),
    )
}
_SPELLINGS |= dict.fromkeys(("deg", "degree", "degrees"), "°")
_SPELLINGS |= dict.fromkeys(("metre", "metres", "meter", "meters"), "m")
_SPELLINGS |= dict.fromkeys(("kilometre", "kilometres", "kilometer", "kilometers"), "km")
_SPELLINGS |= dict.fromkeys(("decibel", "decibels"), "dB")
_SPELLINGS |= dict.fromkeys(("percent", "pct"), "%")
_SPELLINGS |= dict.fromkeys((RATIO, "lin", "ratio", "w/w"), RATIO)
_BY_CASE = re.compile(r"[mM](|[mM]|[sS]|[wW]|[vV]|[hH][zZ]|rad)")  # milli or mega
_NOT_UNITS = {"measured", "nominal", "set", "actual", "estimated", "mean", "true", "input", "output", "-"}
_BRACKETS = re.compile(r"(.+?)[ _]*(?:\(([^()]*)\)|\[([^\[\]]*)\])", re.DOTALL)
_LAST_WORD = re.compile(r"(.+?)(?:[\s_]+in)?(?:[\s_,/]+|(?=%))([^\s_,/]+)", re.DOTALL)


def spelled(unit: str) -> str:
    """One spelling for each unit."""
    unit = " ".join(unicodedata.normalize("NFKC", unit).replace("\u03bc", "µ").split())
    if unit in ("mhz", "MHZ", "Mhz"):
        return "MHz"
    return _SPELLINGS.get(unit.casefold(), unit)


def in_decibels(unit: str | None) -> bool:
    """True of dB, dBm, dBW and the like."""
    return unit is not None and unit.casefold().startswith("db")


def split_unit(name: str) -> tuple[str, str | None]:
    """A column's name without its unit or other aside, and the unit."""
    name = tidy(name).rstrip("?:*").strip()
    if match := _BRACKETS.fullmatch(name):
        return match[1], _unit_in(match[2] or match[3] or "")
    match = _LAST_WORD.fullmatch(name)
    if match and is_unit(match[2]):
        return match[1], spelled(match[2])
    return name, None


def _unit_in(aside: str) -> str | None:
    """The last known unit in the brackets. One unknown word there is taken for a unit too."""
    words = re.split(r"[\s,;]+", aside.strip())
    for word in reversed(words):
        if is_unit(word):
            return spelled(word)
    if len(words) == 1 and 0 < len(aside) <= MAX_LENGTH and aside.casefold() not in _NOT_UNITS:
        return spelled(aside)
    return None


def agreed_unit(claims: dict[str, str]) -> str | None:
    """The one unit among `claims`, which say where each was found."""
    distinct: dict[str, str] = {}
    for unit in sorted(claims):
        # Letter case matters only in a prefix that may be milli or mega, pico or peta.
        key = unit[0] + unit[1:].casefold() if unit[0] in "mMpP" else unit.casefold()
        distinct.setdefault(key, unit)
    if len(distinct) > 1:
        first, second = list(distinct.values())[:2]
        raise InputError(
            f"the levels' units disagree: '{first}' in {claims[first]}, but '{second}' in {claims[second]}; "
            "give all levels in one unit"
        )
    return next(iter(distinct.values()), None)


def is_unit(word: str) -> bool:
    """Whether the word is a unit that jamlab knows."""
    return word.casefold() in _SPELLINGS or bool(_BY_CASE.fullmatch(word))
