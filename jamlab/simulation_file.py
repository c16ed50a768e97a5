"""The layout of the file that `jamlab trials` writes and `jamlab fuse` recognises."""

import re
from collections.abc import Iterable

SIMULATION_COLUMNS = ("stage", "sir", "successes", "trials", "origin", "format")
LEVEL_UNIT = "dB"  # unless the header names another, as in `sir (km)`
ORIGIN_LINK = re.compile(r" (training_run|training_trial|simulation)=([0-9a-f]+)")
ORIGIN_START = "simulated by jamlab: "
_SEEDED_RUN = re.compile(r" simulation=([0-9a-f]+)(?: trials_seed=(\d+))?")

Link = tuple[str, str]  # a kind of source, and its id


def origin_text(policy: str, links: Iterable[Link], simulation: str, seed: int) -> str:
    """Every row says that it is simulated, by which policy and from which seed, so all survive copying and merging."""
    sources = [f"{kind}={id_}" for kind, id_ in links]
    return " ".join([ORIGIN_START + policy, *sources, f"simulation={simulation}", f"trials_seed={seed}"])


def seeds_in(origins: Iterable[str]) -> dict[str, int | None]:
    """The seed of each simulation that the origins name; None where its file does not record one."""
    runs = [run for origin in origins for run in _SEEDED_RUN.findall(origin)]
    return {simulation: int(seed) if seed else None for simulation, seed in runs}


def link_tags(links: Iterable[Link]) -> dict[str, str]:
    """MLflow tags for a run that rests on these sources."""
    ordered = sorted(set(links))
    return {f"jamlab.{kind}": ",".join(id_ for other, id_ in ordered if other == kind) for kind in dict(ordered)}


def is_simulation_header(names: Iterable[str]) -> bool:
    """The file stays itself when columns are moved or added. `names` are in lower case, without units."""
    return set(SIMULATION_COLUMNS) <= set(names)
