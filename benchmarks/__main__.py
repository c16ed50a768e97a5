"""Runs every row, or those of some modules, or those of a module whose title has the words."""

import argparse
import dataclasses
import importlib
import time

from benchmarks import harness

MODULES = (
    "seeds",
    "ppo",
    "scoring",
    "overhead",
    "gpu",
    "deep",
    "learning",
    "replay",
    "environment",
    "tabular",
    "sweeps",
    "reports",
    "fusion",
    "startup",
    "scaling",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("choices", nargs="*", metavar="MODULE[:WORDS]")
    parser.add_argument("--rounds", type=int, help="in place of each row's own number; 0 only fills the caches")
    parser.add_argument("--list", action="store_true", help="print the rows' titles, and run nothing")
    arguments = parser.parse_args()
    rows = []
    for choice in arguments.choices or MODULES:
        name, _, words = choice.partition(":")
        chosen = [row for row in importlib.import_module(f"benchmarks.{name}").ROWS if words in row.work]
        if words and not chosen:
            parser.error(f"no row of {name} has '{words}' in its title")
        rows += chosen
    for row in rows:
        if arguments.list:
            print(row.work)
            continue
        started = time.perf_counter()
        harness.run(row if arguments.rounds is None else dataclasses.replace(row, rounds=arguments.rounds))
        print(f"  (the row took {time.perf_counter() - started:.0f} s)", flush=True)
