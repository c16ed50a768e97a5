"""How often `fuse` refuses a further column that has no effect, and how often it finds one that has.

Run `python -m benchmarks.further_columns [FILES]`. Each design has one trial a row, 30 at each of the levels 2, 4, ...
12, on the curve expit(level - 6). The effect shifts the curve by so many units of level.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jamlab.errors import InputError
from jamlab.fusion.reading import read_records
from jamlab.fusion.reading.settings import ReadSettings

EFFECTS = (0, 1, 2, 4)
GRID = np.repeat([2.0, 4, 6, 8, 10, 12], 30)
TURN = np.arange(GRID.size)
NAMES = np.array(list("abcdefgh"))


class Draw(NamedTuple):
    affected: Any  # each trial's share of the effect
    column: Any = None  # a name for each share, unless given
    levels: Any = GRID
    days: Any = None  # each shifts the curve by a standard normal amount
    ceiling: float = 1.0


def measured(random: np.random.Generator) -> Draw:
    values = random.random(GRID.size)
    return Draw(values, values)


def following_the_level(random: np.random.Generator) -> Draw:
    levels, noise = random.uniform(1, 13, GRID.size), random.random(GRID.size)
    return Draw(noise, levels + 6 * noise, levels)


def daily_number(random: np.random.Generator) -> Draw:
    values = random.random(6)[TURN % 6]
    return Draw(values, values, days=TURN % 6)


DESIGNS: dict[str, Callable[[np.random.Generator], Draw]] = {
    "Two values in turn": lambda random: Draw(TURN % 2),
    "The same, on a curve that levels off at 0.85": lambda random: Draw(TURN % 2, ceiling=0.85),
    "The same, every trial at its own level": lambda random: Draw(TURN % 2, levels=random.uniform(1, 13, GRID.size)),
    "The same, within 5 days that differ": lambda random: Draw(TURN % 2, days=TURN % 5),
    "One value in 10% of trials": lambda random: Draw(TURN % 10 == 0),
    "One of eight values": lambda random: Draw(TURN % 8 == 0, NAMES[TURN % 8]),
    "A measured number; the effect is over its range": measured,
    "A number that also follows the level": following_the_level,
    "One value mostly at easier levels": lambda random: Draw(random.uniform(1, 13, GRID.size) < GRID),
    "Two values at alternate levels": lambda random: Draw(GRID % 4 == 0),
    "One value at 2 to 6, the other at 8 to 12": lambda random: Draw(GRID > 7),
    "That, on a curve that levels off at 0.85": lambda random: Draw(GRID > 7, ceiling=0.85),
    "Two values, each on 3 of 6 days that differ": lambda random: Draw(TURN % 2, days=TURN % 6),
    "A number for each of 6 days that differ": daily_number,
}


def is_refused(draw: Draw, effect: float, random: np.random.Generator) -> bool:
    shifts = effect * draw.affected + (0 if draw.days is None else random.normal(size=6)[draw.days])
    chances = draw.ceiling / (1 + np.exp(6 - draw.levels + shifts))
    column = NAMES[draw.affected.astype(int)] if draw.column is None else draw.column
    table = {"sir": draw.levels, "success": random.random(GRID.size) < chances, "x": column, "day": draw.days}
    try:
        read_records(pd.DataFrame(table), ReadSettings())
    except InputError as error:
        if "'x' splits the outcomes" not in str(error):
            raise
        return True
    return False


def main(files: int) -> None:
    print("| Column | No effect |", " | ".join(f"Effect {effect}" for effect in EFFECTS[1:]), "|")
    print("|---" * (len(EFFECTS) + 1) + "|")
    for name, design in DESIGNS.items():
        random = np.random.default_rng(2024)
        shares = [np.mean([is_refused(design(random), effect, random) for _ in range(files)]) for effect in EFFECTS]
        print(f"| {name} | {shares[0]:.1%} |", " | ".join(f"{share:.0%}" for share in shares[1:]), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
