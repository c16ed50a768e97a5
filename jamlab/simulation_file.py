"""The layout of the file that `jamlab trials` writes and `jamlab fuse` recognises."""

import re
from collections.abc import Iterable

SIMULATION_COLUMNS = ("stage", "sir", "successes", "trials", "origin", "format")
LEVEL_UNIT = "dB"  # unless the header names another, as in `sir (km)`
ORIGIN_LINK = re.compile(r" (training_run|training_trial)=([0-9a-f]+)")


def origin_text(policy: str, training_run: str | None, training_trial: str | None) -> str:
    """Every row says that it is simulated, and by which policy, so both survive copying and merging."""
    links = {"training_run": training_run, "training_trial": training_trial}
    return " ".join([f"simulated by jamlab: {policy}", *(f"{key}={id_}" for key, id_ in links.items() if id_)])


def is_simulation_header(names: Iterable[str]) -> bool:
    """The file stays itself when columns are moved or added. `names` are in lower case, without units."""
    return set(SIMULATION_COLUMNS) <= set(names)
