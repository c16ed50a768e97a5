"""Put stages in order of trust. The last is the reference: its curve is the one reported.

A simulation comes last only if the user says so, or if there is nothing else.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jamlab.errors import InputError
from jamlab.fusion.records import Flag, Stage
from jamlab.settings import unknown
from jamlab.simulation_file import seeds_in

MAX_STAGES = 20
# From the least trusted: simulation, hardware in the loop, field. They match names without spaces and punctuation.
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
        key = find("weight", name)
        by_key[key] = replace(by_key[key], weight=weight)
    named = [find("order", name) for name in order]
    last = None
    if reference is not None:
        last = find("reference", reference)
    elif named:
        last = named[-1]

    def trust(key: str) -> tuple[bool, bool, int, int, str]:
        # Where nothing else decides, the stage with fewer trials is taken for the dearer and more realistic one.
        stage = by_key[key]
        return key == last, not is_simulated(stage), stage_rank(key), -stage.size, key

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
        kept.sort(key=trust)
    arranged = [by_key[key] for key in kept]
    if arranged[-1].weight != 1:
        raise InputError(f"weight: '{arranged[-1].name}' is the reference stage, so its weight must be 1")
    return arranged


def stage_rank(key: str) -> int:
    """The place in trust of a stage with a well-known name, from 0, and otherwise -1."""
    letters = re.sub(r"[\W_]", "", key)
    for rank, names in enumerate(_KNOWN_NAMES):
        if re.fullmatch(names, letters):
            return rank
    return -1


def is_known_stage(key: str) -> bool:
    """Whether the name is a usual one for a simulation, for hardware in the loop or for the field."""
    return stage_rank(key) >= 0


def is_simulated(stage: Stage) -> bool:
    """Whether a stage is named as a simulation, or has rows that `jamlab trials` made."""
    return stage_rank(stage_key(stage.name)) == 0 or bool(stage.origins)


def refuse_shared_seeds(stages: Sequence[Stage]) -> None:
    """Simulations from one seed share their random numbers, so their trials are not independent."""
    for first, second in itertools.combinations(_simulations(stages), 2):
        if _share_a_seed(first, second):
            which = f"the stages '{first.stage.name}' and '{second.stage.name}'"
            if first.stage is second.stage:
                which = f"two parts of the stage '{first.stage.name}'"
            raise InputError(
                f"{which} were simulated with the same seed, so their trials are not independent; "
                "run `jamlab trials` again for one of them, with another --seed"
            )


def seed_flags(stages: Sequence[Stage]) -> Iterator[Flag]:
    """A flag if `refuse_shared_seeds` could not check every simulation."""
    seeds = [simulation.seed for simulation in _simulations(stages)]
    if len(seeds) > 1 and None in seeds:
        yield Flag(
            "seed",
            "a file from `jamlab trials` does not record its seed, and is taken to have another than the rest; "
            "make it again to have that checked",
        )


class _Simulation(NamedTuple):
    """One run of `jamlab trials` whose rows are in `stage`."""

    stage: Stage
    id: str
    seed: int | None


def _simulations(stages: Sequence[Stage]) -> Iterator[_Simulation]:
    for stage in stages:
        for simulation_id, seed in seeds_in(stage.origins).items():
            yield _Simulation(stage, simulation_id, seed)


def _share_a_seed(first: _Simulation, second: _Simulation) -> bool:
    if first.seed is not None and second.seed is not None:
        return first.seed == second.seed
    # Without a recorded seed, only the same run or the very same counts give it away.
    if first.id == second.id:
        return True
    if first.stage is second.stage:
        return False
    return np.array_equal([first.stage.levels, first.stage.successes], [second.stage.levels, second.stage.successes])


def _order_themselves(keys: Sequence[str]) -> bool:
    """Whether each stage has a well-known name, and no two have the same rank."""
    ranks = {stage_rank(key) for key in keys}
    return -1 not in ranks and len(ranks) == len(keys)
