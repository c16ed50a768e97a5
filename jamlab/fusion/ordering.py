"""Put stages in order of trust. The last is the reference: its curve is the one reported."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

from jamlab.errors import InputError
from jamlab.fusion.records import Stage
from jamlab.settings import unknown

MAX_STAGES = 20
_KNOWN_NAMES = (
    r"ms|(mathematical)?sim(ulation|ulated)?s?",
    r"(hwil|hil|hitl|hardwareintheloop)(test|trial)?s?",
    r"ft|field(test|trial)?s?",
)


def stage_key(name: str) -> str:
    """Names that differ only in letter case, spacing, Unicode form or a final full stop are one stage."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def arrange(
    stages: Sequence[Stage],
    reference: str | None = None,
    order: Sequence[str] = (),
    weights: Mapping[str, float] | None = None,
) -> list[Stage]:
    """Apply the weights and order the stages, never by where they stood in the file."""
    by_key = {stage_key(stage.name): stage for stage in stages}

    def find(option: str, name: str) -> str:
        if stage_key(name) not in by_key:
            raise InputError(f"{option}: {unknown('stage', name, sorted(stage.name for stage in stages))}")
        return stage_key(name)

    for name, weight in (weights or {}).items():
        by_key[find("weight", name)] = replace(by_key[find("weight", name)], weight=weight)
    named = [find("order", name) for name in order]
    last = find("reference", reference) if reference is not None else named[-1] if named else None
    kept = [key for key, stage in by_key.items() if stage.weight > 0 or key == last]
    if not 0 < len(kept) <= MAX_STAGES:
        raise InputError(f"{len(kept)} stages have trials and a weight above 0; fusion takes 1 to {MAX_STAGES}")
    if named:
        if len(set(named)) < len(named) or set(kept) - set(named) or named[-1] != last:
            raise InputError("order: name every stage once, least trusted first and the reference last")
        kept = [key for key in named if key in kept]
    elif last is None and len(kept) > 1 and not _order_themselves(kept):
        names = ", ".join(sorted(f"'{by_key[key].name}'" for key in kept))
        raise InputError(f"cannot tell which of the stages {names} is trusted most; name it with --reference")
    else:
        kept.sort(key=lambda key: (key == last, stage_rank(key), -by_key[key].size, key))
    arranged = [by_key[key] for key in kept]
    _check_fittable(arranged)
    return arranged


def stage_rank(key: str) -> int:
    """The place in trust of a stage with a well-known name, from 0, and otherwise -1."""
    letters = re.sub(r"[\W_]", "", key)
    return next((rank for rank, names in enumerate(_KNOWN_NAMES) if re.fullmatch(names, letters)), -1)


def _order_themselves(keys: Sequence[str]) -> bool:
    ranks = {stage_rank(key) for key in keys}
    return -1 not in ranks and len(ranks) == len(keys)


def _check_fittable(stages: Sequence[Stage]) -> None:
    reference = stages[-1]
    if reference.weight != 1:
        raise InputError(f"weight: '{reference.name}' is the reference stage, so its weight must be 1")
    if all(stage.levels.size == 1 and stage.levels[0] == reference.levels[0] for stage in stages):
        raise InputError(f"every trial is at one level ({reference.levels[0]:g}); a curve needs at least two")
