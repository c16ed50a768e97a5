"""The layout of the file that `jamlab trials` writes and `jamlab fuse` recognises."""

import re
from collections.abc import Iterable

SIMULATION_COLUMNS = ("stage", "sir", "successes", "trials", "origin", "format")
LEVEL_UNIT = "dB"  # unless the header names another, as in `sir (km)`
ORIGIN_LINK = re.compile(r" (training_run|training_trial|simulation)=([0-9a-f]+)")

Link = tuple[str, str]  # a kind of source, and its id


def origin_text(policy: str, links: Iterable[Link]) -> str:
    """Every row says that it is simulated, and by which policy, so both survive copying and merging."""
    return " ".join([f"simulated by jamlab: {policy}", *(f"{kind}={id_}" for kind, id_ in links)])


def link_tags(links: Iterable[Link]) -> dict[str, str]:
    """MLflow tags for a run that rests on these sources."""
    ordered = sorted(set(links))
    return {f"jamlab.{kind}": ",".join(id_ for other, id_ in ordered if other == kind) for kind in dict(ordered)}


def is_simulation_header(names: Iterable[str]) -> bool:
    """The file stays itself when columns are moved or added. `names` are in lower case, without units."""
    return set(SIMULATION_COLUMNS) <= set(names)
