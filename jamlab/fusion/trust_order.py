"""Put stages in order of trust. The last is the reference: its curve is the one reported.

A simulation comes last only if the user says so, or if there is nothing else.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.records import Flag, Stage
from jamlab.settings import unknown
from jamlab.simulation_file import seeds_in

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
        kept.sort(key=lambda key: (key == last, not is_simulated(by_key[key]), stage_rank(key), -by_key[key].size, key))
    arranged = [by_key[key] for key in kept]
    if arranged[-1].weight != 1:
        raise InputError(f"weight: '{arranged[-1].name}' is the reference stage, so its weight must be 1")
    return arranged


def stage_rank(key: str) -> int:
    """The place in trust of a stage with a well-known name, from 0, and otherwise -1."""
    letters = re.sub(r"[\W_]", "", key)
    return next((rank for rank, names in enumerate(_KNOWN_NAMES) if re.fullmatch(names, letters)), -1)


def is_known_stage(key: str) -> bool:
    """Whether the name is a usual one for a simulation, for hardware in the loop or for the field."""
    return stage_rank(key) >= 0


def is_simulated(stage: Stage) -> bool:
    """Whether a stage is named as a simulation, or has rows that `jamlab trials` made."""
    return stage_rank(stage_key(stage.name)) == 0 or bool(stage.origins)


def refuse_shared_seeds(stages: Sequence[Stage]) -> None:
    """Simulations from one seed share their random numbers, so their trials are not independent."""
    runs = [(stage, *run) for stage in stages for run in seeds_in(stage.origins).items()]
    for (first, first_id, first_seed), (second, second_id, second_seed) in itertools.combinations(runs, 2):
        if first_seed is not None and second_seed is not None:
            shared = first_seed == second_seed
        else:
            shared = first_id == second_id or (first is not second and _same_counts(first, second))
        if shared:
            which = f"the stages '{first.name}' and '{second.name}'"
            if first is second:
                which = f"two parts of the stage '{first.name}'"
            raise InputError(
                f"{which} were simulated with the same seed, so their trials are not independent; "
                "run `jamlab trials` again for one of them, with another --seed"
            )


def seed_flags(stages: Sequence[Stage]) -> Iterator[Flag]:
    seeds = [seed for stage in stages for seed in seeds_in(stage.origins).values()]
    if len(seeds) > 1 and None in seeds:
        yield Flag(
            "seed",
            "a file from `jamlab trials` does not record its seed, and is taken to have another than the rest; "
            "make it again to have that checked",
        )


def _same_counts(first: Stage, second: Stage) -> bool:
    return np.array_equal([first.levels, first.successes], [second.levels, second.successes])


def _order_themselves(keys: Sequence[str]) -> bool:
    ranks = {stage_rank(key) for key in keys}
    return -1 not in ranks and len(ranks) == len(keys)
