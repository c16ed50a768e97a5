"""Draw one synthetic campaign from a design, as a data frame or a CSV file that `fuse` reads."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jamlab.errors import InputError
from jamlab.files import refuse_overwrite
from jamlab.fusion.designs import DesignSource, load_design
from jamlab.fusion.records import Stage
from jamlab.fusion.reporting.tables import records_table
from jamlab.fusion.settings import FitSettings
from jamlab.pages import csv_text, write_csv

if TYPE_CHECKING:
    import pandas as pd

# Written by `jamlab generate example-2 example.csv`.
EXAMPLE = Path(__file__).with_name("example.csv")


def generate(design: DesignSource, seed: int = 0) -> "pd.DataFrame":
    """Draw one campaign of synthetic success records.

    Args:
        design: The name of one of `DESIGNS`, a design file, or its content.
        seed: The same seed gives the same records.

    Returns:
        A table that `fuse` reads.
    """
    import pandas as pd

    columns, rows = records_table(_draw(design, seed), group_column="day")
    return pd.DataFrame(rows, columns=columns)


def write_generated(design: DesignSource, path: Path, seed: int = 0, overwrite: bool = False) -> list[Stage]:
    """Write what `generate` returns as CSV. A file with other content is replaced only on request."""
    stages = _draw(design, seed)
    table = records_table(stages, group_column="day")
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(f"{path}: records are written as CSV; give a file name that ends in .csv")
    refuse_overwrite(path, overwrite, csv_text(*table))
    write_csv(path, *table)
    return stages


def _draw(design: DesignSource, seed: int) -> list[Stage]:
    checked_design = load_design(design)
    checked_seed = FitSettings.parse({"seed": seed}).seed
    return checked_design.draw(np.random.default_rng(checked_seed))
