"""`python -m benchmarks [MODULE[:WORDS] ...]` runs every row, or those of a module whose title has the words."""

import importlib
import sys

from benchmarks import harness

MODULES = (
    "seeds",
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
    choices = sys.argv[1:] or MODULES
    for choice in choices:
        name, _, words = choice.partition(":")
        for row in importlib.import_module(f"benchmarks.{name}").ROWS:
            if words in row.work:
                harness.run(row)
